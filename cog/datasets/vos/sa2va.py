"""The video sets of Sa2VA's training mix (Yuan et al., 2025), split by video."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cog.datasets.published import held_out_count
from cog.datasets.vos import readers
from cog.datasets.vos.clips import Clip
from cog.errors import UserError
from cog.files import digest

log = logging.getLogger(__name__)

PARTS = {
    "mevis": readers.read_mevis,
    "revos": readers.read_revos,
    "rvos": readers.read_ref_youtube_vos,
    "davis17": readers.read_ref_davis,
}
"""By the folder that the mix keeps each in."""


def read_sa2va(root: Path, split: str, holdout: float) -> Iterator[Clip]:
    """Only the sets' own training splits are read. `val` is a share of those videos, and the same on every run."""
    if split not in ("train", "val", "all"):
        raise UserError(f"sa2va has the splits train, val and all, and no {split}")
    root = root / "video_datas" if (root / "video_datas").is_dir() else root
    parts = {name: list(read(root / name, "train")) for name, read in PARTS.items() if (root / name).is_dir()}
    has_sav = any((root / name).exists() for name in readers.REF_SAV_FILES)
    if not parts and not has_sav:
        raise UserError(f"{root} holds none of {', '.join([*readers.REF_SAV_FILES, *PARTS])}")
    log.info("reading %s", ", ".join(["Ref-SAV"] * has_sav + list(parts)))
    # Sets borrow each other's videos under folders of their own, so only the last part of a name counts.
    names = {Path(clip.name).name for clips in parts.values() for clip in clips}
    sav = readers.ref_sav_videos(root) if has_sav else {}
    names |= sav.keys()
    held = set(sorted(names, key=digest)[: held_out_count(len(names), holdout)])

    def keep(name: str) -> bool:
        return split == "all" or (Path(name).name in held) == (split == "val")

    yield from readers.read_ref_sav(root, {name: video for name, video in sav.items() if keep(name)})
    while parts:
        part, clips = parts.popitem()  # dropped once read, and its mask file with it
        for clip in (clip for clip in clips if keep(clip.name)):
            queries = [replace(query, id=f"{part}_{query.id}") for query in clip.queries]
            yield replace(clip, name=f"{part}_{clip.name}", queries=queries)

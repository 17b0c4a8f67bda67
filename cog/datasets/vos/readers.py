"""Ref-DAVIS17, Ref-YouTube-VOS, MeViS, ReVOS, ReasonVOS and Ref-SAV, from their files as published."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any, Generic, TypeVar

from pydantic import Field, RootModel

from cog.datasets.published import Published, find_file
from cog.datasets.vos.clips import Clip, Query
from cog.datasets.vos.masks import BinaryFolders, LabelMaps, RunLengths
from cog.errors import UserError
from cog.system.files import read_json, read_model
from cog.video.masks import Rle

DAVIS_FPS = SAV_FPS = 24.0
SAV_STRIDE = 4
NOMINAL_FPS = 6.0
"""YouTube-VOS's rate. The other sets of frames state none, and it only sets the times that a model is told."""
REVOS_TYPES = {0: "referring", 1: "reasoning", 2: "absent"}

Video = TypeVar("Video")


class _Meta(Published, Generic[Video]):
    videos: dict[str, Video]


class _NumberedExpression(Published):
    exp: str
    obj_id: int | None = None


class _NumberedVideo(Published):
    expressions: dict[str, _NumberedExpression]
    frames: list[str]


class _ListedExpression(Published):
    exp: str
    anno_id: list[str] = []
    type_id: int | None = None


class _ListedVideo(Published):
    expressions: dict[str, _ListedExpression]
    frames: list[str]
    height: int | None = None
    width: int | None = None


class _Foreground(Published):
    masks_rle: list[Any]


class _ReasonExpression(Published):
    obj_id: str
    exp_id: str
    exp_text: str
    is_sent: bool


class _ReasonVideo(Published):
    source: str
    frames: list[str]
    expressions: list[_ReasonExpression]


class _SavObject(Published):
    formated: str
    short_caps: list[str] = []


class _SavVideo(Published):
    video_path: str
    anno_path: str
    objects: dict[str, _SavObject]


class _Masklets(Published):
    masklet: list[list[Any]] = Field(min_length=1)


def read_ref_davis(root: Path, split: str) -> Iterator[Clip]:
    return _read_label_maps(root, split, DAVIS_FPS)


def read_ref_youtube_vos(root: Path, split: str) -> Iterator[Clip]:
    """The file for `valid` also lists the test videos."""
    test = root / "meta_expressions/test/meta_expressions.json"
    others = read_model(test, _Meta[Any]).videos if split == "valid" and test.exists() else {}
    return (clip for clip in _read_label_maps(root, split, NOMINAL_FPS) if clip.name not in others)


def read_mevis(root: Path, split: str) -> Iterator[Clip]:
    folder = root / split
    meta = find_file(root, f"{split}/meta_expressions.json")
    return _read_run_lengths(meta, folder / "JPEGImages", None if split == "valid" else folder / "mask_dict.json")


def read_revos(root: Path, split: str) -> Iterator[Clip]:
    frames = root / "JPEGImages" if (root / "JPEGImages").is_dir() else root  # Sa2VA's copy has no such folder
    path = root / "mask_dict_foreground.json"
    foregrounds = cache(lambda: read_model(path, RootModel[dict[str, _Foreground]]).root)

    def foreground(clip: Clip) -> Mapping[str, Sequence[Rle | None]]:
        if clip.name not in foregrounds() or len(foregrounds()[clip.name].masks_rle) != len(clip.frames):
            raise UserError(f"{path} does not have {len(clip.frames)} masks for {clip.name}")
        return {clip.name: foregrounds()[clip.name].masks_rle}

    for clip in _read_run_lengths(find_file(root, f"meta_expressions_{split}_.json"), frames, root / "mask_dict.json"):
        yield replace(clip, foreground=RunLengths(path, partial(foreground, clip))) if path.exists() else clip


def read_reason_vos(root: Path, split: str) -> Iterator[Clip]:
    for name, video in read_model(find_file(root, "meta_expressions.json"), _Meta[_ReasonVideo]).videos.items():
        folders = {item.obj_id: f"{video.source}_{name}_{item.obj_id}" for item in video.expressions}
        queries = [
            Query(
                f"{folders[item.obj_id]}_{item.exp_id}",
                item.exp_text,
                (item.obj_id,),
                f"{folders[item.obj_id]}/{item.exp_id}",
                "sentence" if item.is_sent else "phrase",
            )
            for item in video.expressions
        ]
        masks = BinaryFolders({key: root / "Annotations" / folder for key, folder in folders.items()}, video.frames)
        yield Clip(name, root / "JPEGImages" / name, video.frames, queries, masks, NOMINAL_FPS)


def read_ref_sav(root: Path, videos: Mapping[str, _SavVideo]) -> Iterator[Clip]:
    """Each video has a mask file of its own, so only those of the given `ref_sav_videos` are read."""
    for name, video in videos.items():
        path = root / "sam_v_full" / video.anno_path
        # Without its mask file a clip has no labelled frames, and reading its masks names that file.
        rows = read_model(path, _Masklets).masklet if path.exists() else []
        if len({len(row) for row in rows}) > 1:
            raise UserError(f"{path}: its rows do not all have the same number of objects")
        rles = {str(position): column for position, column in enumerate(zip(*rows, strict=True))}
        queries = [
            Query(f"{name}_{key}", item.formated, (key,), f"{name}/{key}") for key, item in video.objects.items()
        ]
        names = {key: item.short_caps[0] for key, item in video.objects.items() if item.short_caps}
        frames = [f"{position * SAV_STRIDE:05}" for position in range(len(rows))]
        masks = RunLengths(path, rles.copy if rows else partial(read_json, path))
        yield Clip(name, root / "sam_v_full" / video.video_path, frames, queries, masks, SAV_FPS, SAV_STRIDE, names)


REF_SAV_FILES = ("sam_v_final_v3.json", "Ref-SAV.json")


def ref_sav_videos(root: Path) -> dict[str, _SavVideo]:
    videos = read_model(find_file(root, *REF_SAV_FILES), RootModel[dict[str, _SavVideo]]).root
    if (root / "sam_v_full/sav_train").is_dir():
        for video in videos.values():
            video.video_path, video.anno_path = (
                _as_unpacked(root, name) for name in (video.video_path, video.anno_path)
            )
    return videos


def _as_unpacked(root: Path, name: str) -> str:
    """Ref-SAV says `sav_000/sav_train/sav_000/X`, and SA-V's archives unpack to `sav_train/sav_000/X`."""
    return name if (root / "sam_v_full" / name).exists() else re.sub(r"(sav_[0-9]+)/(?=sav_train/\1/)", "", name)


def _read_label_maps(root: Path, split: str, fps: float) -> Iterator[Clip]:
    path = find_file(root, f"meta_expressions/{split}/meta_expressions.json")
    for name, video in read_model(path, _Meta[_NumberedVideo]).videos.items():
        queries = [
            Query(f"{name}_{key}", item.exp, () if item.obj_id is None else (str(item.obj_id),), f"{name}/{key}")
            for key, item in video.expressions.items()
        ]
        is_labelled = all(query.targets for query in queries)
        if not is_labelled and any(query.targets for query in queries):
            raise UserError(f"{path}: only some expressions of {name} have an obj_id")
        masks = LabelMaps(root / split / "Annotations" / name, video.frames) if is_labelled else None
        yield Clip(name, root / split / "JPEGImages" / name, video.frames, queries, masks, fps)


def _read_run_lengths(meta: Path, frames: Path, mask_file: Path | None) -> Iterator[Clip]:
    lock, read_once = Lock(), cache(read_json)

    def everything() -> Any:
        with lock:  # it is large, and clips are scored in threads
            return read_once(mask_file)

    def rles_of(objects: Sequence[str], count: int) -> Mapping[str, Sequence[Rle | None]]:
        if wrong := [name for name in objects if name not in everything() or len(everything()[name]) != count]:
            raise UserError(f"{mask_file} does not have {count} masks under {wrong[0]}, as {meta.name} says")
        return {name: everything()[name] for name in objects}

    for name, video in read_model(meta, _Meta[_ListedVideo]).videos.items():
        queries = [
            Query(f"{name}_{key}", item.exp, tuple(item.anno_id), f"{name}/{key}", REVOS_TYPES.get(item.type_id))  # type: ignore[arg-type]
            for key, item in video.expressions.items()
        ]
        objects = sorted({target for query in queries for target in query.targets})
        shape = (video.height, video.width) if video.height and video.width else None
        masks = RunLengths(mask_file, partial(rles_of, objects, len(video.frames)), shape) if mask_file else None
        yield Clip(name, frames / name, video.frames, queries, masks, NOMINAL_FPS)

"""A data set as published, to a samples file."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cog.datasets.nextqa import read_nextqa
from cog.datasets.ref_davis import read_ref_davis
from cog.datasets.samples_file import write_samples
from cog.episode.samples import Sample
from cog.errors import UserError, some_of

log = logging.getLogger(__name__)


class Reader(NamedTuple):
    read: Callable[[Path, str], list[Sample]]
    default_split: str


READERS = {"nextqa": Reader(read_nextqa, "val"), "ref_davis": Reader(read_ref_davis, "valid")}


def prepare(name: str, root: Path, split: str | None, output: Path | None, skip_missing: bool) -> dict[str, Any]:
    if name not in READERS:
        raise UserError(f"no reader for {name}; there are {', '.join(READERS)}")
    split = split or READERS[name].default_split
    samples = READERS[name].read(root, split)
    if repeated := [key for key, count in Counter(sample.task.id for sample in samples).items() if count > 1]:
        raise UserError(f"{root} lists samples more than once: {some_of(repeated)}")
    missing = missing_videos(samples)
    if missing:
        advice = "their samples are left out" if skip_missing else "--skip_missing leaves their samples out"
        log.warning("%d videos are missing (%s); %s", len(missing), some_of(missing), advice)
    absent = set(missing) if skip_missing else set()
    kept = [sample for sample in samples if sample.task.video not in absent]
    if not kept:
        raise UserError(f"{root} has no {split} samples" + (" whose video is there" if samples else ""))
    output = output or Path(f"{name}_{split}.jsonl")
    write_samples(output, kept)
    return {
        "output": str(output),
        "count": len(kept),
        "skipped": len(samples) - len(kept),
        "missing_videos": len(missing),
    }


def missing_videos(samples: Sequence[Sample]) -> list[Path]:
    return [video for video in dict.fromkeys(sample.task.video for sample in samples) if not video.exists()]

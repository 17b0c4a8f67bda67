"""The synthetic world's held-out find tasks, with their exact masks."""

from collections.abc import Iterator
from pathlib import Path

from cog.datasets.samples_file import read_samples
from cog.datasets.synthetic import FPS
from cog.datasets.vos.clips import Clip, Query
from cog.datasets.vos.masks import LabelMaps
from cog.video.decode import list_frames


def read_world(root: Path, split: str) -> Iterator[Clip]:
    for sample in read_samples(root / f"{split}_find.jsonl"):
        task, name = sample.task, sample.task.video.stem
        frames = [path.stem for path in list_frames(root / "masks" / name)]
        discs = sorted(sample.evidence + sample.distractors, key=lambda track: track.spans)  # numbered as they enter
        targets = tuple(str(discs.index(track) + 1) for track in sample.evidence)
        query = Query(task.id, task.question, targets, name, "present" if targets else "not there")
        yield Clip(name, task.video, frames, [query], LabelMaps(root / "masks" / name, frames), FPS)

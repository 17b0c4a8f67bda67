"""Ref-DAVIS17 (Khoreva et al., 2018) in its converted layout. Each expression becomes a find task."""

from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel, ConfigDict
from tqdm import tqdm

from cog.episode.samples import Sample, Task, Track
from cog.errors import UserError, validated
from cog.files import read_json
from cog.video.boxes import Box
from cog.video.decode import list_frames
from cog.video.masks import object_boxes, read_label_map

FPS = 24.0


class _Expression(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, str_min_length=1)
    exp: str
    obj_id: int


class _Video(BaseModel):
    expressions: dict[str, _Expression]


class _Meta(BaseModel):
    videos: dict[str, _Video]


def read_ref_davis(root: Path, split: str) -> list[Sample]:
    path = root / "meta_expressions" / split / "meta_expressions.json"
    fields = read_json(path)
    try:
        meta = validated(_Meta, fields)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    samples = []
    for name, video in tqdm(meta.videos.items(), "reading masks", unit="video"):
        frames, masks = root / split / "JPEGImages" / name, root / split / "Annotations" / name
        tracks = _tracks(frames, masks)
        for key, expression in video.expressions.items():
            if expression.obj_id not in tracks:
                raise UserError(f"{path}: object {expression.obj_id} of {name} is in none of the masks in {masks}")
            task = Task(f"{name}_{key}", frames, expression.exp, kind="find", fps=FPS)
            target = replace(tracks[expression.obj_id], label=expression.exp)
            others = tuple(track for number, track in tracks.items() if number != expression.obj_id)
            samples.append(Sample(task, expression.exp, (target,), others))
    return samples


def _tracks(frames: Path, masks: Path) -> dict[int, Track]:
    boxes: dict[int, dict[int, Box]] = defaultdict(dict)
    for index, frame in enumerate(list_frames(frames)):
        for number, box in object_boxes(read_label_map(masks / f"{frame.stem}.png")).items():
            boxes[number][index] = box
    return {number: _track(by_index) for number, by_index in sorted(boxes.items())}


def _track(boxes: dict[int, Box]) -> Track:
    """An object has one span for each unbroken run of frames that show it."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(boxes), lambda pair: pair[1] - pair[0])]
    spans = tuple((run[0] / FPS, run[-1] / FPS) for run in runs)
    return Track("object", spans, tuple((index / FPS, box) for index, box in boxes.items()))

"""The samples file: JSON Lines or a table, which a person can write by hand. docs/files.md describes it."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cog.datasets.tables import TABLE_SUFFIXES, read_table
from cog.episode.answers import NO_TARGET, normalise, parse_choice
from cog.episode.samples import LETTERS, UNLABELLED, Kind, Sample, Task, Track
from cog.errors import UserError, located, validated
from cog.files import read_json_lines, write_json_lines
from cog.plugins import load_plugin
from cog.video.boxes import Box

log = logging.getLogger(__name__)

_CHOICE_COLUMN = re.compile(r"(?:choice|option)(?!s)[ _]?([a-z]|[0-9]{1,2})|([a-z])")


class _Record(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True
    )


class _TrackRecord(_Record):
    label: str | None = None
    spans: list[tuple[float, float]] | None = None
    boxes: list[tuple[float, float, float, float, float]] | None = None


class _SampleRecord(_Record):
    id: str | None = None
    video: str = Field(min_length=1)
    fps: float | None = Field(None, gt=0)
    kind: Annotated[Kind | None, BeforeValidator(lambda kind: kind and str(kind).strip().lower())] = None
    question: str
    choices: list[str] | None = None
    answer: str = Field(min_length=1)
    category: str | None = None
    tags: list[str] | None = None
    source: str | None = None
    written_by: str | None = None
    evidence: list[_TrackRecord] | None = None
    distractors: list[_TrackRecord] | None = None


def read_samples(path: Path) -> list[Sample]:
    return list(stream_samples(path))


def stream_samples(path: Path, reader: str | None = None) -> Iterator[Sample]:
    """From JSON Lines, a table, or whatever a user's own `reader` reads."""
    records: Iterable[tuple[int, Any]]
    if reader:
        unit, records = "sample", enumerate(load_plugin("reader", reader)(path), 1)
    else:
        unit, records = "line", _table_records(path) if path.suffix.lower() in TABLE_SUFFIXES else read_json_lines(path)
    folder, place_of = (path if path.is_dir() else path.parent).absolute(), dict[str, int]()
    for number, fields in records:
        with located(f"{path}, {unit} {number}"):
            sample = _parse(fields, folder, default_id=f"{path.stem}_{len(place_of) + 1}")
            if place_of.setdefault(sample.task.id, number) != number:
                raise UserError(f"the id {sample.task.id} is already on {unit} {place_of[sample.task.id]}")
        yield sample
    if not place_of:
        raise UserError(f"{path} holds no samples")


def write_samples(path: Path, samples: Iterable[Sample]) -> None:
    write_json_lines(path, (_dump(sample, path.parent.resolve()) for sample in samples))


def _table_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Choices stand in columns A, B, ... or `choice 1`, `option 2`, ..., or together in `choices` with | between.

    A column of notes is passed over, with a warning. One whose name is nearly ours is a typo, and is refused later.
    """
    notes: set[str] | None = None
    for line, row in read_table(path, {"video", "question", "answer"}):
        places = {match[1] or match[2]: name for name in row if (match := _CHOICE_COLUMN.fullmatch(name))}
        cells = [row.pop(places[place]) for place in sorted(places, key=lambda place: place.zfill(2))]
        if notes is None:
            notes = {name for name in row if name and not get_close_matches(name, _SampleRecord.model_fields)}
            if notes:
                log.warning("%s: these columns are not used: %s", path, ", ".join(sorted(notes)))
        row = {name: cell for name, cell in row.items() if name not in notes}
        while cells and not cells[-1]:  # this question has fewer than others
            cells.pop()
        fields: dict[str, Any] = {name: cell for name, cell in row.items() if cell or name in ("question", "answer")}
        if cells and "choices" in fields:
            raise UserError(f"{path}, line {line}: choices are given both in one column and in several")
        for name in {"choices", "tags"} & fields.keys():
            fields[name] = fields[name].split("|")
        yield line, fields | ({"choices": cells} if cells else {})


def _parse(fields: Any, folder: Path, default_id: str) -> Sample:
    if not isinstance(fields, dict):
        raise UserError(f"not a dict of a sample's fields, but {fields!r:.60}")
    record = validated(_SampleRecord, {key.strip().lower(): value for key, value in fields.items()})
    if "://" in record.video:
        raise UserError("video is an address, and must be a local path: download it first")
    video = (folder / Path(record.video).expanduser()).resolve()
    choices = tuple(record.choices or ())
    task = Task(record.id or default_id, video, record.question, choices, record.kind or "question", record.fps)
    evidence, distractors = (tuple(map(_parse_track, tracks or [])) for tracks in (record.evidence, record.distractors))
    if task.kind == "find":
        if not all(track.boxes for track in evidence):
            raise UserError("the evidence of a find task is its targets, so each needs boxes")
        if record.answer != UNLABELLED and (normalise(record.answer) == NO_TARGET) == bool(evidence):
            raise UserError(f'a find task has either targets under evidence or the answer "{NO_TARGET}"')
    sample = Sample(
        task,
        record.answer,
        evidence,
        distractors,
        record.category,
        tuple(record.tags or ()),
        record.source,
        record.written_by,
    )
    return with_choice(sample, resolve_choice(record.answer, choices)) if choices else sample


def resolve_choice(answer: str, choices: tuple[str, ...]) -> int:
    """The choice that a label names. Here text wins over a letter, since we write labels as text."""
    index = choices.index(answer) if answer in choices else parse_choice(answer, choices)
    if index is None:
        raise UserError(f"the answer {answer!r} is neither the text nor the letter of a choice")
    return index


def with_choice(sample: Sample, index: int) -> Sample:
    """The sample, with that choice as its answer."""
    choices = sample.task.choices
    return replace(sample, answer=choices[index], choice=None if choices.index(choices[index]) == index else index)


def _parse_track(record: _TrackRecord) -> Track:
    boxes = tuple(sorted((seconds, Box(*corners)) for seconds, *corners in record.boxes or []))
    for _, box in boxes:
        if min(box) < 0 or max(box) > 1 or not box.area:
            raise UserError(f"the box {list(box)} is not left, top, right, bottom in fractions of the frame (0 to 1)")
    spans = tuple(record.spans or ([(boxes[0][0], boxes[-1][0])] if boxes else []))
    if not spans:
        raise UserError("evidence needs spans or boxes")
    for start, end in spans:
        if end < start:
            raise UserError(f"the span [{start}, {end}] ends before it starts")
    return Track(record.label or "object", spans, boxes)


def _dump(sample: Sample, folder: Path) -> dict[str, Any]:
    task = sample.task
    record = {
        "id": task.id,
        "video": Path(os.path.relpath(task.video.resolve(), folder)).as_posix(),
        "fps": task.fps,
        "kind": task.kind,
        "question": task.question,
        "choices": task.choices,
        "answer": sample.answer if sample.choice is None else f"({LETTERS[sample.choice]})",
        "category": sample.category,
        "tags": sample.tags,
        "source": sample.source,
        "written_by": sample.written_by,
        "evidence": [_dump_track(track) for track in sample.evidence],
        "distractors": [_dump_track(track) for track in sample.distractors],
    }
    return {key: value for key, value in record.items() if value}


def _dump_track(track: Track) -> dict[str, Any]:
    def rounded(*values: float) -> list[float]:
        return [round(float(value), 5) for value in values]

    return {
        "label": track.label,
        "spans": [rounded(*span) for span in track.spans],
        "boxes": [rounded(seconds, *box) for seconds, box in track.boxes],
    }

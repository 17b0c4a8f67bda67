"""NExT-QA (Xiao et al., 2021) in its three editions, and NExT-GQA (Xiao et al., 2024), which adds time spans."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import RootModel

from cog.datasets.published import Published
from cog.datasets.samples_file import with_choice
from cog.datasets.tables import read_table, row_unit
from cog.episode.answers import normalise
from cog.episode.samples import Sample, Span, Task, Track
from cog.errors import UserError, located
from cog.system.files import read_model

OPTIONS = ("a0", "a1", "a2", "a3", "a4")
COLUMNS = {"question", "answer", "qid", "type", "frame_count", *OPTIONS}
GROUPS = {"C": "causal", "T": "temporal", "D": "descriptive"}
LONG_FRAMES = 1200
"""A video with more is `long`: 40 s at the usual rate. The paper reports long and short without saying where."""


class _Grounding(Published):
    location: dict[str, list[Span]]


def read_nextqa(root: Path, split: str) -> Iterator[Sample]:
    shards = sorted(root.glob(f"MC/{split}-*.parquet"))
    table = root / f"{split}.csv"
    is_flat = bool(shards) and not table.exists()  # the Hugging Face edition, whose videos lie in one folder
    tables = shards if is_flat else [table]
    rows = [(f"{path}, {row_unit(path)} {at}", row) for path in tables for at, row in read_table(path, COLUMNS)]
    if not rows:
        raise UserError(f"{tables[0]} holds no questions")
    folders = None if is_flat else read_model(root / "map_vid_vidorID.json", RootModel[dict[str, str]]).root
    for where, row in rows:
        with located(where):
            yield _sample(row, root / "NExTVideo", folders)


def read_nextgqa(root: Path, split: str) -> Iterator[Sample]:
    path = root / f"gsub_{split}.json"
    videos = None if split == "train" else read_model(path, RootModel[dict[str, _Grounding]]).root
    for sample in read_nextqa(root, split):
        video, _, question = sample.task.id.rpartition("_")
        if videos is None:  # the training split has no spans
            yield sample
        elif video in videos and videos[video].location.get(question):
            yield replace(sample, evidence=(Track("evidence", tuple(videos[video].location[question])),))
        else:
            raise UserError(f"{path} has no span for question {question} of the video {video}")


def _sample(row: dict[str, str], videos: Path, folders: dict[str, str] | None) -> Sample:
    choices = tuple(row[option] for option in OPTIONS)
    # The editions with a `video` column give the answer's index; the one with `video_id` gives its text.
    if "video" in row:
        video, answers = row["video"], [str(index) for index in range(len(choices))]
    else:
        video, answers = row.get("video_id", ""), [normalise(choice) for choice in choices]
    kind = row["type"].upper().replace("TP", "TN")  # the official scorer counts "previous" with "next"
    if not video or not row["qid"]:
        raise UserError("the video or the qid is empty or missing")
    if folders is not None and video not in folders:
        raise UserError(f"the video {video!r} is not in map_vid_vidorID.json")
    if normalise(row["answer"]) not in answers:
        raise UserError(f"the answer {row['answer']!r} is none of {', '.join(answers)}")
    if kind[:1] not in GROUPS or not kind.isalpha() or not row["frame_count"].isdecimal():
        raise UserError(f"{row['type']!r} is no question type, or {row['frame_count']!r} no frame count")
    path = videos / f"{video if folders is None else folders[video]}.mp4"
    tags = (GROUPS[kind[0]], "long" if int(row["frame_count"]) > LONG_FRAMES else "short")
    sample = Sample(Task(f"{video}_{row['qid']}", path, row["question"], choices), "", category=kind, tags=tags)
    return with_choice(sample, answers.index(normalise(row["answer"])))

"""NExT-QA (Xiao et al., 2021), in both of its CSV editions."""

from pathlib import Path

from cog.datasets.tables import read_table
from cog.episode.answers import normalise
from cog.episode.samples import Sample, Task
from cog.errors import UserError
from cog.files import read_json

OPTIONS = ("a0", "a1", "a2", "a3", "a4")


def read_nextqa(root: Path, split: str) -> list[Sample]:
    table = root / f"{split}.csv"
    rows = list(read_table(table, {"question", "answer", "qid", "type", *OPTIONS}))
    folders = read_json(root / "map_vid_vidorID.json")
    samples = []
    for line, row in rows:
        try:
            samples.append(_sample(row, root / "NExTVideo", folders))
        except UserError as error:
            raise UserError(f"{table}, line {line}: {error}") from error
    return samples


def _sample(row: dict[str, str], videos: Path, folders: dict[str, str]) -> Sample:
    choices = tuple(row[option] for option in OPTIONS)
    # The edition with a `video` column gives the answer's index; the one with `video_id` gives its text.
    if "video" in row:
        video, answers = row["video"], {str(index): choice for index, choice in enumerate(choices)}
    else:
        video, answers = row.get("video_id", ""), {normalise(choice): choice for choice in choices}
    if video not in folders:
        raise UserError(f"the video {video!r} is not in map_vid_vidorID.json")
    if normalise(row["answer"]) not in answers:
        raise UserError(f"the answer {row['answer']!r} is none of {', '.join(answers)}")
    task = Task(f"{video}_{row['qid']}", videos / f"{folders[video]}.mp4", row["question"], choices)
    return Sample(task, answers[normalise(row["answer"])], category=row["type"].upper())

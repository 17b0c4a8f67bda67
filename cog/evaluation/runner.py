"""Predict and score samples, writing each as it comes, so that a rerun does only the rest."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cog.episode.rewards import reward
from cog.episode.samples import Sample, Task
from cog.files import Journal
from cog.policies.local.best_of_n import Prediction


def evaluate(
    samples: Sequence[Sample], predict: Callable[[list[Task]], Iterator[Prediction]], path: Path, title: str
) -> list[dict[str, Any]]:
    journal = Journal(path)
    done = {record["id"] for record in journal.records}
    if pending := [sample for sample in samples if sample.task.id not in done]:
        predictions = predict([sample.task for sample in pending])
        with tqdm(desc=title, total=len(samples), initial=len(done), unit="sample") as bar:
            for sample, prediction in zip(pending, predictions, strict=True):
                score = reward(sample, prediction.trajectory, alpha=0)
                scores = {"right": bool(score.answer), "evidence": score.evidence}
                journal.append({"id": sample.task.id, **prediction.to_dict(), **scores})
                bar.update()
    by_id = {record["id"]: record for record in journal.records}
    return [by_id[sample.task.id] for sample in samples]

"""Predict and score samples. Ranks share them, and a rerun does only those that are left."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from cog.episode.rewards import reward
from cog.episode.samples import Sample, Task
from cog.journal import Record, journalled
from cog.policies.local.best_of_n import Prediction

Predict = Callable[[list[Task]], Iterator[Prediction]]


def evaluate(samples: Sequence[Sample], predict: Predict, batch_size: int, path: Path, title: str) -> list[Record]:
    def work(pending: list[Sample]) -> Iterator[Record]:
        for sample, prediction in zip(pending, predict([sample.task for sample in pending]), strict=True):
            score = reward(sample, prediction.trajectory, alpha=0)
            yield {**prediction.to_dict(), "right": bool(score.answer), "evidence": score.evidence}

    records = journalled({sample.task.id: sample for sample in samples}, work, batch_size, path)
    return list(tqdm(records, title, total=len(samples), unit="sample"))

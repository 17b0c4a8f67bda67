"""Predict and score samples. Ranks share them, and a rerun does only those that are left."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from tqdm import tqdm

from cog.episode.rewards import reward
from cog.episode.samples import Sample, Task
from cog.episode.voting import Prediction
from cog.errors import SampleError, UserError, some_of
from cog.evaluation.benchmarks import Guess, benchmark_scores, groups_of
from cog.evaluation.metrics import summarise
from cog.journal import Record, journalled
from cog.video.decode import digest_video

log = logging.getLogger(__name__)

Predict = Callable[[Sequence[Task]], Iterator[Prediction]]


def evaluate(
    samples: Sequence[Sample], load: Callable[[], Predict], batch_size: int, path: Path, title: str
) -> list[Record]:
    """`load` is called only if there is work left. A video's questions go together, and share its prefill."""

    def work(pending: list[Sample]) -> Iterator[Record]:
        outcomes = _outcomes(load(), [sample.task for sample in pending], batch_size)
        for first in range(0, len(pending), batch_size):
            batch, started = pending[first : first + batch_size], time.perf_counter()
            done = list(islice(outcomes, len(batch)))
            seconds = (time.perf_counter() - started) / len(batch)
            yield from (
                _record(sample, outcome) | {"seconds": seconds} for sample, outcome in zip(batch, done, strict=True)
            )

    places: dict[Path, int] = {}
    by_video = sorted(samples, key=lambda sample: places.setdefault(sample.task.video, len(places)))
    records = journalled({sample.task.id: sample for sample in by_video}, work, batch_size, path)
    return list(tqdm(records, title, total=len(samples), unit="sample"))


def summarise_predictions(records: Sequence[Record]) -> dict[str, Any]:
    """A prediction that failed or has no readable answer is wrong, is counted, and stays in the denominator."""
    failed = [record for record in records if "error" in record]
    if len(failed) == len(records):
        raise UserError(f"no prediction could be made: {failed[0]['error']}")
    if failed:
        errors = list(dict.fromkeys(record["error"] for record in failed))
        log.warning(
            "%d predictions failed, count as wrong, and are tried again next time: %s", len(failed), some_of(errors)
        )
    summary = summarise(records)
    return {
        **{"accuracy": None, "evidence": None} | summary.pop("metrics"),
        "malformed": sum(record["answer"] is None for record in records) - len(failed),
        "failed": len(failed),
        "seconds_per_sample": fmean(record["seconds"] for record in records),
        **summary,
    }


def _outcomes(predict: Predict, tasks: Sequence[Task], batch_size: int) -> Iterator[Prediction | SampleError]:
    """One bad video takes its batch down, so that batch is done again a task at a time."""
    done = 0
    while done < len(tasks):
        try:
            for prediction in predict(tasks[done:]):
                done += 1
                yield prediction
        except SampleError:
            for task in tasks[done : done + batch_size]:
                done += 1
                try:
                    yield next(predict([task]))
                except SampleError as error:
                    yield error


def _record(sample: Sample, outcome: Prediction | SampleError) -> Record:
    record: Record
    if isinstance(outcome, SampleError):
        record, guess = {"answer": None, "error": str(outcome)}, Guess()
        scores = {"accuracy": 0.0} | ({"evidence": 0.0} if sample.evidence else {})
    else:
        record, score = outcome.to_dict(), reward(sample, outcome.trajectory, alpha=0)
        guess = Guess(outcome.trajectory.choice, record["spans"])
        scores = {"accuracy": score.answer} | ({} if score.evidence is None else {"evidence": score.evidence})
    if sample.source and sample.task.choices:
        scores |= benchmark_scores(sample, guess)
    return record | {"video": digest_video(sample.task.video)[:16], "groups": groups_of(sample), "scores": scores}

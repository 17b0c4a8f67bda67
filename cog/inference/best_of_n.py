"""Inference: several trajectories from one prefill, and their vote."""

from collections.abc import Iterator, Sequence

from cog.config.settings import Evaluation, Rules
from cog.episode.samples import Task
from cog.episode.trajectory import Trajectory
from cog.episode.voting import Prediction, vote
from cog.models.model import Decoded, Model, Prompt
from cog.system.concurrency import prefetch


def predict(
    model: Model,
    tasks: Sequence[Task],
    rules: Rules,
    settings: Evaluation,
    seed: int,
    blank_crops: bool = False,
    prompt: Prompt | None = None,
) -> Iterator[Prediction]:
    """While the model works on one batch, a thread decodes the next."""
    size, temperature = settings.batch_size, settings.temperature if settings.best_of > 1 else 0.0

    def decode(first: int) -> tuple[list[Trajectory], Decoded]:
        starts = [Trajectory.start(task, rules, blank_crops) for task in tasks[first : first + size]]
        being_encoded = {task.video for task in tasks[max(first - size, 0) : first]}
        return starts, model.decode([start for start in starts if start.task.video not in being_encoded])

    for starts, decoded in prefetch(decode, range(0, len(tasks), size), threads=1, lead=1):
        seeds = [f"{seed} {start.task.key}" for start in starts]
        yield from map(vote, model.sample(starts, settings.best_of, temperature, seeds, decoded, prompt))

"""Inference: several trajectories from one prefill, and their vote. It receives Tasks, so no label can leak."""

from collections.abc import Iterator, Sequence

from PIL import Image

from cog.concurrency import ahead
from cog.episode.samples import Task
from cog.episode.trajectory import Trajectory
from cog.episode.voting import Prediction, vote
from cog.policies.local.model import LocalModel
from cog.policies.local.sampler import Prompt, sample_groups
from cog.settings import Evaluation, Rules
from cog.video.pictures import Picture


def predict(
    model: LocalModel,
    tasks: Sequence[Task],
    rules: Rules,
    settings: Evaluation,
    seed: int,
    blank_crops: bool = False,
    prompt: Prompt | None = None,
) -> Iterator[Prediction]:
    """While the model works on one batch, a thread decodes the next."""
    size, temperature = settings.batch_size, settings.temperature if settings.best_of > 1 else 0.0

    def decode(first: int) -> tuple[list[Trajectory], dict[Picture, Image.Image]]:
        starts = [Trajectory.start(task, rules, blank_crops) for task in tasks[first : first + size]]
        being_encoded = {task.video for task in tasks[max(first - size, 0) : first]}
        new = {start.overview: start for start in starts if start.task.video not in being_encoded}
        return starts, model.features.decode(frame for start in new.values() for frame in start.frames)

    for starts, frames in ahead(decode, range(0, len(tasks), size), threads=1, lead=1):
        model.features(frames, frames)
        seeds = [f"{seed} {start.task.key}" for start in starts]
        yield from map(vote, sample_groups(model, starts, settings.best_of, temperature, seeds, prompt))

"""GRPO trains on the samples that the SFT model gets wrong."""

import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from cog.episode.rewards import reward
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.journal import Record, journalled
from cog.policies.local.model import LocalModel
from cog.policies.local.sampler import sample_groups
from cog.settings import Recipe
from cog.video.decode import digest_video


def select_hard(
    model: LocalModel, samples: Sequence[Sample], recipe: Recipe, temperature: float, journal: Path
) -> tuple[list[Sample], int]:
    """Return the hard samples, up to the recipe's share, and how many were tried to find them.

    Each gets one attempt, sampled as GRPO will sample. A greedy attempt fails only on one side of whatever the model
    confuses, and training on that side alone flips the bias instead of removing it.
    """
    cap = math.ceil(round(recipe.grpo.hard_share * len(samples), 9))
    # Videos come in random order. A video's questions stay together, and so share one prefill.
    order = sorted(
        samples, key=lambda sample: random.Random(f"{recipe.seed} {digest_video(sample.task.video)}").random()
    )
    if not recipe.grpo.only_hard:
        return order[:cap], 0
    size = recipe.eval.batch_size

    def attempt(pending: list[Sample]) -> Iterator[Record]:
        for batch in (pending[at : at + size] for at in range(0, len(pending), size)):
            starts = [Trajectory.start(sample.task, recipe.rules) for sample in batch]
            seeds = [f"{recipe.seed} hard {sample.task.id}" for sample in batch]
            for sample, [end] in zip(batch, sample_groups(model, starts, 1, temperature, seeds), strict=True):
                yield {"right": bool(reward(sample, end, 0).answer)}

    hard: list[Sample] = []
    tried = 0
    with tqdm(desc="hard samples", total=cap, unit="sample") as bar:
        for record in journalled({sample.task.id: sample for sample in order}, attempt, size, journal):
            hard += [] if record["right"] else [order[tried]]
            tried += 1
            bar.set_postfix(tried=tried, refresh=False)
            bar.update(len(hard) - bar.n)
            if len(hard) == cap:
                break
    return hard, tried

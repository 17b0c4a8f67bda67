"""GRPO trains on the samples that the SFT model gets wrong."""

import math
import random
from collections.abc import Sequence

from tqdm import tqdm

from cog.episode.rewards import reward
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.policies.local.model import LocalModel
from cog.policies.local.sampler import sample_groups
from cog.settings import Recipe


def select_hard(
    model: LocalModel, samples: Sequence[Sample], recipe: Recipe, temperature: float
) -> tuple[list[Sample], int]:
    """Return the hard samples, up to the recipe's share, and how many were tried to find them.

    Each gets one attempt, sampled as GRPO will sample. A greedy attempt fails only on one side of whatever the model
    confuses, and training on that side alone flips the bias instead of removing it.
    """
    cap = math.ceil(round(recipe.grpo.hard_share * len(samples), 9))
    # Videos come in random order. A video's questions stay together, and so share one prefill.
    order = sorted(samples, key=lambda sample: random.Random(f"{recipe.seed} {sample.task.open().digest}").random())
    hard: list[Sample] = []
    tried = 0
    with tqdm(desc="hard samples", total=cap, unit="sample") as bar:
        while len(hard) < cap and (batch := order[tried : tried + recipe.eval.batch_size]):
            starts = [Trajectory.start(sample.task, recipe.rules) for sample in batch]
            seeds = [f"{recipe.seed} hard {sample.task.id}" for sample in batch]
            attempts = sample_groups(model, starts, 1, temperature, seeds)
            hard += [sample for sample, [end] in zip(batch, attempts, strict=True) if not reward(sample, end, 0).answer]
            tried += len(batch)
            bar.set_postfix(tried=tried, refresh=False)
            bar.update(min(len(hard), cap) - bar.n)
    return hard[:cap], tried

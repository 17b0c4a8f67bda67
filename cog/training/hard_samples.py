"""GRPO trains on the samples that the SFT model gets wrong."""

import math
import random
from collections.abc import Sequence

from tqdm import tqdm

from cog.episode.rewards import reward
from cog.episode.samples import Sample
from cog.policies.local.best_of_n import predict
from cog.policies.local.model import LocalModel
from cog.settings import Inference, Rules


def select_hard(
    model: LocalModel, samples: Sequence[Sample], rules: Rules, share: float, batch_size: int, seed: int
) -> tuple[list[Sample], int]:
    """Return the hard samples and how many were tried. Greedy attempts, on videos in random order, stop at the cap."""
    cap = math.ceil(round(share * len(samples), 9))
    # A video's questions stay together, and so share one prefill.
    order = sorted(samples, key=lambda sample: random.Random(f"{seed} {sample.task.open().digest}").random())
    greedy = Inference(best_of=1, batch_size=batch_size)
    predictions = predict(model, [sample.task for sample in order], rules, greedy, seed)
    hard: list[Sample] = []
    tried = 0
    with tqdm(desc="hard samples", total=len(order), unit="sample") as bar:
        for sample, prediction in zip(order, predictions, strict=True):
            tried += 1
            if not reward(sample, prediction.trajectory, alpha=0).answer:
                hard.append(sample)
            bar.set_postfix(hard=f"{len(hard)}/{cap}", refresh=False)
            bar.update()
            if len(hard) == cap:
                break
    return hard, tried

"""What inference and the choice of hard samples need of a model, whichever engine runs it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import torch
from PIL import Image

from cog.episode.trajectory import Trajectory
from cog.models.renderer import Item
from cog.video.pictures import Picture

Prompt = Callable[[Trajectory], tuple[Item, ...]]
Decoded = Mapping[Picture, Image.Image]


class Model(Protocol):
    def sample(
        self,
        starts: Sequence[Trajectory],
        n: int,
        temperature: float,
        seeds: Sequence[str],
        decoded: Decoded | None = None,
        prompt: Prompt | None = None,
    ) -> list[list[Trajectory]]:
        """Roll each start out `n` times. Temperature 0 is greedy. `prompt` replaces our own opening turn.

        Each rollout draws from a generator of its own, so it does not depend on what else is in the batch. Nothing of
        a checkpoint's generation config (top_k, repetition penalty) applies: we sample the distribution that we train.
        """

    def logprobs(self, trajectories: Sequence[Trajectory], temperature: float = 1.0) -> torch.Tensor:
        """Of each trajectory's own tokens, as (trajectories, tokens) and padded with 0."""

    def decode(self, starts: Sequence[Trajectory]) -> Decoded:
        """The frames that `sample` would have to decode. Another thread may call this while the model runs."""

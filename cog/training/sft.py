"""Supervised fine-tuning on harvested paths. One example is one question with all of its paths."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from datasets import Dataset
from torch.utils.data import Sampler
from trl import SFTTrainer

from cog.episode.trajectory import Trajectory
from cog.policies.local.model import LocalModel

RUN = 4
"""Questions about one video that stay together. More would leave a batch of 8 with a single video."""


class GlimpseSFTTrainer(SFTTrainer):
    """TRL's trainer, with a batch packed as one tree and the loss on action tokens alone."""

    loss_is_scaled_for_ga = True

    def __init__(
        self, model: LocalModel, examples: Sequence[Sequence[Trajectory]], args: Any, stop_at: float | None = None
    ) -> None:
        self.policy, self.examples, self.stop_at = model, examples, stop_at
        args.dataset_kwargs = {"skip_prepare_dataset": True}
        super().__init__(
            model.network,
            args,
            data_collator=_collate,
            train_dataset=Dataset.from_dict({"example": range(len(examples))}),
            processing_class=model.backbone.processor,
        )

    def _get_train_sampler(self, train_dataset: Any = None) -> "SameVideoSampler":
        return SameVideoSampler([paths[0].overview for paths in self.examples], self.args.seed)

    def _paths(self, batch: dict[str, list[int]]) -> list[Trajectory]:
        return [path for number in batch["examples"] for path in self.examples[number]]

    def _get_num_items_in_batch(self, batch_samples: list[dict[str, list[int]]], device: torch.device) -> int:
        return sum(len(turn.tokens) for batch in batch_samples for path in self._paths(batch) for turn in path.turns)

    def compute_loss(
        self, model: Any, inputs: dict[str, list[int]], return_outputs: bool = False, num_items_in_batch: int = 1
    ) -> torch.Tensor:
        tree = self.policy.pack(self._paths(inputs))
        path_logprobs = model(tree=tree).logprobs.sum(-1)
        self._metrics["train"]["path_probability"].append(path_logprobs.exp().mean().item())
        return -path_logprobs.sum() / num_items_in_batch

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)
        # A model that reproduces every path leaves GRPO nothing to compare.
        if self.stop_at is not None and logs.get("path_probability", 0.0) >= self.stop_at:
            # No checkpoint here: a run resumed from it would train on.
            self.control.should_training_stop, self.control.should_save = True, False


class SameVideoSampler(Sampler[int]):
    """A shuffle that keeps a few questions about one video together, so that a batch reads its frames once."""

    def __init__(self, videos: Sequence[Hashable], seed: int) -> None:
        self.videos, self.seed, self.epoch = videos, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.videos)

    def __iter__(self) -> Iterator[int]:
        rng = random.Random(f"{self.seed} {self.epoch}")
        by_video: dict[Hashable, list[int]] = defaultdict(list)
        for number in rng.sample(range(len(self)), len(self)):
            by_video[self.videos[number]].append(number)
        runs = [numbers[at : at + RUN] for numbers in by_video.values() for at in range(0, len(numbers), RUN)]
        rng.shuffle(runs)
        return (number for run in runs for number in run)


def _collate(rows: list[dict[str, int]]) -> dict[str, list[int]]:
    return {"examples": [row["example"] for row in rows]}

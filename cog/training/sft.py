"""Supervised fine-tuning on harvested paths. One example is one question with all of its paths."""

from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from trl import SFTTrainer

from cog.episode.trajectory import Trajectory
from cog.policies.local.model import LocalModel


class GlimpseSFTTrainer(SFTTrainer):
    """TRL's trainer, with a batch packed as one tree and the loss on action tokens alone."""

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
            self.control.should_training_stop = True


def _collate(rows: list[dict[str, int]]) -> dict[str, list[int]]:
    return {"examples": [row["example"] for row in rows]}

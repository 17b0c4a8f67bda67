"""GRPO on multi-turn episodes. The loss, with all its variants and statistics, is TRL's own."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOTrainer
from trl.trainer.utils import use_adapter

from cog.episode.rewards import Reward
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.policies.local.model import LocalModel
from cog.policies.local.packing import PackedTree
from cog.policies.local.sampler import sample_groups
from cog.settings import Rules

FLAT = 1e-6
"""A group whose rewards deviate less than this has nothing to teach."""


def advantages(rewards: torch.Tensor, scale: bool = True) -> torch.Tensor:
    """(R - mean) / std within each row."""
    centred, deviation = rewards - rewards.mean(1, keepdim=True), rewards.std(1, keepdim=True)
    return torch.where(deviation < FLAT, 0.0, centred / deviation if scale else centred)


class GlimpseGRPOTrainer(GRPOTrainer):
    """TRL's trainer with our sampler for its generation, and a packed tree for its padded batches."""

    def __init__(
        self,
        model: LocalModel,
        samples: Sequence[Sample],
        rules: Rules,
        reward: Callable[[Sample, Trajectory], Reward],
        args: Any,
    ) -> None:
        self.policy, self.samples, self.rules, self.reward = model, samples, rules, reward
        args.max_completion_length = (rules.max_glimpses + 1) * rules.max_turn_tokens
        # TRL drops a last, partial batch; with fewer samples than one batch, that would be all of them.
        count = max(len(samples), args.generation_batch_size // args.num_generations)
        numbers = [number % len(samples) for number in range(count)]
        dataset = Dataset.from_dict({"prompt": [samples[n].task.question for n in numbers], "sample": numbers})
        super().__init__(model.network, reward, args, dataset, processing_class=model.backbone.processor)

    def _prepare_inputs(self, generation_batch: list[dict[str, Any]]) -> dict[str, Any]:
        """Unlike TRL's, this keeps each group together, because a group shares its prompt."""
        args = self.args
        if self._buffered_inputs is None:  # the first step, perhaps of a resumed run
            self._step = self.state.global_step * args.gradient_accumulation_steps
        if self._buffered_inputs is None or self._step % (args.steps_per_generation * self.num_iterations) == 0:
            samples = [self.samples[row["sample"]] for row in generation_batch[:: self.num_generations]]
            self._buffered_inputs: Any = self._roll_out(samples)
        return self._buffered_inputs[self._step % args.steps_per_generation]

    def _roll_out(self, samples: list[Sample]) -> list[dict[str, Any]]:
        starts = [Trajectory.start(sample.task, self.rules) for sample in samples]
        seeds = [f"{self.args.seed} {self._step} {number}" for number in range(len(samples))]
        groups = sample_groups(self.policy, starts, self.num_generations, self.temperature, seeds)
        rewards = [[self.reward(sample, end) for end in group] for sample, group in zip(samples, groups, strict=True)]
        totals = torch.tensor([[reward.total for reward in group] for group in rewards], dtype=torch.float64)
        advantage = advantages(totals, self.scale_rewards == "group").flatten().to(self.policy.device, torch.float32)
        ends = [end for group in groups for end in group]
        self._record(ends, [reward for group in rewards for reward in group], totals)

        size = self.args.per_device_train_batch_size
        batches = [self._batch(ends[at : at + size], advantage[at : at + size]) for at in range(0, len(ends), size)]
        trained_tokens = sum(batch["completion_mask"].sum() for batch in batches)
        return [{**batch, "num_items_in_batch": trained_tokens} for batch in batches]

    @torch.no_grad()
    def _batch(self, ends: list[Trajectory], advantage: torch.Tensor) -> dict[str, Any]:
        """TRL's loss sees only the action tokens as the completion, and hands `images` back to us untouched."""
        tree = self.policy.pack(ends)
        batch = {
            "images": tree,
            "prompt_ids": tree.mask[:, :0],
            "prompt_mask": tree.mask[:, :0],
            "completion_ids": tree.by_transcript(tree.targets),
            "completion_mask": tree.mask,
            "advantages": advantage,
        }
        if self.args.gradient_accumulation_steps % (self.args.steps_per_generation * self.num_iterations):
            # The weights will change before these rollouts are used up.
            batch["old_per_token_logps"] = self.model(tree=tree, temperature=self.temperature).logprobs
        if self.beta:
            # TRL froze a copy of the SFT adapter as "ref", unless the adapter was still zero.
            with use_adapter(self.model, "ref" if "ref" in self.model.peft_config else None):
                batch["ref_per_token_logps"] = self.model(tree=tree, temperature=self.temperature).logprobs
        return batch

    def _get_per_token_logps_and_entropies(
        self, model: Any, *_: Any, images: PackedTree, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        logprobs, entropies = model(tree=images, temperature=self.temperature)
        return logprobs, entropies, None

    def _record(self, ends: list[Trajectory], rewards: list[Reward], totals: torch.Tensor) -> None:
        figures: dict[str, list[float]] = {
            "reward": [reward.total for reward in rewards],
            "rewards/answer": [reward.answer for reward in rewards],
            "rewards/evidence": [reward.evidence for reward in rewards if reward.evidence is not None],
            "flat_groups": (totals.std(1) < FLAT).tolist(),
            "malformed": [end.fault is not None for end in ends],
            "glimpses": [len(end.glimpses) for end in ends],
        }
        for name, values in figures.items():
            if values:
                self._metrics["train"][name].append(fmean(values))

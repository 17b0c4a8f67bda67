"""What we change in TRL's loop: a step's questions are dealt among the ranks, and run as packed trees.

All that touches private parts of TRL's, transformers' and accelerate's trainers is here, and DeepSpeed's in
distributed.py.
"""

import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader
from transformers import Trainer
from trl import GRPOTrainer
from trl.trainer.utils import use_adapter

from cog.models.renderer import Segment
from cog.models.tree.engine import TreeEngine
from cog.models.tree.packing import PackedTree
from cog.system import ranks
from cog.training import checkpoints
from cog.training.distributed import engine_name, keep_whole, skip_cpu_kernels, without_pickles
from cog.training.metrics import MetricMeans


@dataclass
class Pass:
    """One forward and backward pass. A step's loss is the weighted sum of its passes' losses, over all ranks."""

    tree: PackedTree
    weight: float
    inputs: dict[str, Any] = field(default_factory=dict)


class TreeTrainer(Trainer):
    """Goes before a TRL trainer among a class's bases. That class says what a step's passes are, and their loss."""

    loss_is_scaled_for_ga = True
    steps_per_cycle = 1
    """Steps that share their rollouts. A checkpoint holds no rollouts, so it waits for the end of a cycle."""

    def __init__(self, policy: TreeEngine, args: Any, **arguments: Any) -> None:
        self.policy, self.metrics = policy, MetricMeans()
        self._is_save_due = False
        skip_cpu_kernels(args)
        super().__init__(model=policy.network, args=args, processing_class=policy.backbone.processor, **arguments)
        if engine_name(args) == "zero3":
            keep_whole(policy.backbone)
            policy.decoder.disable_fused_linears()

    def batches(self) -> DataLoader:
        """An epoch, a step at a time and alike on every rank."""
        raise NotImplementedError

    def passes(self, batch: Any) -> list[Pass]:
        """This rank's part of a step."""
        raise NotImplementedError

    def pass_loss(self, model: Any, work: Pass) -> torch.Tensor:
        raise NotImplementedError

    def get_train_dataloader(self) -> Any:
        # Sharded by accelerate, a batch that does not divide by the ranks would be padded with repeats.
        return prepare_data_loader(self.batches(), num_processes=1, process_index=0)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: None = None) -> torch.Tensor:
        started = time.perf_counter()
        passes = self.passes(inputs)
        tokens = sum(len(work.tree.tokens) for work in passes)
        # Ranks exchange gradients pass by pass, so each must make as many.
        passes = passes + [self._idle_pass()] * (max(ranks.gather(len(passes))) - len(passes))
        loss = torch.zeros((), device=self.args.device)
        with self.metrics.timing("update"):
            for work in passes[:-1]:
                self.accelerator.gradient_state._set_sync_gradients(False)
                with nullcontext() if self.is_deepspeed_enabled else self.accelerator.no_sync(model):
                    loss += super().training_step(model, work, None)
            self.accelerator.gradient_state._set_sync_gradients(True)
            loss += super().training_step(model, passes[-1], None)
            loss.item()  # waits for the GPU, so that the clock is right
        self.metrics.add("tokens_per_second", tokens, (time.perf_counter() - started) / ranks.count())
        return loss

    def compute_loss(self, model: Any, inputs: Pass, *_: Any, **__: Any) -> torch.Tensor:
        if not inputs.weight:
            return 0 * model(tree=inputs.tree).logprobs.sum()
        # Gradients are averaged over the ranks, and we want their sum.
        return self.pass_loss(model, inputs) * inputs.weight * ranks.count()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        logs.update(self.metrics.take_means())
        Trainer.log(self, logs, start_time)

    def save_training_state(self, folder: Path) -> None:
        """This rank's random state, optimiser and scheduler."""
        self._save_rng_state(str(folder))
        self._save_optimizer_and_scheduler(str(folder))

    def _idle_pass(self) -> Pass:
        token = (self.policy.renderer.end_of_turn,)
        return Pass(PackedTree(self.policy.backbone, [[Segment(token), Segment(token, trained=True)]]), weight=0)

    def _prepare_inputs(self, inputs: Pass) -> Pass:
        return inputs

    def _maybe_log_save_evaluate(self, *arguments: Any, **options: Any) -> None:
        self._is_save_due |= self.control.should_save
        # Resumed from its last step, the trainer would take one more.
        can_resume = self.state.global_step % self.steps_per_cycle == 0 and not self.control.should_training_stop
        self.control.should_save = self._is_save_due and can_resume
        super()._maybe_log_save_evaluate(*arguments, **options)

    def _save_checkpoint(self, model: Any, trial: None) -> None:
        checkpoints.save(self, Path(self.args.output_dir))
        self._is_save_due = False

    def _prepare_for_training(self, *arguments: Any) -> Any:
        with without_pickles() if self.is_deepspeed_enabled else nullcontext():
            return super()._prepare_for_training(*arguments)

    def _send_telemetry(self) -> None:
        """TRL would report each run to the Hub."""


class _OneRank:
    """TRL's loss gathers statistics that must have one shape on all ranks. Given this, it leaves the others alone."""

    num_processes = 1

    def gather(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def reduce(self, tensor: torch.Tensor, reduction: str) -> torch.Tensor:
        return tensor


class TreeGRPOTrainer(TreeTrainer, GRPOTrainer):
    """TRL's loss, on a packed tree."""

    accelerator: Any

    @torch.no_grad()
    def loss_inputs(self, tree: PackedTree, advantage: torch.Tensor) -> dict[str, Any]:
        """TRL's loss sees only the action tokens as the completion, and hands `images` back to us untouched."""
        inputs = {
            "images": tree,
            "prompt_ids": tree.mask[:, :0],
            "prompt_mask": tree.mask[:, :0],
            "completion_ids": tree.by_transcript(tree.targets),
            "completion_mask": tree.mask,
            "advantages": advantage.to(self.policy.device, torch.float32),
            "num_items_in_batch": tree.mask.sum() * self.args.steps_per_generation,  # TRL divides by the latter
        }
        if self.steps_per_cycle > 1:  # the weights will change before these rollouts are used up
            inputs["old_per_token_logps"] = self.model(tree=tree, temperature=self.temperature).logprobs
        if self.beta:
            # TRL froze a copy of the SFT adapter as "ref", unless the adapter was still zero.
            with use_adapter(self.model, "ref" if "ref" in self.model.peft_config else None):
                inputs["ref_per_token_logps"] = self.model(tree=tree, temperature=self.temperature).logprobs
        return inputs

    def pass_loss(self, model: Any, work: Pass) -> torch.Tensor:
        self._metrics["train"].clear()
        accelerator, self.accelerator = self.accelerator, _OneRank()
        try:
            loss = self._compute_loss(model, work.inputs)
        finally:
            self.accelerator = accelerator
        tokens = int(work.tree.mask.sum())
        for name, [value] in self._metrics["train"].items():
            if not name.endswith(("_min", "_max")):
                self.metrics.add(name, value * tokens, tokens)
        return loss

    def _get_per_token_logps_and_entropies(
        self, model: Any, *_: Any, images: PackedTree, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        logprobs, entropies = model(tree=images, temperature=self.temperature)
        return logprobs, entropies, None


def use_one_gpu(config: Any) -> None:
    """With more in sight, the trainer would ask for DataParallel."""
    config._n_gpu = min(config.n_gpu, 1)

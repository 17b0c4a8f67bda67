"""What both trainers change in TRL's loop: a step's questions are dealt among the ranks, and run as packed trees."""

import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader
from transformers import Trainer

from cog import ranks
from cog.policies.local.chat import Segment
from cog.policies.local.model import LocalModel
from cog.policies.local.packing import PackedTree
from cog.training import checkpoints
from cog.training.engine import engine_name, keep_whole, skip_cpu_kernels, without_pickles
from cog.training.figures import Figures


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

    def __init__(self, policy: LocalModel, args: Any, **arguments: Any) -> None:
        self.policy, self.figures = policy, Figures()
        self._is_save_due = False
        skip_cpu_kernels(args)
        super().__init__(model=policy.network, args=args, processing_class=policy.backbone.processor, **arguments)
        if engine_name(args) == "zero3":
            keep_whole(policy.backbone)
            policy.decoder.let_go_of_weights()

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
        with self.figures.timing("update"):
            for work in passes[:-1]:
                self.accelerator.gradient_state._set_sync_gradients(False)
                with nullcontext() if self.is_deepspeed_enabled else self.accelerator.no_sync(model):
                    loss += super().training_step(model, work, None)
            self.accelerator.gradient_state._set_sync_gradients(True)
            loss += super().training_step(model, passes[-1], None)
            loss.item()  # waits for the GPU, so that the clock is right
        self.figures.add("tokens_per_second", tokens, (time.perf_counter() - started) / ranks.count())
        return loss

    def compute_loss(self, model: Any, inputs: Pass, *_: Any, **__: Any) -> torch.Tensor:
        if not inputs.weight:
            return 0 * model(tree=inputs.tree).logprobs.sum()
        # Gradients are averaged over the ranks, and we want their sum.
        return self.pass_loss(model, inputs) * inputs.weight * ranks.count()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        logs.update(self.figures.take_means())
        Trainer.log(self, logs, start_time)

    def _idle_pass(self) -> Pass:
        token = (self.policy.chat.end_of_turn,)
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

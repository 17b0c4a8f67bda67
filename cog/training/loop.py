"""What both trainers need around TRL's loop: progress, a log file, resume, and the final adapter."""

import logging
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import PrinterCallback, ProgressCallback, TrainerCallback

from cog.errors import UserError
from cog.files import atomically, read_json, write_json_lines
from cog.policies.checkpoint import Training, write_training

log = logging.getLogger(__name__)

_SHOWN = ("loss", "path_probability", "reward", "kl")


def train(trainer: Any, training: Training, adapter: Path) -> None:
    """Train from the last whole checkpoint, if there is one, and save the result in `adapter`."""
    # The stock callbacks print to stdout, which is kept for results.
    trainer.remove_callback(PrinterCallback)
    trainer.remove_callback(ProgressCallback)
    trainer.add_callback(_Progress(training.stage))
    checkpoint = last_checkpoint(Path(trainer.args.output_dir))
    if checkpoint:
        log.info("resuming from %s", checkpoint)
    trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    with atomically(adapter) as scratch:
        trainer.model.save_pretrained(scratch, selected_adapters=["default"], save_embedding_layers=False)
        write_training(scratch, training)


def last_checkpoint(folder: Path) -> Path | None:
    """The trainer writes its state last, so a checkpoint without a readable one was cut short."""
    for checkpoint in sorted(folder.glob("checkpoint-*[0-9]"), key=lambda path: -int(path.name.rpartition("-")[2])):
        try:
            read_json(checkpoint / "trainer_state.json")
        except UserError:
            log.warning("%s is incomplete and will be redone", checkpoint)
        else:
            return checkpoint
    return None


class _Progress(TrainerCallback):
    def __init__(self, stage: str) -> None:
        self.stage = stage

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar = tqdm(desc=self.stage, total=state.max_steps, initial=state.global_step, unit="step")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if shown := {key: logs[key] for key in _SHOWN if key in logs}:
            self.bar.set_postfix(shown)
        write_json_lines(Path(args.output_dir) / "log.jsonl", state.log_history)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()

"""What both trainers need around TRL's loop: progress, a log file, resume, and the final adapter."""

import logging
import shutil
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import PrinterCallback, ProgressCallback, TrainerCallback

from cog.errors import UserError
from cog.files import atomically, read_json, write_json_lines
from cog.policies.checkpoint import Training, write_training

log = logging.getLogger(__name__)

_SHOWN = ("loss", "path_probability", "reward", "kl")


def train(trainer: Any, training: Training, adapter: Path) -> int:
    """Train from the last whole checkpoint, if there is one. Save the result in `adapter`, and return its step."""
    # The stock callbacks print to stdout, which is kept for results.
    trainer.remove_callback(PrinterCallback)
    trainer.remove_callback(ProgressCallback)
    trainer.add_callback(_Progress(training.stage))
    checkpoint, state = _last_checkpoint(Path(trainer.args.output_dir))
    if checkpoint:
        log.info("resuming from %s", checkpoint)
    if checkpoint and state["global_step"] >= state["max_steps"]:
        # Resumed from its very last step, the trainer would take one more.
        trainer._load_from_checkpoint(checkpoint)
        step = state["global_step"]
    else:
        step = trainer.train(resume_from_checkpoint=checkpoint).global_step
    with atomically(adapter) as scratch:
        trainer.model.save_pretrained(scratch, selected_adapters=["default"], save_embedding_layers=False)
        write_training(scratch, training)
        shutil.rmtree(adapter, ignore_errors=True)  # left by a run that died just after this point
    return step


def _last_checkpoint(folder: Path) -> tuple[str | None, dict[str, Any]]:
    """The trainer writes its state last, so a checkpoint without a readable one was cut short."""
    for checkpoint in sorted(folder.glob("checkpoint-*[0-9]"), key=lambda path: -int(path.name.rpartition("-")[2])):
        try:
            return str(checkpoint), read_json(checkpoint / "trainer_state.json")
        except UserError:
            log.warning("%s is incomplete and will be redone", checkpoint)
    return None, {}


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

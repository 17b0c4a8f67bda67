"""Checkpoints that exist whole or not at all, whenever a rank dies or the disk fills."""

import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from cog import ranks
from cog.errors import UserError
from cog.files import publish, read_record, write_record
from cog.training.engine import engine_name, trained_weights

_UNFINISHED = ".checkpoint.part"
_PROGRESS = "progress.json"


def save(trainer: Any, folder: Path) -> None:
    scratch, state = folder / _UNFINISHED, trainer.state
    progress = {"layout": _layout(trainer.args), "figures": trainer.figures.sums()}
    ranks.on_main(lambda: shutil.rmtree(scratch, ignore_errors=True))
    try:
        save_adapter(trainer, scratch)
        trainer._save_rng_state(str(scratch))
        trainer._save_optimizer_and_scheduler(str(scratch))
        if ranks.is_main():
            state.save_to_json(scratch / "trainer_state.json")
            write_record(scratch / _PROGRESS, progress)
    except (OSError, RuntimeError, SafetensorError) as error:  # the last two are how a full disk shows in libraries
        free = shutil.disk_usage(folder).free / 1e9
        shutil.rmtree(scratch, ignore_errors=True)
        raise UserError(
            f"cannot save step {state.global_step} in {folder}, where {free:.1f} GB are free ({error!s:.200}); "
            "earlier checkpoints are whole, and the same command resumes"
        ) from error
    ranks.gather(None)  # every rank has written its part
    ranks.on_main(lambda: _publish(scratch, folder / f"checkpoint-{state.global_step}", trainer.args.save_total_limit))


def save_adapter(trainer: Any, folder: Path) -> None:
    """Every rank calls this, since each may hold a part of the weights. The main one writes."""
    weights = trained_weights(trainer)
    if ranks.is_main():
        options = {"selected_adapters": ["default"], "save_embedding_layers": False}
        trainer.model.save_pretrained(folder, state_dict=weights, **options)


def resume_point(trainer: Any, folder: Path) -> Path | None:
    """The last checkpoint, if there is one. The figures that it had not yet logged go back to the trainer."""

    def find() -> Path | None:
        if not (checkpoints := _checkpoints(folder)):
            return None
        progress = read_record(checkpoints[-1] / _PROGRESS)
        if progress["layout"] != _layout(trainer.args):
            raise UserError(
                f"{checkpoints[-1]} was made with {progress['layout']}, and this launch has {_layout(trainer.args)}: "
                f"launch it as before, or delete {folder} to begin again"
            )
        trainer.figures.add_sums(progress["figures"])
        return checkpoints[-1]

    return ranks.on_main(find)


def _layout(config: Any) -> str:
    """What may not change on resume. ZeRO cuts the optimiser's state by rank; DDP can go on with any number."""
    engine = f"{engine_name(config)} on {ranks.count()} ranks" if config.deepspeed_plugin else "no ZeRO"
    return f"{config.questions_per_batch} questions a step and {engine}"


def _checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoint-*[0-9]"), key=lambda path: int(path.name.rpartition("-")[2]))


def _publish(scratch: Path, checkpoint: Path, keep: int | None) -> None:
    publish(scratch, checkpoint)
    for old in _checkpoints(checkpoint.parent)[: -keep if keep else 0]:
        shutil.rmtree(old.replace(scratch))  # renamed first, so that no half of it keeps the name

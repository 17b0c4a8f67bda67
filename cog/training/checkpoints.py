"""Checkpoints are written whole or not at all, and checked before they are used."""

import json
import logging
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from cog.config.model_folder import ADAPTER_WEIGHTS
from cog.errors import UserError
from cog.system import ranks
from cog.system.files import digest_files, publish, write_record
from cog.training.distributed import engine_name, trained_weights

log = logging.getLogger(__name__)

_UNFINISHED = ".checkpoint.part"
_PROGRESS = "progress.json"
_STATE = "trainer_state.json"


@contextmanager
def saving(what: str, folder: Path, advice: str) -> Iterator[None]:
    """Turn a failed write into one line. Each library shows a full disk in its own way."""
    try:
        yield
    except Exception as error:
        is_from_tokenizers = type(error) is Exception
        if not is_from_tokenizers and not isinstance(error, OSError | RuntimeError | SafetensorError):
            raise
        free = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.absolute().parents)))).free / 1e9
        raise UserError(
            f"cannot save {what} in {folder}, where {free:.1f} GB are free ({error!s:.200}); {advice}"
        ) from error


def save(trainer: Any, folder: Path) -> None:
    scratch, state = folder / _UNFINISHED, trainer.state
    progress = {"layout": _layout(trainer.args), "figures": trainer.metrics.sums()}

    @contextmanager
    def writing() -> Iterator[None]:
        try:
            with saving(
                f"step {state.global_step}", folder, "earlier checkpoints are whole, and the same command resumes"
            ):
                yield
        except UserError:
            shutil.rmtree(scratch, ignore_errors=True)
            raise

    def finish() -> None:
        with writing():
            state.save_to_json(scratch / _STATE)
            files = {path.relative_to(scratch).as_posix(): digest_files([path]) for path in _files(scratch)}
            write_record(scratch / _PROGRESS, progress | {"files": files})
            publish(scratch, folder / f"checkpoint-{state.global_step}")
        keep = trainer.args.save_total_limit
        for old in _checkpoints(folder)[: -keep if keep else 0]:
            _remove(old)

    ranks.on_main(lambda: shutil.rmtree(scratch, ignore_errors=True))
    with writing():
        save_adapter(trainer, scratch)
        trainer.save_training_state(scratch)
    ranks.gather(None)  # every rank has written its part
    ranks.on_main(finish)


def save_adapter(trainer: Any, folder: Path) -> None:
    """Every rank calls this, since each may hold a part of the weights. The main one writes."""
    weights = trained_weights(trainer)
    if ranks.is_main():
        options = {"selected_adapters": ["default"], "save_embedding_layers": False}
        trainer.model.save_pretrained(folder, state_dict=weights, **options)


def resume_point(trainer: Any, folder: Path) -> Path | None:
    """The last whole checkpoint, if there is one. The figures that it had not yet logged go back to the trainer."""

    def find() -> Path | None:
        shutil.rmtree(folder / _UNFINISHED, ignore_errors=True)
        checkpoints = _checkpoints(folder)
        while checkpoints:
            last = checkpoints.pop()
            if not (damaged := _damaged_file(last, trainer.args)):
                trainer.metrics.add_sums(json.loads((last / _PROGRESS).read_bytes())["figures"])
                return last
            outcome = f"going back to {checkpoints[-1].name}" if checkpoints else "training starts over"
            log.warning("%s is missing or damaged: %s", last / damaged, outcome)
            _remove(last)
        return None

    return ranks.on_main(find)


def _damaged_file(checkpoint: Path, config: Any) -> str | None:
    if not _is_readable(checkpoint / _PROGRESS):
        return _PROGRESS
    progress = json.loads((checkpoint / _PROGRESS).read_bytes())
    if not isinstance(progress, dict) or not progress.keys() >= {"layout", "figures"}:
        return _PROGRESS
    if progress["layout"] != _layout(config):
        raise UserError(
            f"{checkpoint} was made with {progress['layout']}, and this launch has {_layout(config)}: "
            f"launch it as before, or delete {checkpoint.parent} to begin again"
        )
    if "files" not in progress:
        return _unusable_file(checkpoint, config)
    for name, expected in progress["files"].items():
        if not (checkpoint / name).is_file() or digest_files([checkpoint / name]) != expected:
            return name
    return None


def _unusable_file(checkpoint: Path, config: Any) -> str | None:
    """For a checkpoint of 0.2.0, which has no digests."""
    needed = dict.fromkeys((ADAPTER_WEIGHTS, _STATE, "scheduler.pt", "rng_state*.pth"), 1)
    if config.deepspeed_plugin:
        models = ranks.count() if engine_name(config) == "zero3" else 1
        needed |= {"latest": 1, "*/*optim_states.pt": ranks.count(), "*/*model_states.pt": models}
    else:
        needed["optimizer.pt"] = 1
    for pattern, count in needed.items():
        paths = list(checkpoint.glob(pattern))
        if len(paths) < count or not all(map(_is_readable, paths)):
            return pattern
    return None


def _is_readable(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            safe_open(path, "pt")
        elif path.suffix in (".pt", ".pth"):
            with zipfile.ZipFile(path) as archive:  # torch writes a checksum for each part, and reads none
                return archive.testzip() is None
        else:  # DeepSpeed's `latest` names a folder
            return path.read_text() in {each.name for each in path.parent.iterdir()}
    except (FileNotFoundError, ValueError, SafetensorError, zipfile.BadZipFile):
        return False
    return True


def _layout(config: Any) -> str:
    """What may not change on resume. ZeRO cuts the optimiser's state by rank; DDP can go on with any number."""
    engine = f"{engine_name(config)} on {ranks.count()} ranks" if config.deepspeed_plugin else "no ZeRO"
    return f"{config.questions_per_batch} questions a step and {engine}"


def _checkpoints(folder: Path) -> list[Path]:
    ours = (path for path in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-[0-9]+", path.name))
    return sorted(ours, key=lambda path: int(path.name.rpartition("-")[2]))


def _files(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def _remove(checkpoint: Path) -> None:
    scratch = checkpoint.with_name(_UNFINISHED)
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.rmtree(checkpoint.replace(scratch))  # renamed first, so that no half of it keeps the name

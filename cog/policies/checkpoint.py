"""A trained model's folder: its weights, and beside them the rules that it was trained under."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, NonNegativeFloat

from cog.errors import located, validated
from cog.files import digest, digest_files, read_json, read_record, write_record
from cog.settings import Rules

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
GLIMPSE_SETTINGS = "glimpse.json"
_SHAPE_A_MODEL = ("config.json", "tokenizer.json", "preprocessor_config.json", "processor_config.json")


class Training(NamedTuple):
    stage: str
    rules: Rules
    glimpses: float | None = None
    """The mean over the episodes that SFT taught, where that was recorded."""


class _StoredTraining(BaseModel):
    stage: str
    rules: Rules
    glimpses: NonNegativeFloat | None = None


def is_adapter(source: str | Path) -> bool:
    return (Path(source) / ADAPTER_CONFIG).is_file()


def read_training(source: str | Path) -> Training | None:
    """How a model was trained to glimpse; None if it never was."""
    path = Path(source) / GLIMPSE_SETTINGS
    if not path.is_file():
        return None
    record = read_record(path)
    with located(path):
        return Training(**dict(validated(_StoredTraining, record)))


def write_training(folder: Path, training: Training) -> None:
    write_record(folder / GLIMPSE_SETTINGS, training._asdict() | {"rules": training.rules.model_dump()})


def identify(source: str) -> str:
    """A folder by its weights, since it can be moved or come to hold others. A Hub model by its name."""
    folder = Path(source)
    if not (weights := sorted(folder.glob("*.safetensors"))):
        return source
    if is_adapter(folder):
        config = read_json(folder / ADAPTER_CONFIG)
        base = identify(str(config.pop("base_model_name_or_path", None)))
        return digest([digest_files(weights), config.get("lora_alpha"), base])
    files = [*weights, *filter(Path.exists, (folder / name for name in _SHAPE_A_MODEL))]
    return _digest_unchanged(*((path, path.stat().st_ctime_ns) for path in files))


@cache
def _digest_unchanged(*files: tuple[Path, int]) -> str:
    return digest_files(path for path, _ in files)

"""A trained model's folder: its weights, and beside them the rules that it was trained under."""

from pathlib import Path
from typing import NamedTuple

from cog.errors import validated
from cog.files import digest_files, read_record, write_record
from cog.settings import Rules

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
GLIMPSE_SETTINGS = "glimpse.json"


class Training(NamedTuple):
    stage: str
    rules: Rules


def is_adapter(source: str | Path) -> bool:
    return (Path(source) / ADAPTER_CONFIG).is_file()


def read_training(source: str | Path) -> Training | None:
    """How a model was trained to glimpse; None if it never was."""
    path = Path(source) / GLIMPSE_SETTINGS
    if not path.is_file():
        return None
    record = read_record(path)
    return Training(record["stage"], validated(Rules, record["rules"]))


def write_training(folder: Path, training: Training) -> None:
    write_record(folder / GLIMPSE_SETTINGS, {"stage": training.stage, "rules": training.rules.model_dump()})


def identify(source: str) -> str:
    """A folder by its weights, since it can be moved or come to hold others. A Hub model by its name."""
    weights = sorted(Path(source).glob("*.safetensors"))
    return digest_files(weights) if weights else source

"""What loading any model involves: its device, its type, and a plain message if it fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import PartialState
from safetensors import SafetensorError
from transformers import AutoConfig

from cog.config.model_folder import is_adapter, read_training
from cog.errors import UserError

NO_FOREIGN_CODE: dict[str, Any] = {"trust_remote_code": False, "attn_implementation": "sdpa"}
"""For loading a model. Its config can name code of its own, and also an attention kernel to fetch from the Hub."""


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"cannot load the model {name}: {str(error).splitlines()[0]}") from error


def choose_device() -> torch.device:
    return PartialState().device if torch.cuda.is_available() else torch.device("cpu")


def choose_dtype(name: str, source: str | None = None) -> torch.dtype:
    launcher = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    if launcher not in ("no", "bf16"):
        raise UserError(f"the launcher's mixed_precision is {launcher}, which is not tested: use bf16 or no")
    if launcher == "bf16":
        if name == "float32":
            raise UserError("dtype is float32, and the launcher's mixed_precision is bf16: change one of them")
        return torch.bfloat16
    if name != "auto":
        return getattr(torch, name)
    if source and read_training(source) and not is_adapter(source):
        with loading(source):  # rounding merged weights would lose the small updates
            return AutoConfig.from_pretrained(source, trust_remote_code=False).dtype
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32

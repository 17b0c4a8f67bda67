"""The processes that a launcher started, and how they share work. With one process, nothing here imports torch.

Gradients are accelerate's and DeepSpeed's job. This is for all else: lists of work, results and mistakes.
"""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from cog.errors import UserError

T = TypeVar("T")

PATIENCE = timedelta(days=30)
"""Ranks wait while the main one searches, which takes far longer than NCCL would wait. A death ends the wait."""


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def index() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def is_main() -> bool:
    return index() == 0


def check_launcher(use_cpu: bool = False) -> None:
    """Stop if `accelerate launch` asked for GPUs and there are none. Its ranks would go on, on the CPU."""
    # Only accelerate sets the first, and only a launch for several devices the second.
    wants_gpus = {"ACCELERATE_MIXED_PRECISION", "LOCAL_RANK"} <= os.environ.keys()
    use_cpu |= os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("true", "1")
    if not wants_gpus or use_cpu or os.environ.get("DS_ACCELERATOR") == "cpu":
        return
    import torch

    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # torch names an old or absent driver, or its own build
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        cause = str(error).split(". ")[0] + ("" if hidden is None else f"; CUDA_VISIBLE_DEVICES is {hidden!r}")
        raise UserError(
            f"the launcher asks for GPUs, and torch {torch.__version__} finds none ({cause}): install the torch "
            "that suits the driver which nvidia-smi shows, or set ACCELERATE_USE_CPU=true to run on the CPU"
        ) from error


def share(items: Sequence[T]) -> Sequence[T]:
    """This rank's part. Neighbours stay together, since they tend to share a video. A part may be empty."""
    start, stop = (-(-len(items) * rank // count()) for rank in (index(), index() + 1))
    return items[start:stop]


def gather(value: T) -> list[T]:
    """Every rank's value, in rank order, on every rank."""
    if count() == 1:
        return [value]
    import torch.distributed

    values: list[Any] = [None] * count()
    torch.distributed.all_gather_object(values, value, _group())
    return values


def together(work: Callable[[], T]) -> list[T]:
    """Do the work on each rank and gather the results. A mistake that one rank meets is raised on all of them."""
    if count() == 1:
        return [work()]
    _group()  # joined first, or the other ranks would give up on this one while it works
    outcome: Any
    try:
        outcome = work()
    except (UserError, OSError) as error:
        outcome = UserError(str(error))
    outcomes = gather(outcome)
    if mistake := next((outcome for outcome in outcomes if isinstance(outcome, UserError)), None):
        raise mistake
    return outcomes


def on_main(work: Callable[[], T]) -> T:
    """Do the work once, and give every rank the result."""
    results: list[Any] = together(lambda: work() if is_main() else None)
    return results[0]


@cache
def _group() -> Any:
    import torch.distributed
    from accelerate import PartialState

    PartialState(cpu=not torch.cuda.is_available())
    return torch.distributed.new_group(backend="gloo", timeout=PATIENCE)

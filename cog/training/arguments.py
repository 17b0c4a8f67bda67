"""TRL's own configs, filled from a recipe."""

from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

import torch
from pydantic import PositiveInt, TypeAdapter, ValidationError
from trl import GRPOConfig, SFTConfig

from cog import ranks
from cog.errors import UserError, unknown_key
from cog.policies.hardware import choose_dtype
from cog.settings import Recipe
from cog.training.engine import check_engine, is_launched_with
from cog.training.fields import EFFECTIVE, FOR_TRACKIO, UNTRUE_DEFAULTS, reason_against


@dataclass
class _Batching:
    """Our two fields beside TRL's."""

    questions_per_batch: PositiveInt = 8
    """Over all ranks, which need not divide it."""
    tokens_per_pass: PositiveInt = 16_384
    """A rank's part of a step is split into passes of this size. It bounds memory, and leaves the update alone."""


@dataclass
class GlimpseSFTConfig(_Batching, SFTConfig):
    pass


@dataclass
class GlimpseGRPOConfig(_Batching, GRPOConfig):
    pass


CONFIGS: dict[str, Any] = {"sft": GlimpseSFTConfig, "grpo": GlimpseGRPOConfig}

_SHARED_DEFAULTS = {"learning_rate": 1e-6, "save_steps": 100, "save_total_limit": 2}
DEFAULTS: dict[str, dict[str, Any]] = {
    "sft": {**_SHARED_DEFAULTS, "num_train_epochs": 30},
    # TRL's own defaults are DAPO's: no KL term, and a token-level mean.
    "grpo": {**_SHARED_DEFAULTS, "max_steps": 500, "beta": 0.04, "loss_type": "grpo", "use_bias_correction_kl": False},
}

_LENGTHS = {"max_steps": int, "num_train_epochs": float}
"""Two ways to say how long to train. null takes back one that an extended recipe set."""


def field_names(stage: str) -> list[str]:
    """Those that a bare `trainer.` key sets for this stage: TRL's, without any that act only in the other."""
    others = set.union(*EFFECTIVE.values()) - EFFECTIVE[stage]
    return [name for name in _declared(stage) if name not in others]


def checked_fields(stage: str, given: dict[str, Any]) -> dict[str, Any]:
    """The fields of a recipe that act, each converted to the type that TRL declares."""
    if unknown := [name for name in given if name not in _declared(stage)]:
        raise unknown_key(f"{stage}.trainer.{unknown[0]}", (f"{stage}.trainer.{name}" for name in _declared(stage)))
    for name, reason in ignored_fields(stage, given).items():
        raise UserError(f"{stage}.trainer.{name} does not apply here: {reason}")
    checked = {}
    for name in filter(_effective(stage, given).__contains__, given):
        try:
            kind: Any = _LENGTHS[name] | None if name in _LENGTHS else _declared(stage)[name].type
            checked[name] = TypeAdapter(kind).validate_python(given[name])
        except ValidationError as error:
            raise UserError(f"{stage}.trainer.{name}: {error.errors()[0]['msg']}, not {given[name]!r}") from error
    return checked


def ignored_fields(stage: str, given: dict[str, Any]) -> dict[str, str]:
    """The given fields that ask for something and would have no effect, each with the reason."""
    ignored = {
        name: reason_against(name)
        for name, value in given.items()
        if name not in _effective(stage, given) and (name in UNTRUE_DEFAULTS or value != _default(stage, name))
    }
    steps, epochs = given.get("max_steps"), given.get("num_train_epochs")
    if isinstance(steps, int) and steps > 0 and epochs not in (None, _default(stage, "num_train_epochs")):
        ignored["num_train_epochs"] = f"max_steps is {steps}, and decides; set one of the two to null"
    return ignored


def _declared(stage: str) -> dict[str, Any]:
    return {field.name: field for field in fields(CONFIGS[stage]) if field.init}


def _effective(stage: str, given: dict[str, Any]) -> set[str]:
    return EFFECTIVE[stage] | FOR_TRACKIO if "trackio" in str(given.get("report_to")) else EFFECTIVE[stage]


def _default(stage: str, name: str) -> Any:
    field = _declared(stage)[name]
    return DEFAULTS[stage].get(name, field.default if field.default_factory is MISSING else field.default_factory())


def trainer_config(stage: str, recipe: Recipe, folder: Path) -> Any:
    given = checked_fields(stage, getattr(recipe, stage).trainer)
    given = {name: value for name, value in given.items() if value is not None or name not in _LENGTHS}
    if "num_train_epochs" in given:
        given.setdefault("max_steps", -1)
    ranks.check_launcher(use_cpu=given.get("use_cpu", False))
    chosen = {
        "use_cpu": not torch.cuda.is_available(),
        "ddp_find_unused_parameters": False,
        **DEFAULTS[stage],
        **given,
    }
    _fold_batch(stage, chosen)
    # wandb gets our own dashboard, in place of the stock callback.
    chosen["report_to"] = [name for name in _reporters(chosen) if name not in ("wandb", "none")]
    # The model does its own autocast. Only DeepSpeed must be told the dtype, since it casts the model.
    bf16 = choose_dtype(recipe.dtype, recipe.model) == torch.bfloat16 and is_launched_with("DEEPSPEED")
    try:
        config = CONFIGS[stage](output_dir=str(folder), seed=recipe.seed, bf16=bf16, **chosen)
    except ValueError as error:
        raise UserError(f"{stage}.trainer: {error}") from error
    config._n_gpu = min(config.n_gpu, 1)  # with more in sight, the trainer would ask for DataParallel
    check_engine(config)
    if config.save_strategy == "best":
        raise UserError(f"{stage}.trainer.save_strategy cannot be best: each stage is evaluated when it ends")
    if stage == "sft" and config.loss_type != "nll":
        raise UserError("sft.trainer.loss_type must be nll")
    if stage == "grpo" and config.scale_rewards not in ("group", "none"):
        raise UserError("grpo.trainer.scale_rewards must be group or none")
    if stage == "grpo" and config.max_steps <= 0 and config.num_train_epochs < 1:
        raise UserError("grpo.trainer.num_train_epochs must be at least 1: for fewer samples, lower grpo.hard_share")
    if stage == "grpo" and config.temperature <= 0:
        raise UserError("grpo.trainer.temperature must be above 0, or all rollouts of a group are the same")
    return config


def reports_to_wandb(given: dict[str, Any]) -> bool:
    return "wandb" in _reporters(given)


def _reporters(given: dict[str, Any]) -> list[str]:
    names = given.get("report_to") or []
    return ["wandb" if name == "all" else name for name in ([names] if isinstance(names, str) else names)]


def _fold_batch(stage: str, chosen: dict[str, Any]) -> None:
    """Make a batch all the questions of one update. Passes do what accumulation would, and share more."""
    accumulation = chosen.pop("gradient_accumulation_steps", 1)
    group = max(chosen.get("num_generations", GRPOConfig.num_generations), 1) if stage == "grpo" else 1
    if "per_device_train_batch_size" not in chosen:
        rows = chosen.get("questions_per_batch", _Batching.questions_per_batch) * group * accumulation
    elif "questions_per_batch" in chosen:
        raise UserError(f"{stage}.trainer has both questions_per_batch and per_device_train_batch_size: keep one")
    else:
        rows = chosen["per_device_train_batch_size"] * ranks.count() * accumulation
    if rows < 1 or rows % group:
        raise UserError(
            f"{stage}.trainer: batch size x ranks x accumulation is {rows}, and must be "
            + (f"a multiple of num_generations ({group})" if rows > 0 else "at least 1")
        )
    chosen |= {"questions_per_batch": rows // group, "per_device_train_batch_size": group}
    if steps := chosen.get("steps_per_generation"):
        if steps % accumulation:
            raise UserError("grpo.trainer.steps_per_generation must be a multiple of gradient_accumulation_steps")
        chosen["steps_per_generation"] = steps // accumulation

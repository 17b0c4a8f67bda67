"""TRL's own configs, filled from a recipe."""

from dataclasses import dataclass, fields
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

_REPLACED = {
    "set the recipe's own output_dir, seed or dtype": ("output_dir", "seed", "bf16", "fp16", "model_init_kwargs"),
    "lengths are set by max_turn_tokens and max_tokens": ("max_length", "max_completion_length"),
    "rollouts sample the very distribution that is trained": (
        *("top_p", "top_k", "min_p", "repetition_penalty", "generation_kwargs", "cache_implementation"),
        *("use_vllm", "use_transformers_continuous_batching"),
    ),
    "episodes are packed and scored as trees": (
        *("packing", "padding_free", "assistant_only_loss", "completion_only_loss", "dataset_kwargs"),
        *("chat_template_path", "chat_template_kwargs", "eos_token", "remove_unused_columns"),
        *("label_smoothing_factor", "neftune_noise_alpha", "cast_lm_head_to_fp32", "mask_truncated_completions"),
    ),
    "the reward is answer + alpha * evidence": ("reward_weights", "multi_objective_aggregation"),
    "each stage is evaluated when it ends": ("eval_strategy", "load_best_model_at_end"),
    "rollouts are always kept, in the stage's folder": ("log_completions",),
    "a recipe is saved with its run, so put the token in HF_TOKEN": ("hub_token",),
    "a run resumes by itself": ("resume_from_checkpoint", "save_only_model", "ignore_data_skip"),
    "`glimpse export` writes the folder to upload": ("push_to_hub",),
    "the launcher's config chooses the engine": ("deepspeed", "fsdp", "fsdp_config", "parallelism_config"),
    "tokens_per_pass bounds memory": ("auto_find_batch_size",),
    "set steps_per_generation": ("generation_batch_size",),
    "the update would depend on how a step is split into passes": (
        *("top_entropy_quantile", "entropy_coef", "use_adaptive_entropy"),
    ),
}
"""Fields that are refused, by the reason why. Most would otherwise be silently ignored."""


def field_names(stage: str) -> list[str]:
    return [field.name for field in fields(CONFIGS[stage]) if field.init]


def checked_fields(stage: str, given: dict[str, Any]) -> dict[str, Any]:
    """A recipe's fields, each converted to the type that TRL declares."""
    declared: dict[str, Any] = {field.name: field.type for field in fields(CONFIGS[stage])}
    checked = {}
    for name, value in given.items():
        key = f"{stage}.trainer.{name}"
        if name not in field_names(stage):
            raise unknown_key(key, (f"{stage}.trainer.{known}" for known in field_names(stage)))
        for reason, names in _REPLACED.items():
            if name in names:
                raise UserError(f"{key} does not apply here: {reason}")
        try:
            # null takes back a max_steps that an extended recipe set.
            kind = int | None if name == "max_steps" else declared[name]
            checked[name] = TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise UserError(f"{key}: {error.errors()[0]['msg']}, not {value!r}") from error
    return checked


def trainer_config(stage: str, recipe: Recipe, folder: Path) -> Any:
    given = checked_fields(stage, getattr(recipe, stage).trainer)
    if given.get("max_steps") is None:
        given.pop("max_steps", None)
        if "num_train_epochs" in given:
            given["max_steps"] = -1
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

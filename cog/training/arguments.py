"""TRL's own configs, filled from a recipe."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from trl import GRPOConfig, SFTConfig

from cog.errors import UserError, unknown_key

CONFIGS = {"sft": SFTConfig, "grpo": GRPOConfig}

_SHARED_DEFAULTS = {"learning_rate": 1e-6, "save_steps": 100, "save_total_limit": 2}
DEFAULTS: dict[str, dict[str, Any]] = {
    "sft": {**_SHARED_DEFAULTS, "num_train_epochs": 30, "per_device_train_batch_size": 8},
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
    "each stage is evaluated when it ends": ("eval_strategy", "log_completions"),
    "a recipe is saved with its run, so put the token in HF_TOKEN": ("hub_token",),
    "a run resumes by itself": ("resume_from_checkpoint",),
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
            checked[name] = TypeAdapter(declared[name]).validate_python(value)
        except ValidationError as error:
            raise UserError(f"{key}: {error.errors()[0]['msg']}, not {value!r}") from error
    return checked


def trainer_config(stage: str, given: dict[str, Any], folder: Path, seed: int) -> Any:
    on_cpu = not torch.cuda.is_available()
    chosen = {"use_cpu": on_cpu, "dataloader_pin_memory": False, **DEFAULTS[stage], **checked_fields(stage, given)}
    if stage == "grpo":
        chosen.setdefault("per_device_train_batch_size", chosen.get("num_generations", GRPOConfig.num_generations))
    try:
        # bf16 is off because the model does its own autocast, by its dtype.
        config = CONFIGS[stage](output_dir=str(folder), seed=seed, bf16=False, remove_unused_columns=False, **chosen)
    except ValueError as error:
        raise UserError(f"{stage}.trainer: {error}") from error
    config._n_gpu = min(config.n_gpu, 1)  # with more in sight, the trainer would ask for DataParallel
    if stage == "sft" and config.loss_type != "nll":
        raise UserError("sft.trainer.loss_type must be nll")
    if stage == "grpo" and config.scale_rewards not in ("group", "none"):
        raise UserError("grpo.trainer.scale_rewards must be group or none")
    if stage == "grpo" and config.temperature <= 0:
        raise UserError("grpo.trainer.temperature must be above 0, or all rollouts of a group are the same")
    if stage == "grpo" and config.per_device_train_batch_size % config.num_generations:
        raise UserError(
            f"grpo.trainer.per_device_train_batch_size ({config.per_device_train_batch_size}) must be a multiple of "
            f"num_generations ({config.num_generations}), so that a group shares one pass over its prompt"
        )
    return config

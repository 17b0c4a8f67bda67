"""Which of TRL's trainer fields act here. Any other would be silently ignored, so it is refused."""

from fnmatch import fnmatch

_SHARED = {
    *("questions_per_batch", "tokens_per_pass", "per_device_train_batch_size", "gradient_accumulation_steps"),
    *("max_steps", "num_train_epochs", "learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps"),
    *("optim", "optim_args", "optim_target_modules", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon"),
    *("max_grad_norm", "loss_type", "tf32", "full_determinism", "use_cpu", "torch_empty_cache_steps"),
    *("activation_checkpointing", "activation_checkpointing_kwargs"),
    *("gradient_checkpointing", "gradient_checkpointing_kwargs"),
    *("torch_compile", "torch_compile_backend", "torch_compile_mode"),
    *("ddp_find_unused_parameters", "ddp_bucket_cap_mb", "ddp_broadcast_buffers", "ddp_static_graph"),
    *("logging_strategy", "logging_steps", "logging_first_step", "logging_nan_inf_filter", "disable_tqdm"),
    *("log_level", "log_level_replica", "log_on_each_node", "skip_memory_metrics", "debug", "report_to", "run_name"),
    *("save_strategy", "save_steps", "save_total_limit"),
}
EFFECTIVE = {
    "sft": {*_SHARED, "activation_offloading"},
    "grpo": {
        *_SHARED,
        *("num_generations", "steps_per_generation", "num_iterations", "temperature", "shuffle_dataset"),
        *("beta", "use_bias_correction_kl", "epsilon", "epsilon_high", "delta", "scale_rewards"),
        *("importance_sampling_level", "off_policy_mask_threshold", "sapo_temperature_neg", "sapo_temperature_pos"),
        *("vespo_k_pos", "vespo_lambda_pos", "vespo_k_neg", "vespo_lambda_neg"),
    },
}
FOR_TRACKIO = {"project", "trackio_space_id", "trackio_bucket_id", "trackio_static_space_id"}
UNTRUE_DEFAULTS = {"seed", "max_length", "max_completion_length", "shuffle_dataset"}
"""For these, even TRL's default is not what happens here."""

_REASONS = {
    "set the recipe's own output_dir, seed or dtype": (
        *("output_dir", "seed", "data_seed", "bf16", "fp16", "model_init_kwargs"),
    ),
    "a model's own code is never run": ("trust_remote_code",),
    "lengths are set by max_turn_tokens and max_tokens": ("max_length", "max_completion_length", "truncation_mode"),
    "the turns of an episode are set by max_glimpses": ("max_tool_calling_iterations",),
    "rollouts sample the very distribution that is trained": (
        *("top_p", "top_k", "min_p", "repetition_penalty", "generation_kwargs", "cache_implementation"),
        *("*vllm*", "*transformers_continuous_batching*", "use_transformers_paged", "ds3_gather_for_generation"),
    ),
    "each stage is evaluated when it ends": (
        *("*eval*", "*_best_model*", "greater_is_better", "prediction_loss_only", "include_for_metrics"),
    ),
    "episodes are packed and scored as trees": (
        *("packing*", "padding_free", "pad_*", "*_only_loss", "dataset_*", "chat_template_*", "eos_token"),
        *("remove_unused_columns", "label_*", "neftune_noise_alpha", "cast_lm_head_to_fp32", "use_cache"),
        *("mask_truncated_completions", "average_tokens_across_devices", "*liger_kernel*"),
    ),
    "questions are shuffled by the recipe's seed, and dealt to the ranks without a data loader": (
        *("dataloader_*", "accelerator_config", "train_sampling_strategy", "length_column_name", "shuffle_dataset"),
    ),
    "the model has no dropout and no router": ("disable_dropout", "router_aux_loss_coef"),
    "the reference is always the SFT model": ("*ref_model*",),
    "the reward is answer + alpha * evidence": ("reward_weights", "multi_objective_aggregation"),
    "rollouts are always kept, in the stage's folder, and wandb_pictures sends some to wandb": (
        *("log_completions*", "log_multimodal", "log_unique_prompts", "num_completions_to_print"),
    ),
    "the log has tokens_per_second": ("include_num_input_tokens_seen",),
    "it is for report_to trackio; WANDB_PROJECT names wandb's project": tuple(FOR_TRACKIO),
    "a recipe is saved with its run, so put the token in HF_TOKEN": ("hub_token",),
    "`glimpse export` writes the folder to upload": ("push_to_hub", "hub_*"),
    "a run saves every save_steps, in the folder that all nodes share, and resumes by itself": (
        *("resume_from_checkpoint", "save_only_model", "save_on_each_node", "ignore_data_skip"),
        *("enable_jit_checkpoint", "restore_callback_states_from_checkpoint"),
    ),
    "the command says what is done": ("do_train", "do_predict"),
    "the launcher's config chooses the engine": ("deepspeed", "fsdp*", "parallelism_config", "local_rank"),
    "the ranks join before a trainer is made": ("ddp_backend", "ddp_timeout"),
    "tokens_per_pass bounds memory": ("auto_find_batch_size",),
    "set steps_per_generation": ("generation_batch_size",),
    "the update would depend on how a step is split into passes": ("*entropy*",),
}
UNKNOWN = "it is new in TRL, and not known to have an effect"


def reason_against(name: str) -> str:
    return next((why for why, names in _REASONS.items() if any(fnmatch(name, each) for each in names)), UNKNOWN)

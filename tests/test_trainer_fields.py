"""A trainer field either acts or is refused."""

from dataclasses import dataclass, fields

import pytest

from cog.config.recipes import load_recipe
from cog.config.settings import Recipe
from cog.config.trainer_fields import EFFECTIVE, UNKNOWN, reason_against
from cog.config.trainers import CONFIGS, checked_fields, ignored_fields
from cog.errors import UserError
from cog.training.arguments import trainer_config


def config(stage, folder, **given):
    return trainer_config(stage, Recipe(**{stage: {"trainer": given}}), folder)


@pytest.mark.parametrize("stage", CONFIGS)
def test_every_field_of_trl_acts_or_has_its_reason(stage):
    declared = {field.name for field in fields(CONFIGS[stage]) if field.init}
    assert EFFECTIVE[stage] <= declared
    assert [name for name in declared - EFFECTIVE[stage] if reason_against(name) == UNKNOWN] == []


@pytest.mark.parametrize(
    ("stage", "name", "value", "reason"),
    [
        ("sft", "data_seed", 7, "the recipe's own output_dir, seed"),
        ("sft", "seed", 42, "the recipe's own output_dir, seed"),
        ("sft", "shuffle_dataset", False, "shuffled by the recipe's seed"),
        ("sft", "dataloader_num_workers", 4, "without a data loader"),
        ("sft", "eval_steps", 5, "evaluated when it ends"),
        ("sft", "project", "mine", "WANDB_PROJECT"),
        ("grpo", "sync_ref_model", True, "always the SFT model"),
        ("grpo", "vllm_mode", "server", "the very distribution"),
        ("grpo", "trust_remote_code", True, "never run"),
    ],
)
def test_a_field_without_effect_is_refused_with_the_reason(refusal, stage, name, value, reason):
    line = refusal("run", f"--{stage}.trainer.{name}", value, "--print_config")
    assert f"{stage}.trainer.{name} does not apply here" in line and reason in line


def test_a_field_that_is_new_in_trl_is_refused(monkeypatch):
    @dataclass
    class Newer(CONFIGS["sft"]):
        warp: int = 1

    monkeypatch.setitem(CONFIGS, "sft", Newer)
    with pytest.raises(UserError, match="new in TRL"):
        checked_fields("sft", {"warp": 9})


def test_a_default_value_is_harmless(tmp_path):
    given = {"data_seed": None, "use_vllm": False, "top_p": 1, "bf16": None, "include_for_metrics": [], "beta": 0.1}
    assert ignored_fields("grpo", given | {"top_k": 5}).keys() == {"top_k"}
    assert config("grpo", tmp_path, **given).beta == 0.1


def test_a_bare_field_goes_only_where_it_acts():
    recipe = load_recipe(None, {"trainer.shuffle_dataset": False})
    assert (recipe.sft.trainer, recipe.grpo.trainer) == ({}, {"shuffle_dataset": False})


@pytest.mark.parametrize("stage", CONFIGS)
def test_epochs_are_never_overruled_in_silence(stage, tmp_path):
    for given in ({}, {"max_steps": None}):
        chosen = config(stage, tmp_path, num_train_epochs=2, **given)
        assert (chosen.max_steps, chosen.num_train_epochs) == (-1, 2)
    with pytest.raises(UserError, match="max_steps is 9, and decides"):
        config(stage, tmp_path, num_train_epochs=2, max_steps=9)
    assert getattr(load_recipe("qwen2.5-vl-7b", {"trainer.max_steps": 2}), stage).trainer["max_steps"] == 2

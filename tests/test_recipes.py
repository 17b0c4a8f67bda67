import subprocess
import sys

import pytest
import yaml

from cog.cli import main
from cog.config.recipes import SHIPPED, dump_recipe, load_recipe
from cog.config.settings import Recipe
from cog.errors import UserError
from cog.training.arguments import trainer_config


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_recipe_makes_trl_configs_and_survives_being_saved(path, tmp_path):
    recipe = load_recipe(path.stem, {})
    assert trainer_config("sft", recipe, tmp_path).learning_rate > 0
    grpo = trainer_config("grpo", recipe, tmp_path)
    assert grpo.beta > 0 and grpo.loss_type == "grpo"
    (tmp_path / "saved.yaml").write_text(dump_recipe(recipe))
    assert load_recipe(tmp_path / "saved.yaml", {}) == recipe


def test_overrides_win_and_reach_the_right_trainer(glimpse, tmp_path):
    def resolved(command):
        words = ["--trainer.learning_rate", "1e-5", "--num-frames=6", "--output_dir", "2027", "--print_config"]
        return glimpse(command, "--config", "demo", *words)

    rates = [
        [trainer_config(stage, Recipe(**recipe), tmp_path).learning_rate == 1e-5 for stage in ("sft", "grpo")]
        for recipe in map(resolved, ("run", "sft", "grpo"))
    ]
    assert rates == [[True, True], [True, False], [False, True]]
    assert resolved("run")["num_frames"] == 6 and resolved("run")["output_dir"].endswith("2027")
    recipe = load_recipe(None, {"trainer.beta": 0.1})
    assert (recipe.sft.trainer, recipe.grpo.trainer) == ({}, {"beta": 0.1})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("num_frame: 4", "did you mean num_frames"),
        ("teacher: {modle: x}", "did you mean teacher.model"),
        ("num_frames: many", "num_frames: Input should be a valid integer"),
        ("num_frames: 100000", "less than or equal to 512"),
        ("seed: 1\nalpha: 1\nseed: 2", "line 3: seed is set twice"),
        ("seed: [1", "r.yaml, line 1"),
        ("trainer: {lerning_rate: 1}", "did you mean sft.trainer.learning_rate"),
        ("trainer: {hub_token: secret}", "put the token in HF_TOKEN"),
        ("extends: r.yaml", "extends itself"),
        ("just text", "is not a recipe"),
        ("model: ./nowhere", "no model folder at ./nowhere"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(refusal, tmp_path, text, cause):
    (tmp_path / "r.yaml").write_text(text)
    assert cause in refusal("run", "--config", tmp_path / "r.yaml", "--print_config")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("lerning_rate: 1", "did you mean grpo.trainer.learning_rate"),
        ("beta: high", "grpo.trainer.beta"),
        ("top_k: 1", "does not apply here"),
        ("{per_device_train_batch_size: 3, gradient_accumulation_steps: 2}", "multiple of num_generations"),
        ("{per_device_train_batch_size: 8, questions_per_batch: 2}", "keep one"),
        ("tokens_per_pass: 0", "greater than 0"),
    ],
)
def test_a_trainer_field_that_cannot_work_is_refused(tmp_path, fields, cause):
    with pytest.raises(UserError, match=cause):
        trainer_config("grpo", Recipe(grpo={"trainer": yaml.safe_load(fields)}), tmp_path)


def test_a_recipe_extends_another_and_either_batch_size_replaces_the_other(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: qwen2.5-vl-3b\ntrainer: {per_device_train_batch_size: 16}")
    (tmp_path / "b.yaml").write_text("extends: a.yaml\nalpha: 0")
    recipe = load_recipe(tmp_path / "b.yaml", {"trainer.questions_per_batch": 5}, ["sft"])
    assert "3B" in recipe.model and recipe.alpha == 0 and recipe.grpo.trainer["max_steps"] == 500
    assert [trainer_config(stage, recipe, tmp_path).questions_per_batch for stage in ("sft", "grpo")] == [5, 2]


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"USE_FSDP": "true"}, "FSDP is not tested"),
        ({"MIXED_PRECISION": "fp16"}, "fp16, which is not tested"),
        ({"MIXED_PRECISION": "bf16"}, "dtype is float32"),
        ({"USE_DEEPSPEED": "true", "DEEPSPEED_ZERO_STAGE": "1"}, "ZeRO-1 is not tested"),
        ({"USE_DEEPSPEED": "true", "DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE": "cpu"}, "offload_optimizer is not tested"),
        ({"USE_DEEPSPEED": "true", "GRADIENT_ACCUMULATION_STEPS": "4"}, "leave gradient_accumulation_steps out"),
    ],
)
def test_a_launch_that_we_have_not_tested_is_refused(tmp_path, monkeypatch, environment, cause):
    for name, value in environment.items():
        monkeypatch.setenv(f"ACCELERATE_{name}", value)
    with pytest.raises(UserError, match=cause):
        trainer_config("sft", Recipe(dtype="float32"), tmp_path)


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "cog", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--teacher.base_url" in done.stdout and "pydantic" in done.stderr and "torch" not in done.stderr


def test_a_command_lists_and_takes_only_the_settings_that_it_uses(refusal, glimpse, capsys):
    with pytest.raises(SystemExit):
        main(["frames", "--help"])
    listed = capsys.readouterr().out
    assert "--num_frames" in listed and "--teacher" not in listed
    assert "frames does not use --lora.rank" in refusal("frames", "a.mp4", "--lora.rank", 4)
    assert glimpse("frames", "a.mp4", "--config", "thinkvideo", "--print_config")["segment"]["segmenter"] == "seg_zero"

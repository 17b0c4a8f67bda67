"""Whole runs through the command, with tiny models."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
import yaml
from helpers import RULES, look
from oracle import Oracle
from safetensors.torch import load_file, save_file

import cog
from cog.cli import main
from cog.episode.actions import Answer
from cog.episode.trajectory import Trajectory
from cog.files import Journal
from cog.pipeline import tuning
from cog.training.loop import _Progress
from cog.video.boxes import Box

RECIPE = {
    **RULES.model_dump(),
    "dtype": "float32",
    "world": {"train_videos": 16, "test_videos": 2},
    "search": {"top_k": 1},
    "trainer": {"save_steps": 2, "logging_steps": 1, "activation_checkpointing": False},
    "sft": {
        "trainer": {
            "max_steps": 300,
            "learning_rate": 5e-3,
            "per_device_train_batch_size": 4,
            "save_steps": 50,
            "adam_beta2": 0.95,
        }
    },
    "grpo": {"hard_share": 0.1, "trainer": {"max_steps": 4, "learning_rate": 1e-3, "temperature": 0.8}},
    "eval": {"best_of": 8, "blank_crops": True},
}


@pytest.fixture(scope="module")
def run(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "tiny.yaml").write_text(yaml.safe_dump(RECIPE))
    assert (
        main(["demo", "--config", str(folder / "tiny.yaml"), "--model", base, "--output_dir", str(folder / "run")]) == 0
    )
    return folder / "run"


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


def adapter_weights(run, stage):
    return load_file(run / stage / "adapter/adapter_model.safetensors")


def stored(folder):
    derived = ("recipe.yaml", "metrics.json")
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.name not in derived}


def test_a_run_leaves_what_the_manual_says(run):
    metrics, count = json.loads((run / "metrics.json").read_text()), len((run / "test.jsonl").read_text().splitlines())
    assert list(metrics) == ["base", "sft", "grpo"] and {stage["count"] for stage in metrics.values()} == {count}
    assert metrics["sft"]["malformed"] < count / 2 and "accuracy_blank_crops" in metrics["grpo"]
    [predictions] = run.glob("eval/sft-*/predictions.jsonl")
    assert metrics["sft"]["accuracy"] == pytest.approx(
        100 * sum(r["right"] for r in Journal(predictions).records) / count
    )
    assert {json.loads(path.read_text())["teacher"] for path in run.glob("search/trees/*")} == {"scripted"}
    assert yaml.safe_load((run / "recipe.yaml").read_text())["num_frames"] == 4
    assert not list((run / "export").glob("*.bin"))


def test_a_finished_run_is_not_done_again_even_after_a_move(copy, glimpse):
    before = stored(copy)
    assert glimpse("run", "--output_dir", copy)["by_stage"] == json.loads((copy / "metrics.json").read_text())
    assert stored(copy) == before


def test_other_settings_never_overwrite(copy, glimpse, refusal):
    before = stored(copy)
    assert "alpha was 0.5, now 0.0" in refusal("run", "--output_dir", copy, "--alpha", 0)
    assert "sft.trainer.max_steps was 300, now 9" in refusal("sft", "--output_dir", copy, "--trainer.max_steps", 9)
    glimpse("eval", "--output_dir", copy, "--eval.best_of", 1, "--eval.blank_crops", "false")
    assert stored(copy).items() > before.items()


def test_grpo_resumed_in_a_new_process_equals_the_unbroken_run(run, copy):
    for name in ("adapter", "checkpoint-4"):
        shutil.rmtree(copy / "grpo" / name)
    (copy / "grpo/result.json").unlink()
    (copy / "grpo/checkpoint-4").mkdir()  # a save that was cut short
    done = subprocess.run([sys.executable, "-m", "cog", "grpo", "--output_dir", copy], capture_output=True, text=True)
    assert done.returncode == 0 and "checkpoint-2" in done.stderr, done.stderr

    torch.testing.assert_close(adapter_weights(copy, "grpo"), adapter_weights(run, "grpo"), atol=1e-6, rtol=0)
    halfway = load_file(run / "grpo/checkpoint-2/adapter_model.safetensors")
    for earlier, later in [(adapter_weights(run, "sft"), halfway), (halfway, adapter_weights(run, "grpo"))]:
        assert max((earlier[name] - later[name]).abs().max() for name in later) > 1e-4


@pytest.mark.parametrize("stop_at", ["null", 1e-30])
def test_an_interrupted_sft_ends_as_the_unbroken_one(run, glimpse, tmp_path, monkeypatch, stop_at):
    words = ["sft", "--config", run / "recipe.yaml", "--samples", run / "train.jsonl", "--sft.stop_at", stop_at]
    words += ["--trainer.max_steps", 20, "--trainer.save_steps", 1, "--output_dir"]
    steps = glimpse(*words, tmp_path / "unbroken")["steps"]
    assert (steps == 20) == (stop_at == "null")

    def interrupt(self, args, state, control, **_):
        if state.global_step in (9, steps):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(_Progress, "on_save", interrupt)
        patch.setattr(_Progress, "on_train_end", interrupt)
        assert main([*map(str, words), str(tmp_path / "broken")]) == 130
    assert glimpse(*words, tmp_path / "broken")["steps"] == steps
    torch.testing.assert_close(
        *(adapter_weights(tmp_path / name, "sft") for name in ("broken", "unbroken")), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_a_run_that_died_after_its_last_step_takes_no_more(run, copy, glimpse, stage):
    result = json.loads((copy / stage / "result.json").read_text())
    (copy / stage / "result.json").unlink()
    assert glimpse(stage, "--output_dir", copy)["steps"] == result["steps"]
    torch.testing.assert_close(adapter_weights(copy, stage), adapter_weights(run, stage), atol=0, rtol=0)


def test_evaluation_resumes_past_a_torn_line(copy, glimpse):
    shutil.rmtree(copy / "eval")
    glimpse("eval", "--output_dir", copy, "--eval.best_of", 1)
    [path] = copy.glob("eval/sft-*/predictions.jsonl")
    whole = path.read_text()
    path.write_text(whole[: whole.index("\n") + 20])
    (path.parent / "result.json").unlink()
    glimpse("eval", "--output_dir", copy)
    assert path.read_text() == whole


def test_a_run_without_hard_samples_says_so_and_exports_sft(copy, glimpse, monkeypatch):
    shutil.rmtree(copy / "grpo")
    monkeypatch.setattr(tuning, "select_hard", lambda *_: ([], 14))
    result = glimpse("run", "--output_dir", copy)
    assert list(result["by_stage"]) == ["base", "sft"] and result["stages"]["grpo"]["hard"] == 0
    assert json.loads((copy / "export/glimpse.json").read_text())["stage"] == "sft"


def test_exports_reproduce_the_trained_model_in_stock_libraries(run, base, task, glimpse, refusal, tmp_path):
    glimpse("export", run, "--output_dir", tmp_path / "merged", "--merge")
    assert "not empty" in refusal("export", run, "--output_dir", tmp_path / "merged")
    trained = cog.load(run, dtype="float32").model
    path = trained.chat.replay(Trajectory.start(task, RULES), [look(1, Box(0, 0, 0.5, 0.5)), Answer("A")])
    expected = trained.network(tree=trained.pack([path])).logprobs[0]
    assert (Oracle(base).logprobs(trained, path) - expected).abs().max() > 1
    for stock in (Oracle(base, run / "export"), Oracle(tmp_path / "merged")):
        torch.testing.assert_close(stock.logprobs(trained, path), expected, atol=1e-4, rtol=0)
    assert cog.load(tmp_path / "merged").recipe.rules == RULES


def test_an_adapter_that_lacks_a_tensor_is_refused(copy):
    weights = adapter_weights(copy, "grpo")
    weights.popitem()
    save_file(weights, copy / "export/adapter_model.safetensors")
    with pytest.raises(cog.UserError, match="1 tensors differ"), pytest.warns(UserWarning, match="missing"):
        cog.load(copy / "export")


def test_the_command_and_python_give_the_same_answer(run, glimpse):
    sample = json.loads((run / "test.jsonl").read_text().splitlines()[0])
    video, question, choices = run / sample["video"], sample["question"], sample["choices"]
    result = glimpse("ask", video, question, "--choices", *choices, "--model", run / "export")
    assert result == cog.load(run / "export").ask(video, question, choices).to_dict()
    assert result["answer"] in choices and result["glimpses"][0]["seconds"] == result["glimpses"][0]["index"] / 2
    found = glimpse("ask", video, "the red disc", "--find", "--model", run)
    assert found["targets"] == cog.load(run).find(video, "the red disc").targets


def test_eval_of_an_export_scores_every_sample_under_its_own_rules(run, base, glimpse, tmp_path):
    glimpse("eval", "--model", base, "--samples", run / "test.jsonl", "--output_dir", tmp_path, "--num_frames", 1)
    result = glimpse("eval", "--model", run / "export", "--samples", run / "test_find.jsonl", "--output_dir", tmp_path)
    assert list(result["by_stage"]) == ["grpo"] and result["count"] == 2
    assert yaml.safe_load((tmp_path / "recipe.yaml").read_text())["num_frames"] == 4


def test_a_run_on_real_clips(real_data, tiny_models, glimpse, tmp_path):
    glimpse("prepare", "ref_davis", real_data / "ref_davis", "--output", tmp_path / "davis.jsonl")
    words = ["--samples", tmp_path / "davis.jsonl", "--model", tiny_models["qwen"], "--output_dir", tmp_path / "run"]
    result = glimpse(
        "run", *words, "--num_frames", 3, "--frame_size", 84, "--max_turn_tokens", 96, "--trainer.max_steps", 2
    )
    assert result["stages"]["search"]["solved"] == 4 and result["stages"]["grpo"]["steps"] == 2 and result["count"] == 1


def test_mistakes_are_named_before_any_model_loads(refusal, video, tmp_path):
    assert "no model" in refusal("ask", video, "What?")
    assert "absent.mp4" in refusal("ask", "absent.mp4", "What?", "--model", "some/model")
    assert "--output_dir" in refusal("demo")
    assert "--samples" in refusal("run", "--output_dir", tmp_path)
    assert "no reader for kinetics" in refusal("prepare", "kinetics", tmp_path)
    (tmp_path / "train.jsonl").write_text("mine")
    assert "holds samples files" in refusal("demo", "--output_dir", tmp_path)

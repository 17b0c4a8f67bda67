"""Training that is cut short ends with the weights of an unbroken run."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import adapter_weights, assert_same_weights

from cog.cli import main
from cog.system.journal import read_journal
from cog.training.checkpoints import resume_point
from cog.training.loop import _Progress
from cog.training.metrics import MetricMeans


def checkpoints(folder):
    return sorted(path.name for path in folder.glob("checkpoint-*"))


def test_killed_in_a_step_or_a_save_of_either_stage(short_recipe, short_run, glimpse, tmp_path):
    words = ["grpo", "--config", short_recipe, "--output_dir", tmp_path]
    # GRPO uses each batch of rollouts twice here, so it saves only after even steps.
    for stage, moment, step, kept in [
        ("sft", "step", 2, [1]),
        ("sft", "save", 3, [1, 2]),
        ("grpo", "save", 2, []),
        ("grpo", "step", 4, [2]),
    ]:
        command = [sys.executable, Path(__file__).with_name("dying.py"), stage, moment, str(step), *words]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == -signal.SIGKILL, done.stderr
        assert checkpoints(tmp_path / stage) == [f"checkpoint-{number}" for number in kept]
    glimpse(*words)
    assert_same_weights(tmp_path, short_run, 1e-6)
    for stage in ("sft", "grpo"):
        assert [entry["step"] for entry in read_journal(tmp_path / stage / "log.jsonl") if "loss" in entry] == [
            1,
            2,
            3,
            4,
        ]


@pytest.mark.parametrize("room", [0.5, 1.5], ids=["adapter", "optimiser"])
def test_a_full_disk_leaves_the_last_checkpoint_whole(short_recipe, short_run, glimpse, refusal, tmp_path, room):
    """A limit on file size fails a write halfway, as a full disk does."""
    words = ["sft", "--config", short_recipe, "--output_dir", tmp_path, "--trainer.save_total_limit", 1]
    size = int(room * (short_run / "sft/adapter/adapter_model.safetensors").stat().st_size)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                _Progress, "on_save", lambda *_, **__: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
            )
            assert "cannot save step 2" in refusal(*words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints(tmp_path / "sft") == ["checkpoint-1"] and not list(tmp_path.glob("sft/.*"))
    glimpse(*words)
    torch.testing.assert_close(adapter_weights(tmp_path, "sft"), adapter_weights(short_run, "sft"), atol=1e-6, rtol=0)


def test_sft_stops_at_the_same_step_when_resumed_between_two_log_entries(short_recipe, glimpse, tmp_path, monkeypatch):
    words = ["sft", "--config", short_recipe, "--sft.stop_at", 1e-300, "--trainer.max_steps", 9]
    words += ["--trainer.logging_steps", 3, "--output_dir"]
    assert glimpse(*words, tmp_path / "unbroken")["steps"] == 3

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(_Progress, "on_train_end", interrupt)
        assert main([*map(str, words), str(tmp_path / "broken")]) == 130
    assert glimpse(*words, tmp_path / "broken")["steps"] == 3
    broken, unbroken = (read_journal(tmp_path / name / "sft/log.jsonl")[0] for name in ("broken", "unbroken"))
    assert broken["path_probability"] == pytest.approx(unbroken["path_probability"], rel=1e-4, abs=0)


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_a_run_that_died_after_its_last_step_takes_no_more(short_run, glimpse, tmp_path, stage):
    copy = shutil.copytree(short_run, tmp_path / "copy")
    (copy / stage / "result.json").unlink()
    assert glimpse(stage, "--output_dir", copy)["steps"] == 4
    assert_same_weights(copy, short_run, 1e-6)


def damage(path, how):
    data = path.read_bytes()
    path.unlink()
    middle = len(data) // 2
    if how != "missing":
        path.write_bytes(data[:middle] + bytes(len(data) - middle if how == "zeroed" else 0))


def without_digests(checkpoint):
    """As 0.2.0 wrote it."""
    progress = json.loads((checkpoint / "progress.json").read_text())
    del progress["files"]
    (checkpoint / "progress.json").write_text(json.dumps(progress))


@pytest.mark.parametrize("has_digests", [True, False])
@pytest.mark.parametrize("how", ["missing", "truncated", "zeroed"])
def test_damage_to_any_file_of_a_checkpoint_is_noticed(short_run, tmp_path, how, has_digests):
    args = SimpleNamespace(deepspeed_plugin=None, questions_per_batch=8)
    trainer = SimpleNamespace(args=args, metrics=MetricMeans())
    names = ["optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json", "progress.json"]
    if has_digests or how != "zeroed":  # safetensors has no checksum of its own
        names.append("adapter_model.safetensors")
    for name in names:
        folder = shutil.copytree(short_run / "sft", tmp_path / name)
        for checkpoint in () if has_digests else folder.glob("checkpoint-*"):
            without_digests(checkpoint)
        assert resume_point(trainer, folder) == folder / "checkpoint-3"
        damage(folder / "checkpoint-3" / name, how)
        assert resume_point(trainer, folder) == folder / "checkpoint-2", name


@pytest.mark.parametrize(
    ("stage", "damaged", "outcome"),
    [("sft", [3], "going back to checkpoint-2"), ("sft", [2, 3], "starts over"), ("grpo", [2], "starts over")],
)
def test_a_damaged_checkpoint_does_not_change_the_weights(short_run, tmp_path, capsys, stage, damaged, outcome):
    copy = shutil.copytree(short_run, tmp_path / "copy")
    shutil.rmtree(copy / stage / "adapter")
    (copy / stage / "result.json").unlink()
    for number in damaged:
        damage(copy / stage / f"checkpoint-{number}/optimizer.pt", "missing")
    assert main([stage, "--output_dir", str(copy)]) == 0
    assert outcome in capsys.readouterr().err
    assert_same_weights(copy, short_run, 1e-6)
    assert checkpoints(copy / stage) == checkpoints(short_run / stage)

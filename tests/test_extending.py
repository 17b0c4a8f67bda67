"""The examples in docs/extending.md."""

import json
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def _beside_the_examples(monkeypatch):
    monkeypatch.chdir(EXAMPLES)


def test_a_reader_and_a_teacher_of_ones_own(video, glimpse, refusal, tmp_path):
    shutil.copy(video, tmp_path / "clip.mp4")
    (tmp_path / "notes.txt").write_text("clip.mp4 | Is it there? | yes\nclip.mp4 | Is it gone? | no\n")
    words = [
        "search",
        "--samples",
        tmp_path / "notes.txt",
        "--eval_samples",
        tmp_path / "notes.txt",
        "--output_dir",
        tmp_path / "run",
    ]
    words += ["--teacher.plugin", "my_extensions:CentreTeacher", "--reader"]
    assert "reader: cannot import my_extensions:read_note" in refusal(*words, "my_extensions:read_note")
    assert glimpse(*words, "my_extensions:read_notes")["solved_share"] == 50
    trees = [json.loads(path.read_text()) for path in tmp_path.glob("run/search/trees/*/*")]
    [[path]] = [tree["paths"] for tree in trees if tree["paths"]]
    assert path["actions"][0]["boxes"] == [[0.25, 0.25, 0.75, 0.75]] and trees[0]["teacher"].endswith("CentreTeacher")


def test_a_reward_of_ones_own(short_run, glimpse, refusal, tmp_path):
    run = shutil.copytree(short_run, tmp_path / "run", ignore=shutil.ignore_patterns("grpo"))
    words = ["grpo", "--output_dir", run, "--trainer.max_steps", 1, "--grpo.reward"]
    assert "grpo.reward: cannot import" in refusal(*words, "nowhere:reward")
    glimpse(*words, "my_extensions:thrifty_reward")
    episodes = json.loads((run / "grpo/rollouts/000000.json").read_text())["episodes"]
    assert any(episode["glimpses"] for episode in episodes)
    for episode in episodes:
        parts = episode["reward"]
        assert parts["total"] == pytest.approx(
            parts["answer"] + 0.5 * parts["evidence"] - 0.05 * len(episode["glimpses"])
        )

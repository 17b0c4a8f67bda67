"""The commands and links that the docs show."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import RULES
from mock_teacher import completion

from cog.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("[!.]*/README.md")]),
]
LAUNCHERS = {"train/sft.py": "sft", "train/grpo.py": "grpo", "eval/evaluate.py": "eval"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """The words after `glimpse`, or after a launcher's script, in each line of shell."""
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line.rpartition("&&")[2], comments=True)
        if words[0].endswith("glimpse"):
            yield words[1:]
        elif words[0] == "accelerate":
            assert (ROOT / words[3]).is_file() and (ROOT / words[4]).is_file()
            yield [LAUNCHERS[words[4]], *words[5:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere_and_every_command_is_understood(page, tmp_path, monkeypatch):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", page.read_text())):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor
    monkeypatch.chdir(tmp_path)
    for run in ("runs/7b", "runs/mine", "runs/demo"):
        Path(run, "export").mkdir(parents=True)
        Path(run, "recipe.yaml").write_text("seed: 0")
    for words in commands(page):
        assert main([*("http://127.0.0.1/v1" if word == "URL" else word for word in words), "--print_config"]) == 0, (
            words
        )


def test_the_guide_to_ones_own_videos_runs_as_written(video, server, short_recipe, tmp_path, monkeypatch):
    """With a tiny model in place of the recipe's, fewer steps, and a teacher on loopback."""
    page = ROOT / "docs/your_videos.md"
    monkeypatch.chdir(tmp_path)
    Path("clips").mkdir()
    Path("questions.csv").write_text(blocks(page, "csv")[0])
    for name in ("kitchen", "garden"):
        shutil.copy(video, f"clips/{name}.mp4")
    trainer = f"trainer: {{max_steps: 1}}\nmodel: {short_recipe.parent / 'base'}\nframe_size: {RULES.frame_size}\n"
    Path("tiny.yaml").write_text(f"extends: smolvlm2\n{trainer}")
    server.reply = lambda request, rng: completion(f"Answer: {rng.choice('AB')}")
    swapped = {"smolvlm2": "tiny.yaml", "URL": server.url}
    for words in commands(page):
        assert main([swapped.get(word, word) for word in words]) == 0, words
    assert all(
        Path(name).exists() for name in ("frames", "evals/base/metrics.json", "runs/mine/report.html", "answer.png")
    )
    for code in blocks(ROOT / "README.md", "python"):
        exec(code, {})

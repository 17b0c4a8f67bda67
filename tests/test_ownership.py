"""We change or delete only what we made, and do nothing unasked."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mock_teacher import completion

from cog.config.recipes import dump_recipe, load_recipe
from cog.errors import UserError
from cog.system.files import atomically, write_text
from cog.system.ownership import check_ours, owning
from cog.thinkvideo.outputs import check_folder


@pytest.fixture
def words(video, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.reply = lambda *_: completion("B")
    shutil.copy(video, "clip.mp4")
    Path("s.csv").write_text("video,question,A,B,answer\nclip.mp4,What?,tea,milk,milk")
    Path("study.yaml").write_text("study: {seeds: [0], stages: [base], cells: {alpha 0.5: {alpha: 0.5}}}")
    served = ["--samples", "s.csv", *server.words, "--output_dir", "out"]
    return {
        "eval": ["eval", *served],
        "search": ["search", *served, "--eval_samples", "s.csv"],
        "run": [
            "run",
            *served,
            "--eval_samples",
            "s.csv",
            "--model",
            "some/model",
            "--frame_size",
            56,
            "--crop_size",
            56,
        ],
        "ablate": ["ablate", "--config", "study.yaml", *served],
        "demo": ["search", "--world.train_videos", 1, "--teacher.model", "scripted", "--output_dir", "out"],
        "frames": ["frames", "clip.mp4", "--output_dir", "out"],
        "segment": ["segment", "clip.mp4", "it", *server.words, "--output_dir", "out"],
        "ask": ["ask", "clip.mp4", "What?", *server.words, "--picture", "out/mine.png"],
    }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *[("eval", name) for name in ("metrics.json", "recipe.yaml")],
        *[("search", name) for name in ("recipe.yaml", "search/notes.txt", "sft/settings.json")],
        *[("run", name) for name in ("metrics.json", "report.html", "export/adapter_model.safetensors")],
        *[("ablate", name) for name in ("table.csv", "table.md", "plot.png")],
        *[("demo", name) for name in ("videos/train_0000.mp4", "masks/a.png", "train.jsonl", "world/map.txt")],
        *[("segment", name) for name in ("masks/a.png", "replaced_segmentation/a", "segmentation.json", "rle.jsonl")],
        ("frames", "000000.png"),
        ("ask", "mine.png"),
    ],
)
def test_a_users_file_is_named_before_any_work_and_kept(words, server, refusal, command, name):
    write_text(path := Path("out", name), "seed: 5")
    assert name.partition("/")[0] in refusal(*words[command])
    assert path.read_text() == "seed: 5" and not server.requests


@pytest.mark.parametrize(
    ("command", "name"), [("eval", "metrics.json"), ("ablate", "table.md"), ("frames", "000000.png")]
)
def test_our_own_files_are_replaced_until_the_user_edits_them(words, glimpse, refusal, command, name):
    glimpse(*words[command])
    glimpse(*words[command], "--num_frames", 3)
    Path("out", name).write_text("with my notes")
    assert "changed since" in refusal(*words[command]) and Path("out", name).read_text() == "with my notes"


def test_a_recipe_in_its_own_output_folder_is_left_as_it_is(words, server, glimpse):
    text = f"# mine\nsamples: s.csv\neval_samples: s.csv\nteacher: {{model: m, base_url: '{server.url}'}}\n"
    write_text(path := Path("out/recipe.yaml"), text)
    result = glimpse("search", "--config", path, "--output_dir", "out")
    assert glimpse("search", "--output_dir", "out") == result and glimpse("eval", "--output_dir", "out")["count"] == 1
    assert glimpse("report", "out")["episodes"] and path.read_text() == text


def test_a_file_that_the_user_put_among_ours_is_theirs(tmp_path):
    with owning(masks := tmp_path / "masks"):
        for name in ("a.png", "b.png"):
            write_text(masks / name, "ours")
    (masks / "a.png").unlink()
    write_text(masks / ".DS_Store", "a file browser's")
    check_ours(masks)
    write_text(masks / "best/b.png", "ours")
    with pytest.raises(UserError, match=r"best/b\.png"):
        check_ours(masks)


def test_another_adapter_in_export_is_kept(short_run, refusal, tmp_path):
    run = shutil.copytree(short_run, tmp_path / "run")
    shutil.copy(run / "sft/adapter/adapter_model.safetensors", run / "export")
    before = {path: path.read_bytes() for path in (run / "export").iterdir()}
    assert "export/adapter_model.safetensors would be replaced" in refusal("run", "--output_dir", run)
    assert before == {path: path.read_bytes() for path in (run / "export").iterdir()}


def test_prepare_replaces_its_own_output_and_never_its_input(real_data, glimpse, refusal, tmp_path):
    root = shutil.copytree(real_data / "vrbench", tmp_path / "root")
    [source] = root.glob("*.jsonl")
    before, words = source.read_bytes(), ["prepare", "vrbench", root, "--split", "debug", "--output"]
    assert "would be replaced" in refusal(*words, source) and source.read_bytes() == before
    assert glimpse(*words, tmp_path / "s.jsonl") == glimpse(*words, tmp_path / "s.jsonl")


def test_a_report_runs_no_code_that_the_run_names(words, glimpse, refusal):
    Path("own_reader.py").write_text(
        "def read(path):\n    open('ran', 'a').write('x')\n"
        "    yield {'video': 'clip.mp4', 'question': 'What?', 'choices': ['tea', 'milk'], 'answer': 'milk'}"
    )
    glimpse(*words["search"], "--reader", "own_reader:read")
    glimpse("eval", "--output_dir", "out")
    Path("ran").unlink()
    assert glimpse("report", "out")["episodes"] == 2 and not Path("ran").exists()
    shutil.rmtree("out/.glimpse")
    Path("out/report.html").unlink()
    assert glimpse("report", "out")["report"] and not Path("ran").exists()
    Path("s.csv").write_text("only the reader can read this")
    assert "--reader own_reader:read" in refusal("report", "out") and not Path("ran").exists()


def test_a_saved_recipe_with_no_model_does_not_come_back_with_the_paid_teacher(tmp_path):
    for given, model in [({}, None), ({"teacher.model": "gpt-5.4-mini"}, "teacher")]:
        write_text(tmp_path / "saved.yaml", dump_recipe(load_recipe(None, given)))
        assert load_recipe(tmp_path / "saved.yaml", {}).optional_model() == model


def test_what_a_kill_left_is_swept_and_what_a_live_process_writes_is_not(tmp_path):
    code = (
        "import os, sys, pathlib, cog.system.files as f\nwith f.atomically(pathlib.Path(sys.argv[1])) as s: s.touch()"
    )
    with atomically(tmp_path / "live") as scratch:
        scratch.touch()
        for ending in ("; os._exit(0)", ""):
            subprocess.run([sys.executable, "-c", code + ending, tmp_path / "a"], check=True)
            assert len(list(tmp_path.glob(".*.part"))) == (2 if ending else 1)


def test_a_disk_error_names_its_file_and_leaves_the_earlier_one(tmp_path):
    write_text(path := tmp_path / "metrics.json", "earlier")
    with pytest.raises(OSError, match=r"No space left.*metrics\.json"), atomically(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert path.read_text() == "earlier"


def test_a_segmentation_of_format_1_is_ours_unless_the_user_added_to_it(tmp_path):
    for name in ("plain", "added"):
        write_text(tmp_path / name / "segmentation.json", '{"format": 1, "finished": true}')
        write_text(tmp_path / name / "rle.jsonl", '{"frame": "00000"}')
        write_text(tmp_path / name / "masks/00000.png", "a mask")
    write_text(tmp_path / "added/masks/mine.png", "a mask")
    check_folder(tmp_path / "plain", None)
    with pytest.raises(UserError, match="would be replaced"):
        check_folder(tmp_path / "added", None)

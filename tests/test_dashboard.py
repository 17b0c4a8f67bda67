"""Real wandb runs, offline."""

import json
import shutil
import struct

import numpy as np
import pytest
import wandb
from PIL import Image, ImageColor
from wandb.proto.wandb_internal_pb2 import Record

from cog.system.journal import read_journal
from cog.video.drawing import COLOURS

FIGURES = {"rewards/answer", "rewards/evidence", "kl", "clip_ratio/region_mean", "flat_groups", "malformed", "glimpses"}
FIGURES |= {"tokens_per_second", "seconds/sample", "seconds/reference", "seconds/update"}


def records(path):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, which hold records or pieces of them."""
    data, at, piece = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        piece += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):
            yield Record.FromString(piece)
            piece = b""


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.fixture
def without_login(monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("prompted"))
    yield
    wandb.teardown()


def test_without_a_login_an_offline_run_holds_what_the_log_file_does(short_recipe, glimpse, without_login, tmp_path):
    run = tmp_path / "run"
    words = ["--config", short_recipe, "--output_dir", run, "--trainer.report_to", "wandb", "--wandb_pictures"]
    metrics = glimpse("run", *words)["metrics"]
    name = f"wandb/offline-*/run-{(run / 'grpo/.wandb_id').read_text()}.wandb"
    stored = [record for path in sorted(run.glob(name)) for record in records(path)]

    config = values(next(record.run for record in stored if record.HasField("run")).config.update)
    assert config["alpha"] == 0.5 and config["trainer"]["beta"] == 0.04
    history = [values(record.history.item) for record in stored if record.HasField("history")]
    assert FIGURES | {"trajectories"} <= history[0].keys()
    for row, entry in zip(history, read_journal(run / "grpo/log.jsonl")[:-1], strict=True):
        assert row["_step"] == entry.pop("step") and {key: row[key] for key in entry} == pytest.approx(entry)
    assert values(item for record in stored for item in record.summary.update)["eval/accuracy"] == metrics["accuracy"]

    [table, *_] = [json.loads(path.read_text()) for path in run.glob("wandb/offline-*/files/media/table/*")]
    assert {"question", "turns", "glimpses", "reward"} <= set(table["columns"]) and len(table["data"]) == 4
    pictures = [
        path
        for path in (tmp_path / "WANDB_DATA_DIR").rglob("*")
        if path.is_file() and path.read_bytes()[:2] == b"\xff\xd8"
    ]
    # Every glimpse of this model has a box that reaches the frame's lower edge.
    edges = [np.array(Image.open(path), int)[-1] for path in pictures]
    assert edges and any((abs(edge - ImageColor.getrgb(COLOURS[0])).sum(1) < 150).mean() > 0.3 for edge in edges)

    before = set(run.glob(name))
    shutil.rmtree(run / "grpo/adapter")
    (run / "grpo/result.json").unlink()
    glimpse("grpo", "--output_dir", run)
    [resumed] = set(run.glob(name)) - before
    assert [values(record.history.item)["_step"] for record in records(resumed) if record.HasField("history")] == [3, 4]
    assert next(record.run for record in records(resumed) if record.HasField("run")).resume


def test_by_default_wandb_gets_figures_alone(short_recipe, task, glimpse, without_login, tmp_path):
    run = tmp_path / "run"
    glimpse("grpo", "--config", short_recipe, "--output_dir", run, "--trainer.report_to", "wandb")
    stored = [record for path in run.glob("wandb/offline-*/*.wandb") for record in records(path)]
    keys = {key for record in stored for key in values(record.history.item)}
    assert keys >= FIGURES and "trajectories" not in keys
    files = [path for folder in (run / "wandb", tmp_path / "WANDB_DATA_DIR") for path in folder.rglob("*")]
    for data in (path.read_bytes() for path in files if path.is_file()):
        assert task.question.encode() not in data and not data.startswith(b"\xff\xd8")

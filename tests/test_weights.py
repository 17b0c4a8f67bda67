"""Models and adapters that are damaged, come from someone else, or do not fit on the disk."""

import gc
import json
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

from cog.errors import UserError
from cog.models.weights import load_model
from cog.system.interrupts import interruptible

WEIGHTS = "adapter_model.safetensors"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def copy(short_run, tmp_path):
    return shutil.copytree(short_run / "grpo/adapter", tmp_path / "adapter")


@pytest.mark.parametrize("damage", ["missing", "truncated", "zeroed"])
def test_a_damaged_adapter_is_named(copy, video, refusal, tmp_path, damage):
    data = (copy / WEIGHTS).read_bytes()
    (copy / WEIGHTS).unlink()
    if damage != "missing":
        (copy / WEIGHTS).write_bytes(data[:-4096] + bytes(4096 if damage == "zeroed" else 0))
    for words in (["export", copy, "--output_dir", tmp_path / "out"], ["ask", video, "What?", "--model", copy]):
        assert f"{copy / WEIGHTS} is missing or damaged" in refusal(*words)


def test_weights_saved_in_its_place_are_not_damage(copy, runtime):
    save_file({name: tensor * 0 for name, tensor in load_file(copy / WEIGHTS).items()}, copy / WEIGHTS)
    assert not any(w.any() for name, w in load_model(str(copy), runtime).network.named_parameters() if "lora" in name)


@pytest.mark.parametrize(("name", "text"), [("glimpse.json", '{"format": 1}'), ("adapter_config.json", "{}")])
def test_an_adapters_damaged_settings_are_named(copy, refusal, tmp_path, name, text):
    (copy / name).write_text(text)
    assert str(copy / name) in refusal("export", copy, "--output_dir", tmp_path / "out")


@pytest.fixture
def trap(tmp_path, monkeypatch):
    """Code that leaves a mark, where Python would find it. Any question on the terminal is answered with yes."""
    code = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
    (tmp_path / "megatron").mkdir()
    (tmp_path / "megatron/trap.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    yield code
    assert not (tmp_path / "ran").exists()


def test_an_adapter_cannot_name_a_module_to_import(copy, short_recipe, trap, runtime, tmp_path):
    edit(copy / "adapter_config.json", auto_mapping={"parent_library": "megatron.trap", "base_model_class": "A"})
    load_model(str(copy), runtime)
    innocent = shutil.copytree(copy, tmp_path / "innocent")
    edit(copy / "adapter_config.json", megatron_config={"a": 1}, megatron_core="megatron.trap")
    with pytest.raises(UserError, match="has megatron_config"):
        load_model(str(copy), runtime)

    shutil.copytree(short_recipe.parent / "base", copy, dirs_exist_ok=True)
    edit(innocent / "adapter_config.json", base_model_name_or_path=str(copy))
    with pytest.raises(UserError, match="it holds an adapter"):
        load_model(str(innocent), runtime)


def test_a_model_cannot_name_code_or_a_kernel(tiny_models, trap, runtime, tmp_path):
    folder = Path(shutil.copytree(tiny_models["qwen"], tmp_path / "model"))
    (folder / "trap.py").write_text(trap)
    classes = dict.fromkeys(("AutoConfig", "AutoModelForImageTextToText", "AutoProcessor"), "trap.Trap")
    edit(folder / "config.json", auto_map=classes, attn_implementation="not an attention")
    config = load_model(str(folder), runtime).network.config
    assert config.text_config._attn_implementation == "sdpa"
    edit(folder / "config.json", model_type="trap")
    with pytest.raises(UserError, match="cannot load the model"):
        load_model(str(folder), runtime)


@pytest.mark.parametrize("failing", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_full_disk_leaves_nothing_of_an_export(short_run, refusal, tmp_path, monkeypatch, failing):
    """A limit on file size fails a write halfway, as a full disk does."""
    if failing == "tokenizer.json":
        monkeypatch.setattr(PreTrainedModel, "save_pretrained", lambda *_: None)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((short_run.parent / "base" / failing).stat().st_size // 2, limits[1]))
    try:
        line = refusal("export", short_run, "--merge", "--output_dir", tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"cannot save the export in {tmp_path / 'out'}" in line and not list(tmp_path.iterdir())


class CtrlC:
    """Garbage whose finaliser is running when the key is pressed."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        signal.raise_signal(signal.SIGINT)


@pytest.fixture
def keyboard():
    """A test run in the background would ignore the signal."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_between_two_models_is_not_lost(tiny_models, runtime, keyboard):
    first = load_model(tiny_models["qwen"], runtime)
    gc.collect()
    CtrlC()
    with pytest.raises(KeyboardInterrupt):
        load_model(tiny_models["qwen"], runtime)
    assert first


def test_ctrl_c_in_any_finaliser_stops_the_work_that_follows(keyboard):
    hook, finished = sys.unraisablehook, False
    with pytest.raises(KeyboardInterrupt), interruptible():
        CtrlC()
        gc.collect()
        time.sleep(60)
        finished = True
    assert not finished and sys.unraisablehook is hook

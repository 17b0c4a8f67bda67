import json
import os
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import pytest
from helpers import RULES, look, patchy_frames, randomise_adapter, write_video
from hypothesis import settings
from tiny_models import save_tiny_model

from cog.cli import main
from cog.episode.actions import Answer
from cog.episode.samples import Task
from cog.episode.trajectory import Trajectory
from cog.policies.checkpoint import Training, write_training
from cog.policies.local.weights import add_adapter, load_model
from cog.settings import Lora, Runtime
from cog.video.boxes import Box

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Tests leave the user's feature cache alone, and cannot spend their key."""
    from huggingface_hub.constants import HF_HOME

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "COG_TEST_DATA" not in os.environ:
        pytest.skip("COG_TEST_DATA does not name a folder with samples of the real data sets")
    return Path(os.environ["COG_TEST_DATA"]) / "data"


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """160x96, 31 frames in 3 s: four overview frames fall on 0, 1, 2 and 3 s."""
    return write_video(tmp_path_factory.mktemp("video") / "clip.mp4", patchy_frames(31))


@pytest.fixture(scope="session")
def task(video):
    return Task("q1", video, "Which digit is on the red disc?", ("3", "5", "7", "9"))


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    return {family: save_tiny_model(family, tmp_path_factory.mktemp(family)) for family in ("qwen", "smol")}


@pytest.fixture(scope="session", params=["qwen", "smol"])
def base(request, tiny_models):
    return tiny_models[request.param]


@pytest.fixture
def runtime(tmp_path):
    return Runtime(dtype="float32", cache_dir=tmp_path / "features")


@pytest.fixture(scope="session")
def adapter(base, task, tmp_path_factory):
    """An adapter that has half learnt the grammar: its rollouts glimpse, answer and stumble, each in its own way."""
    import torch

    model = load_model(base, Runtime(dtype="float32"))
    add_adapter(model, Lora(), seed=0)
    randomise_adapter(model.network)
    left, right = Box(0, 0, 0.5, 1), Box(0.5, 0.5, 1, 1)
    paths = [
        [Answer("A")],
        [look(0, left), Answer("B")],
        [look(1, left, right), Answer("C")],
        [look(1, right), look(2, left), Answer("C")],
        [look(1, right), look(3, right, left), Answer("D")],
    ]
    tree = model.pack([model.chat.replay(Trajectory.start(task, RULES), path) for path in paths])
    optimiser = torch.optim.Adam([p for p in model.network.parameters() if p.requires_grad], lr=5e-3)
    for _ in range(120):
        optimiser.zero_grad()
        (-model.network(tree=tree).logprobs.sum()).backward()
        optimiser.step()
    folder = tmp_path_factory.mktemp("adapter")
    model.network.save_pretrained(folder)
    write_training(folder, Training("sft", RULES))
    return str(folder)


@pytest.fixture
def model(adapter, runtime):
    return load_model(adapter, runtime, trainable=True)


@pytest.fixture
def glimpse(capsys):
    """Run the command with --json, and return its result."""

    def run(*words):
        capsys.readouterr()
        status = main([*map(str, words), "--json"])
        output = capsys.readouterr()
        assert status == 0, output.err
        return json.loads(output.out)

    return run


@pytest.fixture
def refusal(capsys):
    """Run a command that must fail, and return its one line."""

    def run(*words):
        capsys.readouterr()
        status = main(list(map(str, words)))
        output = capsys.readouterr()
        assert status == 1 and not output.out
        line = output.err.splitlines()[-1]
        assert line.startswith("glimpse: ")
        return line

    return run

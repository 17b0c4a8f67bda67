"""Each command as one call. Imports wait until a command runs, so that `--help` is quick."""

import json
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cog.cli.display import show_figures, show_table
from cog.pipeline.recipes import RECIPE_FILE, TRAINED_STAGES, holds_training, load_recipe, resolve_model
from cog.settings import Recipe

Result = dict[str, Any]


@dataclass(frozen=True)
class Command:
    help: str
    call: Callable[[Recipe, Namespace], Result]
    show: Callable[[Result], str] = show_figures
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)


def recipe_for(arguments: Namespace, overrides: dict[str, Any]) -> Recipe:
    """Without --config, a run that has begun goes on under the recipe in its folder."""
    name = arguments.command
    config = arguments.config or ("demo" if name == "demo" else None)
    folder = Path(str(overrides.get("output_dir"))).expanduser()
    if not config and COMMANDS[name].call is _stage and holds_training(folder):
        config = folder / RECIPE_FILE
    return load_recipe(config, overrides, [name] if name in TRAINED_STAGES else TRAINED_STAGES)


def _stage(recipe: Recipe, arguments: Namespace) -> Result:
    from cog.pipeline.run import Run

    run = Run(recipe, training=arguments.command != "eval")
    stages = {"search": run.search, "sft": run.sft, "grpo": run.grpo, "eval": run.evaluate}
    return stages.get(arguments.command, run.all)()


def _prepare(_: Recipe, arguments: Namespace) -> Result:
    from cog.datasets.prepare import prepare

    return prepare(arguments.name.lower(), arguments.root, arguments.split, arguments.output, arguments.skip_missing)


def _export(recipe: Recipe, arguments: Namespace) -> Result:
    output, adapter = recipe.require_output_dir(), Path(resolve_model(str(arguments.run.absolute())))
    from cog.training.export import export

    export(adapter, output, arguments.merge, recipe.dtype)
    return {"export": str(output), "source": str(adapter), "merged": arguments.merge}


def _ask(recipe: Recipe, arguments: Namespace) -> Result:
    from cog.episode.samples import Task

    model = recipe.require_model()
    task = Task.about(arguments.video, arguments.question, arguments.choices, "find" if arguments.find else "question")
    task.open()  # before the model loads
    from cog.pipeline.reasoner import Reasoner

    return next(Reasoner(model, recipe).predict([task])).to_dict()


def _frames(recipe: Recipe, arguments: Namespace) -> Result:
    from cog.video.decode import open_video
    from cog.video.pictures import Overview

    output = recipe.require_output_dir()
    return {"frames": Overview.of(open_video(arguments.video), recipe.num_frames).save(output)}


def _show_json(result: Result) -> str:
    return json.dumps(result, indent=2, ensure_ascii=False)


_VIDEO = {"type": Path, "help": "a video file, or a folder of frames"}

COMMANDS = {
    "demo": Command("the whole method on a synthetic world: no key, GPU or data set", _stage, show_table),
    "prepare": Command(
        "turn a data set, as published, into a samples file",
        _prepare,
        arguments={
            "name": {"help": "nextqa or ref_davis"},
            "root": {"type": Path, "help": "the data set's folder"},
            "--split": {"help": "by default, its validation split"},
            "--output": {"type": Path, "help": "by default, NAME_SPLIT.jsonl"},
            "--skip_missing": {"action": "store_true", "help": "leave out samples whose video is not there"},
        },
    ),
    "run": Command("search, fine-tune, reinforce, evaluate and export", _stage, show_table),
    "search": Command("find good chains of glimpses with a teacher", _stage),
    "sft": Command("fine-tune a LoRA adapter on the harvested chains", _stage),
    "grpo": Command("reinforce that adapter on the samples it gets wrong", _stage),
    "eval": Command("score a model, or each stage of a run, on held-out samples", _stage, show_table),
    "export": Command(
        "write a run's adapter, settings and model card to a folder",
        _export,
        arguments={
            "run": {"type": Path, "help": "a run folder, or one of its adapters"},
            "--merge": {"action": "store_true", "help": "write whole weights in place of an adapter"},
        },
    ),
    "ask": Command(
        "answer one question about a video",
        _ask,
        _show_json,
        {
            "video": _VIDEO,
            "question": {},
            "--choices": {"nargs": "+", "metavar": "CHOICE"},
            "--find": {"action": "store_true", "help": "the question describes objects to box"},
        },
    ),
    "frames": Command("save the frames that a model would be shown", _frames, _show_json, {"video": _VIDEO}),
}

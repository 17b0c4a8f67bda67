"""A recipe from its layers: a trained model's own rules, then the YAML file, then overrides."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from cog.errors import UserError, validated
from cog.files import read_text
from cog.keys import flatten, nest
from cog.ownership import foreign_file, write_owned
from cog.pipeline.stage import SETTINGS, made_by
from cog.policies.checkpoint import read_training
from cog.policies.own_way import own_sizes
from cog.settings import SCRIPTED, TEACHER, Recipe, Teacher

log = logging.getLogger(__name__)

SHIPPED = Path(str(files("cog") / "recipes"))
DEMO_STUDY = "demo-hard"
RECIPE_FILE = "recipe.yaml"
MAX_RECIPE_BYTES = 100_000
TRAINED_STAGES = ("sft", "grpo")
_SYNONYMS = [("questions_per_batch", "per_device_train_batch_size"), ("max_steps", "num_train_epochs")]
"""Trainer fields that say one thing in two ways, so that either replaces the other."""


def load_recipe(
    config: str | Path | None,
    overrides: Mapping[str, Any],
    trainers: Sequence[str] = TRAINED_STAGES,
    demo: bool = False,
) -> Recipe:
    """`overrides` has dotted keys. A bare `trainer.` key among them goes to the stages in `trainers`.

    With `demo`, the file extends the hard synthetic world in place of its own parent, and its `demo` section applies.
    """
    given = _for_stages(overrides, trainers)
    settings = _overlay(_read(config, demo=demo) if config else {}, given)
    folder = Path(str(settings.get("output_dir"))).expanduser()
    if config and holds_training(folder) and made_by(folder / "search") not in (None, version("chain-of-glimpse")):
        # Defaults and shipped recipes change between versions, and the command that began a run should resume it.
        log.info(
            "an earlier version began %s, so its %s stands in for defaults and shipped recipes", folder, RECIPE_FILE
        )
        kept = _overlay(_overlay(_read(folder / RECIPE_FILE), _read(config, shipped=False)), given)
        settings = {name: value for name, value in kept.items() if not name.startswith("eval.")} | {
            name: value for name, value in settings.items() if name.startswith("eval.")
        }
    return _resolve(settings)


def vary(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    given = dict(flatten(recipe.model_dump(mode="json", exclude_unset=True)))
    return _resolve(_overlay(given, _for_stages(changes, TRAINED_STAGES)))


def _resolve(settings: dict[str, Any]) -> Recipe:
    if Path(teacher := str(settings.get("teacher.model"))).expanduser().is_dir() and not settings.get(
        "teacher.base_url"
    ):
        settings["teacher.model"] = teacher if teacher == SCRIPTED else resolve_model(teacher)
    if settings.get("model") and settings["model"] != TEACHER:
        settings["model"] = resolve_model(str(settings["model"]))
        if training := read_training(settings["model"]):
            settings = training.rules.model_dump() | settings
        elif not {"frame_size", "crop_size"} <= settings.keys():
            settings = own_sizes(settings["model"]) | settings
    recipe = validated(Recipe, nest(settings))
    for stage in TRAINED_STAGES:
        if fields := getattr(recipe, stage).trainer:
            from cog.training.arguments import checked_fields

            fields.update(checked_fields(stage, fields))
    return recipe


def shipped_recipes() -> list[Path]:
    return sorted([*SHIPPED.glob("*.yaml"), *SHIPPED.glob("ablations/*.yaml")])


def dump_recipe(recipe: Recipe) -> str:
    settings = recipe.model_dump(mode="json")
    if not recipe.model and "model" not in recipe.teacher.model_fields_set:
        del settings["teacher"]["model"]  # written out, the default teacher would stand in for the model
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def check_recipe_file(recipe: Recipe) -> None:
    """The user's own recipe may lie in the folder, if it says what we would."""
    if not foreign_file(path := recipe.require_output_dir() / RECIPE_FILE):
        return
    with suppress(UserError):
        if load_recipe(path, {"output_dir": recipe.output_dir, "ids": recipe.ids}) == recipe:
            return
    raise UserError(
        f"{path} is yours, and does not hold all of this command's settings, which belong there: "
        "put them in it, or move it out of the folder"
    )


def save_recipe(recipe: Recipe) -> None:
    if not foreign_file(path := recipe.require_output_dir() / RECIPE_FILE):
        write_owned(path, dump_recipe(recipe.model_copy(update={"ids": None})))


def format1_recipe(folder: Path) -> dict[str, Any] | None:
    """The flat settings of a folder's recipe, if it is as format 1 stored one."""
    with suppress(UserError):
        if _is_format1(settings := dict(flatten(_parse(folder / RECIPE_FILE)))):
            return _from_format1(settings)
    return None


def without_idle_fields(settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 accepted trainer fields that had no effect."""
    nested = nest(settings)
    for stage in TRAINED_STAGES:
        if given := nested.get(stage, {}).get("trainer"):
            from cog.training.arguments import checked_fields, ignored_fields

            idle = set(ignored_fields(stage, given))
            if stage == "grpo" and given.get("max_steps", 1) > 0:
                idle.add("num_train_epochs")
            nested[stage]["trainer"] = checked_fields(stage, {name: given[name] for name in given if name not in idle})
    return dict(flatten(nested))


def _is_format1(settings: Mapping[str, Any]) -> bool:
    """It wrote out every setting that there was."""
    return {
        "teacher.api_key_env",
        "segment.split",
        "study.store",
    } <= settings.keys() and "wandb_pictures" not in settings


def _from_format1(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the defaults that it wrote out, which would now pass for choices, and one evaluation's ids."""
    unasked = {"teacher.api_key_env": "OPENAI_API_KEY", "teacher.model": Teacher().model, "ids": settings.get("ids")}
    return {name: value for name, value in settings.items() if name not in unasked or value != unasked[name]}


def holds_training(folder: Path) -> bool:
    """False for a folder that only holds evaluations, whose recipe says nothing about the next model scored there."""
    stages = ("search", *TRAINED_STAGES)
    return (folder / RECIPE_FILE).is_file() and any((folder / name / SETTINGS).is_file() for name in stages)


def resolve_model(source: str) -> str:
    """A run folder stands for its latest adapter, and a folder for its absolute path. A Hub name stays as it is."""
    path = Path(source).expanduser().absolute()
    if not path.is_dir():
        if source.startswith((".", "/", "~")) or source.count("/") > 1:
            raise UserError(f"no model folder at {source}")
        return source
    adapters = [path / stage / "adapter" for stage in reversed(TRAINED_STAGES)]
    return str(next((adapter for adapter in adapters if adapter.is_dir()), path))


def parse_yaml(text: str, where: object) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # ValueError: a date such as 2027-13-01
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{where}{line}: {getattr(error, 'problem', error)}") from error


class _StrictLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        first: dict[str, yaml.Node] = {}
        for key, _ in node.value:
            if first.setdefault(str(key.value), key) is not key:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _read(
    config: str | Path, extended_by: tuple[Path, ...] = (), demo: bool = False, shipped: bool = True
) -> dict[str, Any]:
    """A recipe's flat settings, over those of the recipe that it `extends`."""
    folder = extended_by[-1].parent if extended_by else Path()
    path = next((path for path in (folder / config, SHIPPED / f"{config}.yaml") if path.is_file()), None)
    if path is None:
        shipped = ", ".join(sorted(str(path.relative_to(SHIPPED).with_suffix("")) for path in shipped_recipes()))
        raise UserError(f"{config} is neither a file nor a shipped recipe ({shipped})")
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself")
    if not shipped and path.resolve().is_relative_to(SHIPPED.resolve()):
        return {}
    settings = _parse(path)
    small = settings.pop("demo", None) or {}
    if demo:
        settings |= {"extends": DEMO_STUDY} | small
    parent = settings.pop("extends", None)
    below = _read(str(parent), (*extended_by, path.resolve()), shipped=shipped) if parent else {}
    own = _for_stages(settings, TRAINED_STAGES)
    return _overlay(below, without_idle_fields(_from_format1(own)) if _is_format1(own) else own)


def _parse(path: Path) -> dict[str, Any]:
    settings = parse_yaml(read_text(path, MAX_RECIPE_BYTES), path)
    if not isinstance(settings, dict):
        raise UserError(f"{path} is not a recipe: it should hold lines such as `num_frames: 8`")
    return settings


def recipe_to_view(run: Path, overrides: Mapping[str, Any]) -> Recipe:
    """A run's recipe without its models and trainers, which may be elsewhere or take seconds to check."""
    if not (run / RECIPE_FILE).is_file():
        raise UserError(f"{run} is not a run folder: it has no {RECIPE_FILE}")
    unneeded = ("model", "teacher", "sft", "grpo", "trainer", "reader", "ids")
    stored = {name: value for name, value in _parse(run / RECIPE_FILE).items() if name not in unneeded}
    below = _read(str(parent), ((run / RECIPE_FILE).resolve(),)) if (parent := stored.pop("extends", None)) else {}
    kept = {name: value for name, value in below.items() if name.partition(".")[0] not in unneeded}
    return validated(Recipe, nest(kept | dict(flatten(stored)) | {"output_dir": run} | dict(overrides)))


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    for stage, synonyms in product(TRAINED_STAGES, _SYNONYMS):
        if (names := {f"{stage}.trainer.{name}" for name in synonyms}) & above.keys():
            below = {key: value for key, value in below.items() if key not in names}
    return below | above


def _for_stages(layer: Mapping[str, Any], stages: Sequence[str]) -> dict[str, Any]:
    """Flatten a layer, and hand each bare `trainer.` field to the stages whose TRL config has it."""
    flat = dict(flatten(layer))
    for key in [key for key in flat if key.startswith("trainer.")]:
        from cog.training.arguments import field_names  # imports torch, which most recipes can be read without

        value = flat.pop(key)
        # A field that no stage has goes to them all, to be refused there with a suggestion.
        owners = [stage for stage in stages if key.split(".")[1] in field_names(stage)] or stages
        for stage in owners:
            flat.setdefault(f"{stage}.{key}", value)
    return flat

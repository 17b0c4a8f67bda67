"""The name of a piece of work, from all that shapes it."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from cog.config.settings import Recipe, World
from cog.system.files import digest

_DOT = "\0"
"""Stands for a dot inside the name of a study's cell, where it does not begin a section."""


def key(settings: Mapping[str, Any], **inputs: Any) -> str:
    """`settings` are part of a recipe, and `inputs` stand for content: samples, weights, code, a server.

    A setting at its default adds nothing. A new setting's default must therefore do what was done without it, and then
    all stored work keeps its name.
    """
    return digest([{name: value for name, value in flatten(settings) if value != _defaults().get(name)}, inputs])


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A setting that one side lacks counts as its default."""
    old, new = (_defaults() | dict(flatten(settings)) for settings in (before, now))
    return [f"{name} was {old.get(name)}, now {new.get(name)}" for name in old | new if _differ(old, new, name)]


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        dotted = prefix + (str(name).replace(".", _DOT) if prefix == "study.cells." else str(name))
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{dotted}.")
        else:
            yield dotted, value


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for dotted, value in flat.items():
        *sections, name = (part.replace(_DOT, ".") for part in dotted.split("."))
        level = nested
        for section in sections:
            if not isinstance(level.get(section), dict):
                level[section] = {}
            level = level[section]
        level[name] = dict(value) if isinstance(value, dict) else value
    return nested


def _differ(old: Mapping[str, Any], new: Mapping[str, Any], name: str) -> bool:
    return old.get(name) != new.get(name) and {} not in (old.get(name), new.get(name))


@cache
def _defaults() -> dict[str, Any]:
    return dict(flatten(Recipe(world=World()).model_dump(mode="json")))

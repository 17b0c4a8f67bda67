"""Mistakes that a user can mend, which the command shows in one line and without a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)


class UserError(Exception):
    """A mistake in a file, setting or endpoint. The message names the cause in one line."""


class SampleError(UserError):
    """A fault of one sample alone, such as a video that cannot be decoded. Work on the others can go on."""


class BudgetSpent(UserError):
    """The teacher may be paid no more."""


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file, line or sample in front of any mistake met inside."""
    try:
        yield
    except UserError as error:
        raise type(error)(f"{where}: {error}") from error


def validated(model: type[M], fields: Any) -> M:
    """Build a pydantic model, or say which key is wrong and how."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        # A mistyped key also shows as a missing one; the typo is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            raise unknown_key(key, _keys(model)) from error
        found = "" if fault["type"] == "missing" else f", not {fault['input']!r:.60}"
        raise UserError(f"{key}: {fault['msg']}{found}".removeprefix(": ")) from error


def unknown_key(key: str, known: Iterable[str]) -> UserError:
    nearest = get_close_matches(key, list(known), n=1)
    return UserError(f"unknown key {key}" + (f"; did you mean {nearest[0]}?" if nearest else ""))


def some_of(things: Sequence[object], shown: int = 3) -> str:
    rest = f" and {len(things) - shown} more" if len(things) > shown else ""
    return ", ".join(map(str, things[:shown])) + rest


def section_of(annotation: Any) -> type[BaseModel] | None:
    """The pydantic model inside a type such as `list[M] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_of, get_args(annotation))), None)


def _keys(model: type[BaseModel]) -> list[str]:
    keys = list(model.model_fields)
    for name, field in model.model_fields.items():
        if section := section_of(field.annotation):
            keys += [f"{name}.{key}" for key in _keys(section)]
    return keys

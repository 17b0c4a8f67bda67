"""A user's own code, named in a recipe as `module:name`."""

import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cog.errors import UserError


def load_plugin(setting: str, name: str) -> Callable[..., Any]:
    """The working directory is searched too, as `python -m` would and an installed command does not."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{setting}: cannot import {name} ({error}); the form is module:name") from error
    if not callable(found):
        raise UserError(f"{setting}: {name} is not a function or a class; the form is module:name")
    return found

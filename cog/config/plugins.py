"""A user's own code, named in a recipe as `module:name`."""

import ast
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cog.errors import UserError
from cog.system.files import digest_files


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


def digest_plugin(setting: str, name: str) -> str:
    """Of its module's source, and that of the modules beside it which it imports. Installed libraries do not count."""
    load_plugin(setting, name)
    module = name.partition(":")[0]
    while module not in sys.modules:  # the dotted form does not say where the module ends
        module = module.rpartition(".")[0]
    if not (file := getattr(sys.modules[module], "__file__", None)):
        return name
    root = Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]
    package = module.partition(".")[0]
    sources, waiting = {Path(file)}, [Path(file)]
    while waiting:
        for imported in _imports(waiting.pop(), root):
            if imported[0] == "cog" or (root.name.endswith("-packages") and imported[0] != package):
                continue
            stem = root.joinpath(*imported)
            found = {path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()} - sources
            sources |= found
            waiting += found
    return digest_files(sorted(sources))


def _imports(source: Path, root: Path) -> Iterator[tuple[str, ...]]:
    """Each dotted name that might be a module, in parts."""
    for node in ast.walk(ast.parse(source.read_bytes() if source.suffix == ".py" else "")):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = source.relative_to(root).parts[: -node.level] if node.level else ()
            module = (*above, *filter(None, (node.module or "").split(".")))
            yield from filter(None, [module, *((*module, alias.name) for alias in node.names)])

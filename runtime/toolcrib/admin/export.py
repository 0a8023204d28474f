"""Writes Tools for Python functions."""

import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from toolcrib.admin import altered
from toolcrib.core import jsontext
from toolcrib.core.errors import ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources.kinds import TOOL
from toolcrib.resources.tool import default_name
from toolcrib.schemas.functions import Parameters
from toolcrib.state.compile import compile_tool

Function = Callable[..., Any]


def export(targets: Iterable[str], group: str | None = None) -> list[Json]:
    """Each target is `MODULE_OR_FILE[:FUNCTION]`. Importing it runs its top-level code."""
    found: dict[str, tuple[Function, str]] = {}
    for target in targets:
        for name, function in _functions(target).items():
            first, origin = found.setdefault(name, (function, target))
            if first != function:
                raise ToolcribError(f'{origin} and {target} both have a function "{name}": rename or leave out one')
    tools = []
    for name, (function, target) in found.items():
        try:
            tools.append(tool_for(function, name, group))
        except ToolcribError as error:
            raise ToolcribError(f"{target.removesuffix(f':{name}')}:{name}: {error}") from None
    return tools


def tool_for(function: Function, name: str, group: str | None = None) -> Json:
    parameters = Parameters(function)
    description = (parameters.docstring.description or "").strip()
    if not description:
        raise ToolcribError("write a docstring: it becomes the description that models read")
    resource = _resource_name(name)
    spec = {
        "name": None if default_name(resource) == name else name,
        "description": description,
        "group": group,
        "parameters": _embedded(parameters.schema()),
        "returns": _embedded(parameters.returns()),
        "builtin": {},
    }
    tool = TOOL.new({"name": resource}, spec={field: value for field, value in spec.items() if value is not None})
    if problem := compile_tool(tool).problem:
        raise problem
    return tool


def _resource_name(name: str) -> str:
    """Where more than `_` has to change, a hash keeps `getUser` and `getuser` apart, in any export."""
    slug = "-".join(re.findall("[a-z0-9]+", name.lower()))[:240].rstrip("-")
    return slug if default_name(slug) == name else f"{slug}-{jsontext.digest(name, 6)}".lstrip("-")


def _embedded(schema: Json | None) -> Json | str | None:
    return jsontext.dump(schema) if any(altered.in_schema(schema, ())) else schema


def _functions(target: str) -> dict[str, Function]:
    """By the name that `Toolbox.register` gives each."""
    source, _, wanted = target.rpartition(":")
    if not source or not wanted.isidentifier():
        source, wanted = target, ""
    try:
        module = _import(source)
    except (Exception, SystemExit) as error:
        raise ToolcribError(f"cannot import {source}: {type(error).__name__}: {error}") from None
    if wanted:
        function = getattr(module, wanted, None)
        if not callable(function):
            raise ToolcribError(f'{source} has no function "{wanted}"')
        return {getattr(function, "__name__", wanted): function}
    functions: dict[str, Function] = {
        value.__name__: value
        for name, value in vars(module).items()
        if inspect.isroutine(value) and name[0] != "_" and value.__module__ == module.__name__ and value.__doc__
    }
    if not functions:
        raise ToolcribError(f"{source} defines no public function with a docstring")
    return functions


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(source)
    file = Path(source).resolve(strict=True)
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    sys.path[:0] = [str(root), str(Path.cwd())]
    if root != file.parent:
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))
    name = f"{file.stem}_{jsontext.digest(str(file), 6)}"  # Its own name may be taken, as with email.py.
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]

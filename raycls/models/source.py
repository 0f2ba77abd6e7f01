"""A hash of the code of a user's own model, so that its runs are redone when it is edited."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from raycls.config import content_hash


def source_hash(model: type) -> str:
    """Hash the model's module and the user's own modules that it imports. A built-in model has a version instead."""
    if (of_files := files_hash(model)) is not None:
        return of_files
    return content_hash(_describe(model, model.__module__, set()))  # a notebook has no file, only what it has defined


@cache
def files_hash(model: type) -> str | None:
    """Every model calls this as it is defined, so that a later edit is not taken for the code that is running."""
    package, module = model.__module__.partition(".")[0], sys.modules.get(model.__module__)
    if package == "raycls":
        return ""
    if not module or not _source_file(module):
        return None
    sources, waiting = {}, [module]
    while waiting:
        module = waiting.pop()
        if module.__name__ not in sources and (file := _source_file(module)) and _is_users_own(module, file, package):
            sources[module.__name__] = file.read_bytes().replace(b"\r\n", b"\n").hex()
            waiting += _imports(module, ast.parse(file.read_bytes()))
    return content_hash(sources)


def _source_file(module: ModuleType) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file if file.suffix == ".py" and file.is_file() else None


def _is_users_own(module: ModuleType, file: Path, package: str) -> bool:
    top = module.__name__.partition(".")[0]
    is_installed = "site-packages" in file.parts or file.is_relative_to(sysconfig.get_path("stdlib"))
    return top == package or not (top == "raycls" or is_installed or "dist-packages" in file.parts)


def _imports(module: ModuleType, tree: ast.AST) -> Iterator[ModuleType]:
    """Only those that ran as the module loaded count, since whether others are loaded yet depends on what has run."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            bound = {"*", *vars(module)}
            names = [alias.name for alias in node.names if (alias.asname or alias.name.partition(".")[0]) in bound]
            if names and isinstance(node, ast.ImportFrom):
                parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
                names = [parent, *(f"{parent}.{name}" for name in names)]
            yield from (sys.modules[name] for name in names if name in sys.modules)
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield from _imports(module, node)


def _describe(member: Any, notebook: str, seen: set[int]) -> Any:
    """Return plain values for a member, and for all the notebook's classes, functions and constants that it names."""
    member = getattr(member, "fget", None) or getattr(member, "__func__", member)
    if isinstance(member, CodeType):
        named = [vars(sys.modules[notebook]).get(name) for name in member.co_names]
        return [member.co_code.hex(), member.co_names, _describe([*member.co_consts, *named], notebook, seen)]
    if isinstance(member, dict | list | tuple):
        return [_describe(part, notebook, seen) for part in (member.items() if isinstance(member, dict) else member)]
    if isinstance(member, bool | int | float | str):
        return repr(member)
    if getattr(member, "__module__", None) != notebook or id(member) in seen:
        return None
    seen.add(id(member))
    if inspect.isfunction(member):
        return _describe([member.__code__, member.__defaults__, member.__kwdefaults__], notebook, seen)
    if not inspect.isclass(member):
        return None
    own = {name: value for name, value in vars(member).items() if callable(value) or not name.startswith("__")}
    defaults = {name: field.default for name, field in getattr(member, "model_fields", {}).items()}
    return _describe([own, defaults, member.__bases__, inspect.get_annotations(member)], notebook, seen)

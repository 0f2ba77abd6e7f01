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


@cache
def source_hash(model: type) -> str:
    """Hash the model's module and the user's own modules that it imports. A built-in model has a version instead."""
    package = model.__module__.partition(".")[0]
    if package == "raycls":
        return ""
    if not _source_file(module := sys.modules[model.__module__]):  # a notebook has no file, only the classes' code
        classes = [base for base in model.__mro__ if base.__module__ == model.__module__]
        return content_hash([[name, _describe(member)] for base in classes for name, member in vars(base).items()])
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
    """Only those at the top level count, since whether the others are loaded yet depends on what has run."""
    for node in ast.iter_child_nodes(tree):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
            names = [parent, *(f"{parent}.{name}" for name in names)]
        yield from (sys.modules[name] for name in names if name in sys.modules)


def _describe(member: Any) -> Any:
    if inspect.isfunction(member := getattr(member, "__func__", member)):
        return _describe(member.__code__)
    if isinstance(member, CodeType):
        return [member.co_code.hex(), member.co_names, [_describe(constant) for constant in member.co_consts]]
    return repr(member) if isinstance(member, bool | int | float | str | tuple | dict) else None

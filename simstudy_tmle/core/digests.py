"""Digests of the user's own code, which change whenever it may compute differently.

A digest covers the source of every file of the user's that the code comes from or imports, and every value that it can
reach in memory: what it closes over, its globals, and functions that have no file, as in a notebook. A library counts
by its version.
"""

from __future__ import annotations

import ast
import copyreg
import hashlib
import inspect
import os
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any


def digest_of(value: Any) -> str:
    walk = _Walk(value)
    sources = sorted(_source(path, path.stat().st_mtime_ns)[0] for path in _with_imports(walk.files))
    return hashlib.sha256(repr((walk.hash.hexdigest(), sources)).encode()).hexdigest()


def source_texts(function: Any, name: str) -> tuple[tuple[str, str], ...]:
    """The user's files that a function needs, named from their common folder.

    Of a script or notebook, which also holds much else, there is the function alone, under `name`.
    """
    paths = sorted(path for path in _with_imports(_Walk(function).files) if path.suffix == ".py")
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    texts = {path.relative_to(root).as_posix(): decode_source(path.read_bytes()) for path in paths}
    with suppress(OSError, TypeError):  # typed at a prompt, which keeps no source
        if Path(inspect.getfile(function)).resolve() not in paths:
            texts.setdefault(f"{name}.py", textwrap.dedent(inspect.getsource(function)))
    return tuple(texts.items())


def own_modules(value: Any) -> list[ModuleType]:
    """The user's modules that a value is from or refers to: workers may not be able to import them."""
    return list(_Walk(value).modules)


@cache
def _is_own(file: str | None) -> bool:
    if not file:
        return False
    path, homes = Path(file).resolve(), (sysconfig.get_path("stdlib"), Path(__file__).parent.parent)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not is_installed and not any(path.is_relative_to(Path(home).resolve()) for home in homes)


@cache
def _source(path: Path, modified: int) -> tuple[str, tuple[str, ...]]:
    """A file's digest, without its comments and layout, and what it imports. Relative names keep their dots."""
    content = path.read_bytes()
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # a compiled extension
        return hashlib.sha256(content).hexdigest(), ()
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            stem = "." * node.level + (f"{node.module}." if node.module else "")
            imported += [stem + alias.name for alias in node.names]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), tuple(imported)


def _files_of(name: str, folder: Path) -> Iterator[Path]:
    """The user's files that importing a name from `folder` would run. Nothing is imported."""
    level = len(name) - len(name.lstrip("."))
    folders = [str(folder.joinpath(*[".."] * (level - 1)))] if level else [str(folder), *sys.path]
    for part in name.lstrip(".").split("."):
        if not (spec := PathFinder.find_spec(part, folders)) or (spec.origin and not _is_own(spec.origin)):
            return
        if spec.origin:
            yield Path(spec.origin).resolve()
        folders = [str(Path(each, part)) for each in folders] if spec.submodule_search_locations is not None else []


def _with_imports(files: set[Path]) -> set[Path]:
    found: set[Path] = set()
    waiting = list(files)
    while waiting:
        if (path := waiting.pop()) not in found and path.is_file():
            found.add(path)
            for name in _source(path, path.stat().st_mtime_ns)[1]:
                waiting += _files_of(name, path.parent)
    return found


def _names(code: CodeType) -> list[str]:
    nested = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return [*code.co_names, *nested]


class _Walk:
    """Visits all that a value refers to, as pickling would, and notes the user's files and modules on the way."""

    def __init__(self, root: Any) -> None:
        self.hash = hashlib.sha256()
        self.files: set[Path] = set()
        self.modules: set[ModuleType] = set()
        seen: dict[int, tuple[int, Any]] = {}  # it holds each value, so that no other can take its id
        waiting = [root]
        while waiting:
            value = waiting.pop()
            if type(value) in (type(None), bool, int, float, complex, str):
                self.hash.update(ascii(value).encode() + b",")
            elif type(value) in (bytes, bytearray):
                self.hash.update(hashlib.sha256(value).digest())
            elif id(value) in seen and type(value) not in (tuple, frozenset):
                self.hash.update(b"@%d," % seen[id(value)][0])
            else:
                if type(value) not in (tuple, frozenset):  # whether equal ones are shared is an accident
                    seen[id(value)] = len(seen), value
                parts = self._parts(value)
                self.hash.update(f"{type(value).__name__}({len(parts)},".encode())
                waiting += parts

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) is dict:
            return [part for item in value.items() for part in item]
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):  # an opaque value, less its file and lines
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, ModuleType):
            return self._members(value) if self._note(value.__name__, value) else [_release(value.__name__)]
        if isinstance(value, FunctionType):
            return self._function(value)
        if inspect.isclass(value):
            is_own = self._note(value.__module__)
            return [*self._members(value), *value.__bases__] if is_own else [value.__name__, _release(value.__module__)]
        return self._state(value)

    def _note(self, name: str, module: ModuleType | None = None) -> bool:
        """Whether a module is the user's. A script or notebook is, but its file also holds much else."""
        module = module or sys.modules.get(name)
        if module is None or name == "__main__":
            return True
        if not _is_own(file := vars(module).get("__file__")):
            return False
        self.files.add(Path(str(file)).resolve())
        if sys.modules.get(name) is module:
            self.modules.add(module)
        return True

    def _members(self, holder: Any) -> list[Any]:
        members = vars(holder).items()
        return [{name: part for name, part in members if not name.startswith(("__", "_abc")) or callable(part)}]

    def _function(self, function: FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        closed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a name that is not yet assigned
                closed.append(cell.cell_contents)
        if not self._note(home := scope.get("__name__", "__main__")):  # a library's, which may wrap one of the user's
            return [code.co_name, _release(home), *closed]
        if home not in sys.modules and "__file__" in scope:  # a plugin's file
            self.files.add(Path(scope["__file__"]).resolve())
        names = dict.fromkeys(_names(code))
        if "__file__" not in scope or home == "__main__":  # it may import a module only when it is called
            self.files.update(path for name in names if name not in scope for path in _files_of(name, Path.cwd()))
        used = [scope[name] for name in names if name in scope]
        return [code, function.__defaults__, function.__kwdefaults__, vars(function), *used, *closed]

    def _state(self, value: Any) -> list[Any]:
        kind = type(value)
        if value is os.environ:  # it differs between any two shells
            return []
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        attributes = getattr(value, "__dict__", None) or {}
        if "__wrapped__" in attributes and not isinstance(value, partial) and not self._note(kind.__module__):
            return [kind, attributes["__wrapped__"]]  # the rest is a cache
        try:
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # a lock or an open file: state, and not logic
            return [kind, dict(attributes)]
        if isinstance(reduced, str):
            return [kind, reduced]
        return [kind, *reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _release(module: str) -> str:
    """A library's name and version. This package's own numerical version is in every fingerprint already."""
    package = module.partition(".")[0]
    if package == __name__.partition(".")[0] or package not in sys.modules:
        return module
    return f"{module} {vars(sys.modules[package]).get('__version__', '')}"

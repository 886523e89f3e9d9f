"""Tables of what a study may name. Each built-in entry registers itself, in the file that implements it."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import TypeVar

from simstudy_tmle.core import plugins

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry]):
    """The entries of one kind by name: those of every module of `package`, and the user's.

    `adapt` makes an entry of a user's plugin of the kind `kind`. A plugin may take the name of a built-in entry,
    and then comes first, unless that name is `reserved`.
    """

    def __init__(self, kind: str, package: str, adapt: Callable[[plugins.Plugin], Entry] | None = None) -> None:
        self.kind, self.package, self.adapt = kind, package, adapt
        self._built_in: dict[str, Entry] = {}
        self._reserved: list[str] = []
        self._is_loaded = False

    def register(self, name: str, entry: Entry, reserved: bool = False) -> None:
        self._built_in[name] = entry
        if reserved:
            self._reserved.append(name)

    def reserve(self, *names: str) -> None:
        """Keep plugins from names that mean something else where an entry's name is written."""
        self._reserved += names

    @property
    def built_in(self) -> dict[str, Entry]:
        if not self._is_loaded:
            for module in pkgutil.iter_modules(import_module(self.package).__path__):
                import_module(f"{self.package}.{module.name}")
            self._built_in = dict(sorted(self._built_in.items()))
            self._is_loaded = True
        return self._built_in

    def _entries(self) -> dict[str, Entry]:
        built_in = self.built_in
        if self.adapt is None:
            return built_in
        own = plugins.registered(self.kind, self._reserved)
        return built_in | {name: self.adapt(plugin) for name, plugin in own.items()}

    def __getitem__(self, name: str) -> Entry:
        return self._entries()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

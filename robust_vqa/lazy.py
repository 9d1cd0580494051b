"""Let a package offer names whose modules take seconds to import, at no cost to those who do not use them."""

import importlib
from collections.abc import Callable
from typing import Any


def import_on_use(package: str, **modules: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds each name in its module of `package`."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return find

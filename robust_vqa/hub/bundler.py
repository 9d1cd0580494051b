"""Copy inference code into a checkpoint, so that it loads where this package is not installed.

Transformers copies remote code flat and follows only same-folder relative imports. So every module that the given
classes reach is written under its bare name, with its imports rewritten to match. A model that was itself loaded
from such a copy is bundled again by the same rule.
"""

import importlib
import inspect
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

OWN_IMPORT = re.compile(
    r"^(?P<indent> *)from (?P<module>(?:robust_vqa|modeling_mscg|modeling_pdgh)(?:\.\w+)+|\.\w+) import", re.MULTILINE
)


def bare_name(module_name: str) -> str:
    return module_name.rpartition(".")[2]


def bundle_code(classes: Iterable[Any], folder: Path, entry_module: str) -> None:
    """Write the modules that `classes` need into `folder`, and `entry_module`, from which they can all be imported."""
    classes = list(classes)
    sources: dict[str, str] = {}
    pending = [cls.__module__ for cls in classes]
    seen = set()
    while pending:
        module = importlib.import_module(pending.pop())
        if module in seen:
            continue
        seen.add(module)
        name, source = bare_name(module.__name__), inspect.getsource(module)
        for match in OWN_IMPORT.finditer(source):
            pending.append(importlib.import_module(match["module"], module.__package__).__name__)
        flat = OWN_IMPORT.sub(lambda match: f"{match['indent']}from .{bare_name(match['module'])} import", source)
        # Transformers may hold several equal copies of a checkpoint's module.
        if sources.setdefault(name, flat) != flat:
            raise RuntimeError(f"{module.__name__} and another module cannot both be saved as {name}.py.")
        (folder / f"{name}.py").write_text(flat, encoding="utf-8")

    imports = "".join(f"from .{bare_name(cls.__module__)} import {cls.__name__}\n" for cls in classes)
    (folder / f"{entry_module}.py").write_text(
        f'"""Entry point of this checkpoint\'s inference code, written by robust-vqa."""\n\n{imports}', encoding="utf-8"
    )

"""Thin `evaluate` wrappers, one script for each, as `evaluate.load` expects. Importing this folder loads none."""

from importlib import import_module
from pathlib import Path
from typing import Any

from robust_vqa.errors import InputError


def module_path(name: str) -> str:
    """Return the script of a metric, for `evaluate.load`."""
    scripts = {path.stem: path for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))}
    if name not in scripts:
        raise InputError(f"There is no metric module named {name!r}. Choose one of {', '.join(scripts)}.")
    return str(scripts[name])


def load(name: str, **options: Any) -> Any:
    """Return a metric as an `evaluate.Metric`, with no download. The options are those of its constructor."""
    script = import_module(f"{__name__}.{Path(module_path(name)).stem}")
    return getattr(script, name.title().replace("_", ""))(**options)

"""Questions and images in one schema, whatever files they came from."""

import importlib
from typing import TYPE_CHECKING, Any

from robust_vqa.data.arguments import DataArguments, add_data_arguments

if TYPE_CHECKING:
    from robust_vqa.data.loading import from_datasets, load_data, load_split
    from robust_vqa.data.schema import VQAData

__all__ = ["DataArguments", "VQAData", "add_data_arguments", "from_datasets", "load_data", "load_split"]


def __getattr__(name: str) -> Any:
    # Importing `datasets` takes a second, which `--help` and opening one picture should not pay.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("robust_vqa.data.loading"), name)

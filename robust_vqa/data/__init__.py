"""Questions and images in one schema, whatever files they came from."""

from typing import TYPE_CHECKING

from robust_vqa.data.arguments import DataArguments, add_data_arguments
from robust_vqa.lazy import import_on_use

if TYPE_CHECKING:
    from robust_vqa.data.loading import from_datasets, load_data, load_split
    from robust_vqa.data.schema import VQAData

__all__ = ["DataArguments", "VQAData", "add_data_arguments", "from_datasets", "load_data", "load_split"]
__getattr__ = import_on_use(
    __name__, VQAData="schema", from_datasets="loading", load_data="loading", load_split="loading"
)

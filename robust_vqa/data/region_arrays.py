"""One image's precomputed regions: checked, and joined with their boxes into the array that models read."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robust_vqa.errors import InputError

FIELDS = {
    "features": ("features", "x"),
    "boxes": ("boxes", "bbox"),
    "width": ("img_w", "image_w", "width"),
    "height": ("img_h", "image_h", "height"),
}


def join_regions(features: Any, boxes: Any, width: Any, height: Any) -> np.ndarray:
    """Return `[regions, channels + 4]` in 16 bits. Boxes go from pixels to shares of the picture."""
    features, boxes = np.asarray(features, np.float32), np.asarray(boxes, np.float32)
    if features.ndim != 2 or not features.size or boxes.shape != (len(features), 4):
        raise ValueError(
            f"features of shape {features.shape} and boxes of shape {boxes.shape} are not [regions, channels] "
            "and [regions, 4]"
        )
    frame = np.array([width, height] * 2, np.float32).reshape(4)
    if not (frame > 0).all():
        raise ValueError(f"the picture's size is {width} x {height}")
    with np.errstate(over="ignore"):
        joined = np.concatenate([features, (boxes / frame).clip(0, 1)], 1, dtype=np.float16)
    if not np.isfinite(joined).all():
        raise ValueError("some values are not finite, or do not fit 16 bits")
    return joined


def read_regions(source: str | os.PathLike[str] | Mapping[str, Any]) -> np.ndarray:
    """Read an npz file, or a mapping with the same entries."""

    def join(arrays: Mapping[str, Any]) -> np.ndarray:
        found = {field: next((name for name in names if name in arrays), None) for field, names in FIELDS.items()}
        if missing := [FIELDS[field][0] for field, name in found.items() if name is None]:
            raise ValueError(f"it lacks {', '.join(missing)}")
        return join_regions(*(arrays[str(name)] for name in found.values()))

    if not isinstance(source, Mapping) and not str(source).lower().endswith(".npz"):
        raise InputError("This model was trained on precomputed region features: give an npz file, not a picture.")
    try:
        if isinstance(source, Mapping):
            return join(source)
        with Path(source).open("rb") as file:
            return join(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        name = "The mapping" if isinstance(source, Mapping) else source
        raise InputError(f"{name} holds no usable regions: {error}.") from error

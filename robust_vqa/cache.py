"""Where derived files live. All of them can be deleted, and are rebuilt on demand."""

import os
from pathlib import Path


def cache_folder(kind: str) -> Path:
    """Return the folder for one kind of derived file, under `ROBUST_VQA_CACHE` or `~/.cache/robust-vqa`."""
    folder = Path(os.environ.get("ROBUST_VQA_CACHE") or "~/.cache/robust-vqa").expanduser().absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder

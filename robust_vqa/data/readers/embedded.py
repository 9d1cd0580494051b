"""Give pictures that are stored inside a table a file of their own, so that a picture is always a path."""

import io
from functools import cache
from pathlib import Path

import xxhash
from PIL import Image

from robust_vqa.cache import cache_folder
from robust_vqa.data.pictures import open_picture
from robust_vqa.data.readers.arrow import atomic_path


class PictureStore:
    """Files named by their content, so that a picture repeated on many rows or in many runs is written once."""

    def __init__(self) -> None:
        self._folder = cache(lambda: cache_folder("pictures"))

    def add(self, picture: bytes | Image.Image) -> Path:
        if isinstance(picture, Image.Image):
            # Hashing the pixels spares encoding a picture again for each question about it.
            shown = open_picture(picture)
            path = self._path(repr(shown.size).encode() + shown.tobytes())
            if not path.exists():
                buffer = io.BytesIO()
                Image.frombytes("RGB", shown.size, shown.tobytes()).save(buffer, "PNG", compress_level=1)
                self._write(path, buffer.getvalue())
        elif not (path := self._path(picture)).exists():
            self._write(path, picture)
        return path

    def _path(self, content: bytes) -> Path:
        return self._folder() / xxhash.xxh3_128_hexdigest(content)

    def _write(self, path: Path, content: bytes) -> None:
        with atomic_path(path) as partial:
            partial.write_bytes(content)

"""Refuse JSON that is nested too deeply, before a parser spends time or stack on it."""

import re
from typing import IO

import numpy as np

from robust_vqa.errors import InputError
from robust_vqa.limits import MAX_JSON_DEPTH

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}\n'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_CHUNK = 2**20


class NestingGuard:
    """Follows the depth through the chunks of one text. Given a file, it is one that checks what is read from it."""

    def __init__(self, place: object, line: int | None = 1, file: IO[bytes] | None = None) -> None:
        self.place, self.line, self.file = place, line, file
        self.depth, self.in_string, self.backslash = 0, False, b""

    def read(self, size: int = -1) -> bytes:
        assert self.file
        self.check(chunk := self.file.read(size))
        return chunk

    def check(self, chunk: bytes) -> None:
        chunk = _ESCAPE.sub(b"", self.backslash + chunk)
        self.backslash = b"\\" * chunk.endswith(b"\\")
        marks = chunk.translate(None, _OTHER_BYTES).replace(b'""', b"")
        if not marks:
            return
        codes = np.frombuffer(marks, np.uint8)
        in_string = np.logical_xor.accumulate(codes == ord('"')) ^ self.in_string
        depths = self.depth + np.cumsum(_STEPS[codes] * ~in_string)
        if depths.max() > MAX_JSON_DEPTH:
            before = marks[: np.argmax(depths > MAX_JSON_DEPTH)]
            line = "" if self.line is None else ", line {}".format(self.line + before.count(b"\n"))
            raise InputError(f"{self.place}{line} is nested more than {MAX_JSON_DEPTH} levels deep. Flatten it.")
        self.depth, self.in_string = int(depths[-1]), bool(in_string[-1])
        self.line = self.line and self.line + marks.count(b"\n")


def require_shallow(text: str, place: object, first_line: int | None = 1) -> str:
    if len(text) > MAX_JSON_DEPTH and text.count("[") + text.count("{") > MAX_JSON_DEPTH:
        guard = NestingGuard(place, first_line)
        for start in range(0, len(text), _CHUNK):
            guard.check(text[start : start + _CHUNK].encode(errors="replace"))
    return text

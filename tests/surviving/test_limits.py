"""Input past the stated limits is refused quickly, by its row, in little memory. Input at them is read."""

import io
import json
import struct
import time
import tracemalloc
import zlib
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from robust_vqa.data import DataArguments, load_split, pictures
from robust_vqa.data.readers import nesting
from robust_vqa.errors import InputError

ROW = {"image": "0.png", "question": "What?", "answer": "red"}
TEXT = st.text('[]{}"\\\n a', max_size=6)
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3))


@contextmanager
def capped(seconds=10, megabytes=200):
    tracemalloc.start()
    start = time.process_time()
    try:
        yield
        assert time.process_time() - start < seconds and tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()


def depth(value):
    items = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + max(map(depth, items), default=0)


@given(VALUES, st.integers(1, 9))
def test_the_guard_finds_the_depth_wherever_the_chunks_end(value, size):
    def passes(levels):
        text = ("[" * levels + json.dumps(value) + "]" * levels).encode()
        guard = nesting.NestingGuard("file", file=io.BytesIO(text))
        try:
            return b"".join(iter(lambda: guard.read(size), b"")) == text
        except InputError:
            return False

    assert passes(100 - depth(value)) and not passes(101 - depth(value))


@pytest.mark.parametrize("levels", [101, 5_000_000])
@pytest.mark.parametrize("form", ["lines", "list", "object", "objects", "predictions"])
def test_deep_json_is_refused_by_its_line(refused, colour_data, tmp_path, form, levels):
    deep = json.dumps(ROW)[:-1] + ', "extra": ' + "[" * levels + "]" * levels + "}"
    texts = {"lines": f"{json.dumps(ROW)}\n{deep}", "list": f"[\n{deep}]", "predictions": f"[\n{deep}]"}
    (path := tmp_path / "deep.json").write_text(texts.get(form, f'{{\n"0.png": {deep}}}'))
    command = {
        "objects": ["split", "ood", *colour_data, "--objects_file", path, "--output_dir", tmp_path / "out"],
        "predictions": ["score", *colour_data, "--predictions", path],
    }.get(form, ["evaluate", "--model=absent", "--test_file", path])
    with capped():
        assert "deep.json, line 2 is nested more than 100" in refused(*command)


@pytest.mark.parametrize(
    ("question", "answer", "message"),
    [
        ("a" * 10_001, "red", "question has 10,001 characters"),
        ("What?", "a" * 10_001, "answer has 10,001 characters"),
        ("a" * 20_000_000, "red", "limit of 10,000 characters"),
        ("What?", "[" * 5000 + "]" * 5000, "nested more than 100"),
    ],
    ids=["question", "answer", "huge", "nested"],
)
def test_long_text_is_refused_by_its_line(tmp_path, question, answer, message):
    (path := tmp_path / "test.csv").write_text(
        f"image,question,answer\n0.png,{'a' * 10_000},red\n0.png,{question},{answer}\n"
    )
    with capped(), pytest.raises(InputError, match=f"line 3: .*{message}"):
        load_split(DataArguments(test_file=str(path)), with_images=False)


def test_a_huge_picture_is_refused_from_its_header(refused, model_flags, colour_data, tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    content = (tmp_path / "19.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 14_000, 14_000) + content[24:29]
    (tmp_path / "19.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    train = "train", *model_flags("updn"), *colour_data, "--output_dir", tmp_path / "run"
    with capped():
        message = refused(*train)
    assert all(part in message for part in ("Question 19-0 of the test split", "19.png", "178,956,970 pixels"))


def test_a_large_picture_is_reduced_and_postscript_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "WORKING_PIXELS", 100)
    assert [pictures.open_for_model(Image.new("RGB", size)).size for size in ((10, 10), (60, 15))] == [
        (10, 10),
        (20, 5),
    ]
    Image.new("RGB", (4, 4)).save(tmp_path / "picture.png", "EPS")
    with pytest.raises(InputError, match="not in a picture format"):
        pictures.open_picture(tmp_path / "picture.png")

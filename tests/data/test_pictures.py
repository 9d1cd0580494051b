import ast
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from robust_vqa.data import pictures
from robust_vqa.data.pictures import open_picture
from robust_vqa.errors import InputError

UPRIGHT = np.arange(2 * 3 * 3, dtype=np.uint8).reshape(2, 3, 3) * 10
# How a camera stores the upright picture under each orientation, from the EXIF standard's table.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


def encode(picture, kind, **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def shown(source):
    picture = open_picture(source)
    assert picture.mode == "RGB"
    return np.asarray(picture).astype(int)


def orientation_tag(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("mode", "stored", "kind", "expected"),
    [
        ("L", 90, "JPEG", (90, 90, 90)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("CMYK", (255, 0, 0, 0), "JPEG", (0, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "TIFF", (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), "PNG", (255, 127, 127)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("I;16", 257 * 100, "PNG", (100, 100, 100)),
        ("I;16B", 257 * 100, "TIFF", (100, 100, 100)),
        ("I;16", 257 * 100, "PPM", (100, 100, 100)),
        ("F", 0.2, "TIFF", (51, 51, 51)),
    ],
)
def test_colours_are_those_that_a_viewer_shows(mode, stored, kind, expected):
    assert np.abs(shown(encode(Image.new(mode, (8, 8), stored), kind)) - expected).max() <= 1


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_a_transparent_palette_entry_is_white(kind):
    picture = Image.frombytes("P", (2, 1), bytes([0, 1]))
    picture.putpalette([0, 0, 0, 0, 0, 255])
    assert shown(encode(picture, kind, transparency=0)).tolist() == [[[255, 255, 255], [0, 0, 255]]]


def test_32_bit_values_are_stretched_over_their_range():
    picture = Image.fromarray(np.array([[-1000, 0, 4000]], np.int32))
    assert shown(encode(picture, "TIFF"))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_every_orientation_comes_out_upright(kind):
    for orientation, stored in STORED.items():
        content = encode(Image.fromarray(stored), kind, exif=orientation_tag(orientation))
        assert shown(content).tolist() == UPRIGHT.tolist(), orientation


def test_a_photograph_is_turned_once_however_it_is_given(write):
    large = STORED[6].repeat(16, 0).repeat(16, 1)
    content = encode(Image.fromarray(large), "JPEG", exif=orientation_tag(6), quality=100, subsampling=0)
    path = write("photo.jpg", content)
    for source in (content, path, Path(path), Image.open(io.BytesIO(content)), open_picture(path)):
        assert np.abs(shown(source)[8::16, 8::16] - UPRIGHT).max() <= 2


def test_unreadable_pictures_are_named_with_a_remedy(write, tmp_path):
    whole = encode(Image.effect_noise((64, 64), 50), "JPEG")
    for source, message in [
        (write("cut.jpg", whole[: len(whole) // 2]), r"cut\.jpg cannot be read .*Replace it"),
        (write("page.jpg", "<html>"), r"page\.jpg is not in a picture format .*Save it as"),
        (tmp_path / "absent.jpg", r"absent\.jpg does not exist"),
        (np.zeros((2, 2)), "not ndarray"),
    ]:
        with pytest.raises(InputError, match=message):
            open_picture(source)


def test_the_module_needs_only_what_a_checkpoint_can_carry():
    nodes = list(ast.walk(ast.parse(Path(pictures.__file__).read_text())))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert imported - sys.stdlib_module_names <= {
        "collections.abc",
        "numpy",
        "PIL",
        "robust_vqa.errors",
        "robust_vqa.limits",
    }

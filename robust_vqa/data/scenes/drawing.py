"""Pictures of scenes. Shapes are inequalities, so the pixels do not depend on a graphics library's rasteriser."""

from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image

from robust_vqa.data.scenes.world import IMAGE_SIZE, Thing

BACKGROUND = (128, 128, 128)
RGB = {
    "red": (225, 25, 25),
    "green": (20, 170, 40),
    "blue": (25, 55, 235),
    "yellow": (250, 225, 20),
    "pink": (255, 115, 215),
    "cyan": (40, 230, 240),
    "white": (255, 255, 255),
    "black": (0, 0, 0),
}
_SUPERSAMPLING = 3


def _star(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # A pentagram is where a point lies on the inner side of at least four of its five lines.
    normals = np.arange(5) * 2 * np.pi / 5
    return np.sum([x * np.sin(angle) + (0.1 - y) * np.cos(angle) <= 0.325 for angle in normals], axis=0) >= 4


def _heart(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (np.hypot(abs(x) - 0.47, y + 0.45) <= 0.53) | ((y >= -0.2) & (abs(x) <= 0.77 * (1 - y)))


# Each fills the square from -1 to 1, with y pointing down.
_INSIDE: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "circle": lambda x, y: np.hypot(x, y) <= 1,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) <= 0.9,
    "triangle": lambda x, y: 2 * abs(x) <= y + 1,
    "star": _star,
    "cross": lambda x, y: np.minimum(abs(x), abs(y)) <= 0.3,
    "ring": lambda x, y: abs(np.hypot(x, y) - 0.78) <= 0.22,
    "heart": _heart,
    "moon": lambda x, y: (np.hypot(x, y) <= 1) & (np.hypot(x - 0.55, y + 0.25) >= 0.85),
}


@cache
def _mask(shape: str, side: int) -> Image.Image:
    axis = (np.arange(side * _SUPERSAMPLING) + 0.5) * 2 / (side * _SUPERSAMPLING) - 1
    inside = _INSIDE[shape](*np.meshgrid(axis, axis))
    coverage = inside.reshape(side, _SUPERSAMPLING, side, _SUPERSAMPLING).mean(axis=(1, 3))
    return Image.fromarray((255 * coverage).round().astype(np.uint8))


def draw_picture(scene: list[Thing]) -> Image.Image:
    picture = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), BACKGROUND)
    for thing in scene:
        picture.paste(RGB[thing.color], thing.box, _mask(thing.shape, thing.box[2] - thing.box[0]))
    return picture

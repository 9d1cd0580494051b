"""What a scene holds, and what a seed plants: the held-out pairs and the common answers."""

import random
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

IMAGE_SIZE = 224
VALUES = {
    "size": ("small", "large"),
    "color": ("red", "green", "blue", "yellow", "pink", "cyan", "white", "black"),
    "shape": ("circle", "square", "triangle", "star", "cross", "ring", "heart", "moon"),
}
ANSWERS = VALUES | {
    "count": ("0", "1", "2", "3", "4"),
    "exist": ("yes", "no"),
    "verify": ("yes", "no"),
    "relation": ("yes", "no"),
}
CELL = IMAGE_SIZE // 2  # each object has one quarter of the picture to itself
_SIDES = {"small": range(56, 65, 2), "large": range(96, 105, 2)}
# A held-out pair's two words never share a training question. Each group of pairs is kept apart in these ways too.
_GROUPS = ((("LL",), ("LL", "LV")), (("LL", "VV", "LV"), ("LL", "VV")))


class Draws:
    """Random choices built on `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, *key: object) -> None:
        self._next = random.Random("/".join(map(str, key))).random

    def chance(self, probability: float) -> bool:
        return self._next() < probability

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self._next() * len(options))]

    def shuffled(self, options: Sequence[T]) -> list[T]:
        return sorted(options, key=lambda _: self._next())


class Thing(NamedTuple):
    size: str
    color: str
    shape: str
    box: tuple[int, int, int, int]  # left, top, right, bottom

    @property
    def labels(self) -> tuple[str, str, str]:
        return self.size, self.color, self.shape


class HeldOutPair(NamedTuple):
    """A colour and a shape that never meet in training, in each of the ways that `kinds` names."""

    color: str
    shape: str
    kinds: tuple[str, ...]

    def novelty(self, words: Collection[str], labels: Collection[str]) -> list[str]:
        """Return the held-out ways in which the pair meets, given a question's words and its image's labels."""
        color, shape = self.color, self.shape
        meets = {
            "LL": color in words and shape in words,
            "VV": color in labels and shape in labels,
            "LV": (color in words and shape in labels) or (shape in words and color in labels),
        }
        return [kind for kind in self.kinds if meets[kind]]


def held_out_pairs(seed: int) -> list[HeldOutPair]:
    """Return a seed's 16 pairs. Every colour and every shape is in two, so that none is rarer for being held out."""
    draws = Draws(seed, "pairs")
    colors, shapes = draws.shuffled(VALUES["color"]), draws.shuffled(VALUES["shape"])
    # Two diagonals of the table, grouped so that each colour and each shape has one VV pair and one LV pair.
    return [
        HeldOutPair(color, shapes[(row + 2 * diagonal) % len(shapes)], _GROUPS[diagonal][row % 2])
        for diagonal in (0, 1)
        for row, color in enumerate(colors)
    ]


def common_answers(seed: int) -> dict[str, list[str]]:
    """Return the half of each question type's answers that a seed's training split favours."""
    draws = Draws(seed, "prior")
    return {kind: draws.shuffled(answers)[: len(answers) // 2] for kind, answers in ANSWERS.items()}


def draw_scene(draws: Draws, focus: HeldOutPair | None = None, apart: bool = False) -> list[Thing]:
    """Return two to four objects, one of which has the colour and shape of `focus`; if `apart`, two share them out."""

    def other(attribute: str, value: str = "") -> str:
        return draws.pick([option for option in VALUES[attribute] if option != value])

    color, shape = (focus.color, focus.shape) if focus else (other("color"), other("shape"))
    looks = [] if apart else [(color, shape)]
    if apart or draws.chance(0.5):
        # Look-alikes, so that neither the colour nor the shape alone picks the first object out.
        looks += [(color, other("shape", shape)), (other("color", color), shape)]
    count = draws.pick((2, 3, 3, 4))
    looks += [(other("color"), other("shape")) for _ in range(count - len(looks))]

    things = []
    for (color, shape), cell in zip(looks, draws.shuffled(range(4)), strict=False):
        size = other("size")
        side = draws.pick(_SIDES[size])
        left, top = (CELL * index + draws.pick(range(3, CELL - side - 2)) for index in divmod(cell, 2))
        things.append(Thing(size, color, shape, (left, top, left + side, top + side)))
    return sorted(things, key=lambda thing: thing.box)  # the order must not give the focus away

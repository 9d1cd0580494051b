"""Question templates. Each draws one question about a scene, or none where its draw would be ambiguous."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from robust_vqa.data.scenes.world import CELL, VALUES, Draws, Thing

# Values by attribute, in the order in which English says them: size, colour, shape.
Description = dict[str, str]

_PHRASINGS = {
    "size": ("What size is the {}?", "How big is the {}?"),
    "color": ("What color is the {}?", "What colour is the {}?", "What is the color of the {}?"),
    "shape": ("What shape is the {}?", "What is the shape of the {}?"),
    "exist": ("Is there a {}?", "Do you see a {}?"),
    "count": ("How many {} are there?", "How many {} do you see?"),
}
# The axis of the box, and the half of the picture that the subject is in.
_RELATIONS = {"to the left of": (0, 0), "to the right of": (0, 1), "above": (1, 0), "below": (1, 1)}
_EXIST_ATTRIBUTES = (
    ("color",),
    ("shape",),
    ("color", "shape"),
    ("color", "shape"),
    ("size", "color"),
    ("size", "shape"),
    ("size", "color", "shape"),
)
_COUNT_ATTRIBUTES = ((), ("size",), ("color",), ("color",), ("shape",), ("shape",), ("color", "shape"))


class Question(NamedTuple):
    text: str
    answer: str
    words: tuple[str, ...]  # the sizes, colours and shapes that it names, which also identify it within its type


def _matches(scene: list[Thing], description: Description) -> int:
    values = set(description.values())
    return sum(values.issubset(thing.labels) for thing in scene)


def _phrase(description: Description) -> str:
    return " ".join((description | {"shape": description.get("shape", "object")}).values())


def _refer(draws: Draws, scene: list[Thing], thing: Thing, without: str = "") -> Description | None:
    """Describe `thing` so that nothing else fits and no word could be dropped: every word has to be understood."""
    description = {attribute: getattr(thing, attribute) for attribute in VALUES if attribute != without}
    if _matches(scene, description) > 1:
        return None
    for attribute in draws.shuffled(list(description)):
        shorter = {key: value for key, value in description.items() if key != attribute}
        if _matches(scene, shorter) == 1:
            description = shorter
    return description


def _wrong_value(draws: Draws, scene: list[Thing], thing: Thing, attribute: str) -> str:
    """Return a value that `thing` lacks. Often another object has it, so that spotting it is not enough."""
    present = [getattr(other, attribute) for other in scene] if draws.chance(0.5) else []
    own = getattr(thing, attribute)
    return draws.pick([value for value in present if value != own] or [v for v in VALUES[attribute] if v != own])


def _probe(draws: Draws, scene: list[Thing], attributes: tuple[str, ...], miss: float) -> Description:
    """Describe one of the objects, getting one attribute wrong with probability `miss`."""
    thing = draws.pick(scene)
    description = {attribute: getattr(thing, attribute) for attribute in attributes}
    if attributes and draws.chance(miss):
        attribute = draws.pick(attributes)
        description[attribute] = _wrong_value(draws, scene, thing, attribute)
    return description


def _yes_or_no(truth: bool) -> str:
    return "yes" if truth else "no"


def _query(attribute: str, draws: Draws, scene: list[Thing]) -> Question | None:
    thing = draws.pick(scene)
    if not (subject := _refer(draws, scene, thing, without=attribute)):
        return None
    text = draws.pick(_PHRASINGS[attribute]).format(_phrase(subject))
    return Question(text, getattr(thing, attribute), tuple(subject.values()))


def _verify(draws: Draws, scene: list[Thing]) -> Question | None:
    thing, attribute = draws.pick(scene), draws.pick(list(VALUES))
    if not (subject := _refer(draws, scene, thing, without=attribute)):
        return None
    truth = draws.chance(0.5)
    value = getattr(thing, attribute) if truth else _wrong_value(draws, scene, thing, attribute)
    text = f"Is the {_phrase(subject)} {'a ' if attribute == 'shape' else ''}{value}?"
    return Question(text, _yes_or_no(truth), (*subject.values(), value))


def _exist(draws: Draws, scene: list[Thing]) -> Question:
    # More than half are altered, since an altered description often fits another object.
    sought = _probe(draws, scene, draws.pick(_EXIST_ATTRIBUTES), miss=0.7)
    text = draws.pick(_PHRASINGS["exist"]).format(_phrase(sought))
    return Question(text, _yes_or_no(_matches(scene, sought) > 0), tuple(sought.values()))


def _count(draws: Draws, scene: list[Thing]) -> Question:
    sought = _probe(draws, scene, draws.pick(_COUNT_ATTRIBUTES), miss=0.5)
    phrase = _phrase(sought)
    text = draws.pick(_PHRASINGS["count"]).format(phrase + ("es" if phrase.endswith("s") else "s"))
    return Question(text, str(_matches(scene, sought)), tuple(sought.values()))


def _relation(draws: Draws, scene: list[Thing]) -> Question | None:
    first, second = draws.shuffled(scene)[:2]
    relation = draws.pick(list(_RELATIONS))
    axis, half = _RELATIONS[relation]
    if first.box[axis] // CELL == second.box[axis] // CELL:
        return None
    subject, landmark = _refer(draws, scene, first), _refer(draws, scene, second)
    if not subject or not landmark:
        return None
    text = f"Is the {_phrase(subject)} {relation} the {_phrase(landmark)}?"
    return Question(text, _yes_or_no(first.box[axis] // CELL == half), (*subject.values(), *landmark.values()))


# By question type: the template, and the most questions of that type that one image gets.
TEMPLATES: dict[str, tuple[Callable[[Draws, list[Thing]], Question | None], int]] = {
    "color": (partial(_query, "color"), 3),
    "shape": (partial(_query, "shape"), 3),
    "size": (partial(_query, "size"), 1),
    "verify": (_verify, 2),
    "exist": (_exist, 2),
    "count": (_count, 2),
    "relation": (_relation, 1),
}

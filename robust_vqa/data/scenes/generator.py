"""Scenes and their questions for each split, with the prior and the held-out pairs planted."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

from robust_vqa.data.scenes.questions import TEMPLATES, Question
from robust_vqa.data.scenes.world import Draws, HeldOutPair, Thing, common_answers, draw_scene, held_out_pairs

_RARE_ANSWER_RATE = 0.25
_ATTEMPTS = 5  # draws for each question wanted
_COMPOSITIONAL_ATTEMPTS = 20  # few draws happen to be about the held-out pair

# A scene, its labels, and the questions kept about it with their types.
_Example = tuple[list[Thing], set[str], list[tuple[str, Question]]]


def generate(seed: int, sizes: dict[str, int]) -> Iterator[tuple[str, int, list[Thing], list[dict[str, Any]]]]:
    """Yield the split, index, objects and questions of each image. `sizes` counts images by split, `train` first."""
    pairs, common = held_out_pairs(seed), common_answers(seed)
    allowed = {frozenset((pair.color, pair.shape)) for pair in pairs}
    for split, size in sizes.items():
        for index in range(size):
            draws = Draws(seed, split, index)
            lap, position = divmod(index, len(pairs))
            focus = pairs[position]
            rows: list[dict[str, Any]] = []
            while not rows:
                if split == "test_compositional":
                    # A quarter of the scenes have the colour and the shape on different objects, or "yes" would do.
                    scene, labels, asked = _compositional(draws, pairs, focus, apart=(lap + position) % 4 == 3)
                else:
                    scene, labels, asked = _familiar(draws, pairs, common, shifted=split == "test_shifted")
                for kind, question in asked:
                    # Two colours or two shapes share only relation questions, so training can miss a pair by chance.
                    word_pairs = set(map(frozenset, combinations(set(question.words), 2)))
                    if split == "train":
                        allowed |= word_pairs
                    if word_pairs <= allowed:
                        row = {"question": question.text, "answers": [question.answer], "question_type": kind}
                        rows.append(row | {"subset": "+".join(focus.novelty(question.words, labels))})
            yield split, index, scene, rows


def _familiar(draws: Draws, pairs: list[HeldOutPair], common: dict[str, list[str]], shifted: bool) -> _Example:
    scene, labels = _scene_avoiding(pairs, lambda: draw_scene(draws))

    def keep(kind: str, question: Question) -> bool:
        favoured = (question.answer in common[kind]) != shifted
        return (favoured or draws.chance(_RARE_ANSWER_RATE)) and not _meets(pairs, question.words, labels)

    return scene, labels, list(_ask(draws, scene, keep, _ATTEMPTS))


def _compositional(draws: Draws, pairs: list[HeldOutPair], focus: HeldOutPair, apart: bool) -> _Example:
    others = [pair for pair in pairs if pair != focus]
    scene, labels = _scene_avoiding(others, lambda: draw_scene(draws, focus, apart))

    def keep(kind: str, question: Question) -> bool:
        # The pair has to matter: the question names both halves, or names one and asks for the other's attribute.
        color, shape = focus.color in question.words, focus.shape in question.words
        matters = (color and shape) or (color and kind == "shape") or (shape and kind == "color")
        return matters and _meets([focus], question.words, labels) and not _meets(others, question.words, labels)

    return scene, labels, list(_ask(draws, scene, keep, _COMPOSITIONAL_ATTEMPTS))


def _meets(pairs: list[HeldOutPair], words: tuple[str, ...], labels: set[str]) -> bool:
    present = labels.union(words)
    return any(pair.novelty(words, labels) for pair in pairs if pair.color in present and pair.shape in present)


def _scene_avoiding(pairs: list[HeldOutPair], draw: Callable[[], list[Thing]]) -> tuple[list[Thing], set[str]]:
    while True:
        scene = draw()
        labels = {label for thing in scene for label in thing.labels}
        if not _meets(pairs, (), labels):
            return scene, labels


def _ask(
    draws: Draws, scene: list[Thing], keep: Callable[[str, Question], bool], attempts: int
) -> Iterator[tuple[str, Question]]:
    for kind, (template, wanted) in TEMPLATES.items():
        # Each question is judged once, or retries would let the rare answers back in.
        judged = set()
        for _ in range(attempts * wanted):
            question = template(draws, scene)
            if question is None or question.words in judged:
                continue
            judged.add(question.words)
            if keep(kind, question):
                yield kind, question
                wanted -= 1
                if not wanted:
                    break

"""Say in words what the figures show."""

from collections.abc import Mapping
from typing import Any

from robust_vqa_cli.comparison.views import BALANCED, COMPOSITIONAL, IN_DISTRIBUTION, SHIFTED

Figures = Mapping[str, Mapping[str, Any]]  # by view


def verdict(figures: Figures, floors: Mapping[str, Figures], uses_pictures: bool, seeds: int) -> str:
    main = {title: figures[title] for title in (IN_DISTRIBUTION, BALANCED, SHIFTED, COMPOSITIONAL) if title in figures}
    changes = {title: figure["difference"] for title, figure in main.items() if figure["measurable"]}
    higher = [title for title, change in changes.items() if change > 0]
    lower = [title for title, change in changes.items() if change < 0]

    if not changes:
        sentences = ["No measurable difference from the baseline."]
    else:
        only_shifted = higher == [SHIFTED]
        opening = "It may only guess differently." if only_shifted else "It helps." if higher else "It hurts."
        sentences = [
            "It helps in some ways, and hurts in others." if higher and lower and not only_shifted else opening
        ]
        for word, titles in (("higher", higher), ("lower", lower)):
            if titles:
                listed = ", ".join(f"{title} ({changes[title]:+.1f})" for title in titles)
                sentences.append(f"Accuracy is {word}: {listed}.")
        if same := [title for title in main if title not in changes]:
            sentences.append(f"There is no measurable difference in: {', '.join(same)}.")
    if SHIFTED in higher:
        best = max(floors, key=lambda name: floors[name][SHIFTED]["accuracy"])
        if (floor := floors[best][SHIFTED]["accuracy"]) >= figures[SHIFTED]["accuracy"]:
            sentences.append(f"Under shift it does not beat a floor, {best} ({floor:.1f}).")
    if not uses_pictures:
        sentences.append("It does no measurably worse with the wrong pictures.")
    if seeds == 1:
        sentences.append("This rests on one seed, and another may differ.")
    return " ".join(sentences)

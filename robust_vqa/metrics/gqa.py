"""GQA's figures beyond accuracy (Hudson and Manning, CVPR 2019)."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from robust_vqa.metrics.breakdowns import percent

_COMMON_CHOICES = ("color", "material", "shape")


def distribution(predictions: Sequence[str], answers: Sequence[str], groups: Sequence[str | None]) -> float | None:
    """Compare predicted and true answer counts by chi-square in each group, weighted by size. Lower is better.

    Questions whose group is None take no part; the result is None if that is all of them.
    """
    sizes = Counter(group for group in groups if group is not None)
    if not sizes:
        return None
    predicted = Counter(zip(groups, predictions, strict=True))
    total = sum(
        sizes[group] * (predicted[group, answer] - expected) ** 2 / expected
        for (group, answer), expected in Counter(zip(groups, answers, strict=True)).items()
        if group is not None
    )
    return total / sizes.total() / 100


def within_choices(
    predictions: Sequence[str], choices: Sequence[Collection[str]], detailed_types: Sequence[str | None]
) -> float:
    """Return the percentage of predictions among their question's choices: validity, or plausibility."""
    return percent(
        prediction in (_COMMON_CHOICES if "Common" in (detailed_type or "") else allowed)
        for prediction, allowed, detailed_type in zip(predictions, choices, detailed_types, strict=True)
    )


def entailments(
    predictions: Mapping[str, str], answers: Mapping[str, str], entailed: Mapping[str, Sequence[str] | None]
) -> list[list[str]]:
    """List, for each correctly answered question that entails others, the ids of those others."""
    groups = (
        [other for other in others if other != question_id]
        for question_id, others in entailed.items()
        if others and predictions[question_id] == answers[question_id]
    )
    return [group for group in groups if group]


def consistency(
    predictions: Mapping[str, str], answers: Mapping[str, str], entailed: Mapping[str, Sequence[str] | None]
) -> float | None:
    """Average, over correctly answered questions, the accuracy on the questions that each entails.

    All three are keyed by question id: `entailed` by the balanced questions, the others by all questions. The result
    is None if nothing is entailed, or if an entailed question lacks a prediction or an answer.
    """
    groups = entailments(predictions, answers, entailed)
    if not groups or not all(other in predictions and other in answers for group in groups for other in group):
        return None
    return percent(fmean([predictions[other] == answers[other] for other in group]) for group in groups)

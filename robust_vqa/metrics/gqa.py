"""GQA's figures beyond accuracy (Hudson and Manning, CVPR 2019)."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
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


def within_choices(prediction: str, choices: Collection[str], detailed_type: str | None) -> bool:
    """Say whether a prediction is among a question's valid, or plausible, answers."""
    return prediction in (_COMMON_CHOICES if "Common" in (detailed_type or "") else choices)


def entailments(ids: Iterable[str], correct: Iterable[float], entailed: Iterable[list[str] | None]) -> list[list[str]]:
    """List, for each correctly answered question that entails others, the ids of those others."""
    others = (
        [other for other in implied if other != question_id]
        for question_id, is_correct, implied in zip(ids, correct, entailed, strict=True)
        if is_correct and implied
    )
    return [group for group in others if group]


def consistency(groups: Sequence[Sequence[str]], predictions: Mapping[str, str], answers: Mapping[str, str]) -> float:
    """Average, over the groups that `entailments` gives, the accuracy within each."""
    return percent(fmean([predictions[other] == answers[other] for other in group]) for group in groups)

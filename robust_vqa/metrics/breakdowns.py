"""Accuracy by group, from the scores of single questions."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, TypeVar

Group = TypeVar("Group", bound=Hashable)

_LEVELS = {"ll": 1, "vv": 1, "lv": 1, "ll_vv": 2, "ll_lv": 2, "vv_lv": 2, "ll_vv_lv": 3}


def percent(scores: Iterable[float]) -> float:
    return 100 * fmean(scores)


def _gather(scores: Iterable[float], groups: Iterable[Group]) -> dict[Group, list[float]]:
    gathered = defaultdict(list)
    for score, group in zip(scores, groups, strict=True):
        gathered[group].append(score)
    return gathered


def _by_name(scores: Sequence[float], labels: Iterable[Any]) -> dict[str, list[float]]:
    """Group scores under names fit for keys ("yes/no" -> yes_no), leaving out questions with no label."""
    named: dict[str, list[float]] = defaultdict(list)
    for label, group in _gather(scores, labels).items():
        if label is not None and (name := re.sub(r"\W+", "_", str(label).lower()).strip("_")):
            named[name] += group
    return dict(sorted(named.items()))


def _levels(subsets: Mapping[str, list[float]]) -> dict[str, list[float]]:
    """Pool the compositional splits by how many kinds of novel pair they hold."""
    levels: dict[str, list[float]] = defaultdict(list)
    for name, level in _LEVELS.items():
        if name in subsets:
            levels[f"level_{level}"] += subsets[name]
    return levels


def answer_balanced(scores: Sequence[float], answers: Sequence[str], question_types: Sequence[str | None]) -> float:
    """Average the per-answer accuracies within each question type, then weight the types by size."""
    by_type = defaultdict(list)
    for (question_type, _), group in _gather(scores, zip(question_types, answers, strict=True)).items():
        by_type[question_type].append(group)
    return fmean(
        [percent(map(fmean, groups)) for groups in by_type.values()],
        weights=[sum(map(len, groups)) for groups in by_type.values()],
    )


def breakdowns(scores: Sequence[float], columns: Mapping[str, Sequence[Any]]) -> dict[str, float]:
    """Return `accuracy_<group>` and `questions_<group>` for each group that the columns name, and GQA-OOD's `delta`."""
    tables = {}
    if "structural_type" in columns and "answer_type" not in columns:
        kinds = (kind and ("open" if kind == "query" else "binary") for kind in columns["structural_type"])
        tables["answer_type"] = _by_name(scores, kinds)
    for column in ("answer_type", "subset", "structural_type", "semantic_type"):
        if column in columns:
            tables[column] = _by_name(scores, columns[column])
    subsets = tables.get("subset", {})
    subsets.update(_levels(subsets))

    figures: dict[str, float] = {}
    for column, table in tables.items():
        for name, group in table.items():
            if f"accuracy_{name}" in figures:  # two columns may both have an "other"
                name = f"{column}_{name}"
            figures[f"accuracy_{name}"] = percent(group)
            figures[f"questions_{name}"] = len(group)
    if "head" in subsets and any(subsets.get("tail", ())):
        figures["delta"] = 100 * (fmean(subsets["head"]) / fmean(subsets["tail"]) - 1)
    return figures

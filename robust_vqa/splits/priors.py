"""Splits whose answer priors differ from training's: the VQA-CP, SLAKE-LB and GQA-OOD recipes, on any data."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean, pstdev
from typing import Any, TypeVar

import pyarrow as pa

from robust_vqa.data.readers.arrow import with_column
from robust_vqa.errors import InputError
from robust_vqa.metrics.rules import rule_for
from robust_vqa.splits.pool import BuiltSplit, seeded_order

logger = logging.getLogger(__name__)

Key = TypeVar("Key", bound=Hashable)

_SLAKE_LB_TYPES = {"What": "What", "In": "What", "Where": "Where", "Which": "Which", "How": "How"}
_SLAKE_UNANSWERED = "1622"


def main_answers(table: pa.Table, metric: str) -> list[str]:
    """Return each row's commonest answer, with the spellings that the metric takes for one answer merged."""
    return list(map(rule_for(metric).main_key, table["answers"].to_pylist()))


def as_slake_lb(table: pa.Table) -> pa.Table:
    """Give SLAKE's English rows the five question types of SLAKE-LB, and its answer to the one unanswered row."""
    types = [_SLAKE_LB_TYPES.get(question.split()[0], "yes/no") for question in table["question"].to_pylist()]
    answers = [
        ["No"] if row["question_id"] == _SLAKE_UNANSWERED and not row["answers"] else row["answers"]
        for row in table.select(["question_id", "answers"]).to_pylist()
    ]
    table = with_column(table, "answers", pa.array(answers, table["answers"].type))
    return with_column(table, "question_type", pa.array(types))


def changing_priors_split(pool: pa.Table, answers: Sequence[str], mode: str = "groups", seed: int = 0) -> BuiltSplit:
    """Divide a pool into train and test, so that each question type's answers are distributed differently in them.

    `answers` has one answer for each row. `groups` is the recipe of VQA-CP, and `inverted` that of SLAKE-LB.
    """
    types = pool["question_type"].to_pylist()
    groups = _rows_by(zip(types, answers, strict=True))
    if mode == "groups":
        test_rows = _whole_groups(groups, seed)
    elif mode == "inverted":
        test_rows = _inverted(groups, pool["question_id"].to_pylist(), seed)
    else:
        raise InputError(f"There is no mode called {mode!r}. Choose groups or inverted.")
    rows = {"train": sorted(set(range(len(pool))).difference(test_rows)), "test": sorted(test_rows)}
    for split, members in rows.items():
        if not members:
            raise InputError(
                f"The {split} split would be empty: {len(pool)} questions in {len(groups)} groups of question type "
                "and answer are too few, or too uneven. Pool more questions, or try the other mode or another seed."
            )

    priors: dict[str, dict[str, Any]] = defaultdict(dict)
    for split, members in rows.items():
        for kind, positions in _rows_by(types[row] for row in members).items():
            counts = Counter(answers[members[position]] for position in positions)
            priors[kind][split] = {"questions": len(positions), "commonest": dict(counts.most_common(3))}
    taught = {answers[row] for row in rows["train"]}
    untaught = sum(answers[row] not in taught for row in rows["test"])
    if untaught > len(test_rows) / 10:
        logger.warning(
            "%d of the %d test questions have an answer that train lacks, which a classifier cannot give.%s",
            *(untaught, len(test_rows), " --mode inverted shares answers between the two." * (mode == "groups")),
        )
    report = {
        "mode": mode,
        "groups": len(groups),
        "test_answers_not_in_train": untaught,
        "question_types": dict(sorted(priors.items())),
    }
    return BuiltSplit({split: pool.take(members) for split, members in rows.items()}, report)


def _rows_by(keys: Iterable[Key]) -> dict[Key, list[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return rows


def _whole_groups(groups: dict[tuple[str, str], list[int]], seed: int) -> list[int]:
    """Move whole groups to test until it has a third, reserving for train the groups that teach their words."""
    keys = list(groups)
    keys = [keys[index] for index in seeded_order(["\n".join(key) for key in keys], seed)]
    words = [set(" ".join(key).lower().split()) for key in keys]
    free_with: dict[str, set[int]] = defaultdict(set)
    for group, group_words in enumerate(words):
        for word in group_words:
            free_with[word].add(group)

    def claim(group: int) -> None:
        for word in words[group]:
            free_with[word].remove(group)

    total = sum(map(len, groups.values()))
    test_rows: list[int] = []
    reserved: set[int] = set()
    covered: set[str] = set()
    uncovered: set[str] = set()
    for group, key in enumerate(keys):
        if 3 * len(test_rows) >= total:
            break
        if group in reserved:
            continue
        claim(group)
        test_rows += groups[key]
        # A word that no free group has can never be covered, and would only slow the search.
        uncovered = {word for word in (uncovered | words[group]) - covered if free_with[word]}
        if cover := Counter(other for word in uncovered for other in free_with[word]):
            best = min(cover.items(), key=lambda item: (-item[1], item[0]))[0]
            claim(best)
            reserved.add(best)
            covered |= words[best]
    return test_rows


def _inverted(groups: dict[tuple[str, str], list[int]], ids: Sequence[str], seed: int) -> list[int]:
    """Give each type's commonest answer to train and its second to test, 39 in 40; divide the others four to one."""
    test_rows: list[int] = []
    ranks: Counter[str] = Counter()
    for (kind, _), rows in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])):
        size = len(rows)
        to_train = {0: 39 * size // 40, 1: size - 39 * size // 40}.get(ranks[kind], 4 * size // 5)
        ranks[kind] += 1
        test_rows += [rows[index] for index in seeded_order([ids[row] for row in rows], seed)[to_train:]]
    return test_rows


def out_of_distribution_split(
    pool: pa.Table, answers: Sequence[str], group_by: str | None = None, all_groups: bool = False
) -> BuiltSplit:
    """Keep the groups of questions with the most skewed answers, and mark each row as `head` or `tail` in `subset`.

    `group_by` is a column, by default `local_group` or else `question_type`. `all_groups` keeps the even ones too.
    """
    group_by = group_by or ("local_group" if "local_group" in pool.column_names else "question_type")
    choices = [column.name for column in pool.schema if pa.types.is_string(column.type)]
    if group_by not in choices:
        raise InputError(f"There is no text column {group_by!r} to group by. Choose from: {', '.join(choices)}.")
    groups = _rows_by(pool[group_by].to_pylist())
    ungrouped = groups.pop(None, [])
    if not groups:
        raise InputError(f"No answered question has a {group_by}. Name another column with --group_by.")

    counts = {group: Counter(answers[row] for row in rows) for group, rows in groups.items()}
    evenness = {group: _normalised_entropy(list(count.values())) for group, count in counts.items()}
    threshold = fmean(evenness.values()) - pstdev(evenness.values())
    # With two groups the threshold equals the lower entropy, and rounding must not decide.
    kept = [group for group in groups if all_groups or evenness[group] <= threshold + 1e-9]
    if not kept:
        raise InputError(
            f"None of the {len(groups)} groups by {group_by} is a standard deviation more skewed than their mean. "
            "Add --all_groups to keep them all, or name another column with --group_by."
        )

    # Tail answers have under 1.2 times the group's mean count, compared in whole numbers.
    labels = {
        row: "tail" if 5 * counts[group][answers[row]] * len(counts[group]) < 6 * len(groups[group]) else "head"
        for group in kept
        for row in groups[group]
    }
    rows = sorted(labels)
    subsets = [labels[row] for row in rows]
    report = {
        "group_by": group_by,
        "candidates": len(pool),
        "candidates_without_group": len(ungrouped),
        "groups": len(groups),
        "groups_kept": len(kept),
        "entropy_threshold": None if all_groups else threshold,
        "drawn": {subset: subsets.count(subset) for subset in ("head", "tail")},
    }
    return BuiltSplit({"test": pool.take(rows).append_column("subset", pa.array(subsets))}, report)


def _normalised_entropy(counts: list[int]) -> float:
    if len(counts) == 1:
        return 1.0
    total = sum(counts)
    return -math.fsum(count / total * math.log(count / total) for count in counts) / math.log(len(counts))

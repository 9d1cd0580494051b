import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import entropy

from robust_vqa.errors import InputError
from robust_vqa.splits.pool import seeded_order
from robust_vqa.splits.priors import changing_priors_split, main_answers, out_of_distribution_split

TYPES = ["what color", "what is", "is", "how many", "what color is"]
ANSWERS = ["red", "dark red", "dark", "yes", "no", "2"]
group_sizes = st.dictionaries(
    st.tuples(st.sampled_from(TYPES), st.sampled_from(ANSWERS)), st.integers(1, 50), min_size=8
)


def pool_of(table_of, sizes):
    keys = list(Counter(sizes).elements())
    pool = table_of(question_type=[kind for kind, _ in keys], answers=[[answer] for _, answer in keys])
    return pool, [answer for _, answer in keys]


def counts(rows):
    return Counter((row["question_type"], row["answers"][0] if "answers" in row else row["answer"]) for row in rows)


def greedy_test_groups(sizes, seed):
    """VQA-CP's recipe as it is worded, recomputing everything at each step."""

    def words(groups):
        return {word for group in groups for word in " ".join(group).split()}

    free = [list(sizes)[index] for index in seeded_order(["\n".join(group) for group in sizes], seed)]
    train, test = [], []
    while free and sum(sizes[group] for group in test) < sum(sizes.values()) / 3:
        test.append(free.pop(0))
        covers = [len(words([group]) & (words(test) - words(train))) for group in free]
        if any(covers):
            train.append(free.pop(covers.index(max(covers))))
    return test


@given(group_sizes, st.integers(0, 5))
def test_groups_mode_follows_the_recipe_and_divides_no_group(table_of, sizes, seed):
    expected = {group: sizes[group] for group in greedy_test_groups(sizes, seed)}
    assume(expected != sizes)
    tables = changing_priors_split(*pool_of(table_of, sizes), "groups", seed).tables
    assert counts(tables["test"].to_pylist()) == expected
    assert counts(tables["train"].to_pylist()) == Counter(sizes) - Counter(expected)


def test_inverted_mode_swaps_the_two_commonest_answers(table_of):
    pool, answers = pool_of(table_of, {("is", "yes"): 81, ("is", "no"): 41, ("is", "2"): 11, ("how many", "2"): 40})
    tests = [changing_priors_split(pool, answers, "inverted", seed).tables["test"] for seed in (0, 0, 1)]
    assert counts(tests[0].to_pylist()) == {("is", "yes"): 3, ("is", "no"): 39, ("is", "2"): 3, ("how many", "2"): 1}
    assert tests[0] == tests[1] != tests[2]


def test_inverted_mode_gives_every_count_of_slake_lb(real_data, split):
    _, written = split("cp", "--mode", "inverted", "--dataset", "slake", "--data_dir", real_data / "slake")
    for name, file in (("train", "train"), ("validation", "val"), ("test", "test")):
        assert counts(written[name]) == counts(json.loads((real_data / f"slake_lb/{file}.json").read_text())), name


def test_spellings_and_votes_make_one_answer(table_of):
    assert main_answers(table_of(answers=[["Yes"], ["yes"]]), "exact_match") == ["yes", "yes"]
    assert main_answers(table_of(answers=[["3", "3", "two", "2", "Two"]]), "vqa") == ["2"]


def test_one_group_cannot_be_divided(table_of):
    with pytest.raises(InputError, match="train split would be empty"):
        changing_priors_split(*pool_of(table_of, {("is", "yes"): 9}))


@given(group_sizes)
def test_ood_agrees_with_the_formulas(table_of, sizes):
    groups = {kind: {a: n for (other, a), n in sizes.items() if other == kind} for kind, _ in sizes}
    evenness = {kind: entropy([*g.values()], base=len(g)) if len(g) > 1 else 1 for kind, g in groups.items()}
    limit = np.mean([*evenness.values()]) - np.std([*evenness.values()])
    expected = {
        (kind, answer, "tail" if size < round(1.2 * np.mean([*groups[kind].values()]), 9) else "head"): size
        for (kind, answer), size in sizes.items()
        if evenness[kind] < limit or np.isclose(evenness[kind], limit, rtol=0, atol=1e-9)
    }
    if not expected:
        with pytest.raises(InputError, match="--all_groups"):
            out_of_distribution_split(*pool_of(table_of, sizes))
        return
    rows = out_of_distribution_split(*pool_of(table_of, sizes)).tables["test"].to_pylist()
    assert Counter((row["question_type"], *row["answers"], row["subset"]) for row in rows) == expected


def test_an_answer_at_exactly_the_limit_is_head(table_of):
    built = out_of_distribution_split(*pool_of(table_of, {("is", "yes"): 6, ("is", "no"): 4}), all_groups=True)
    assert built.report["drawn"] == {"head": 6, "tail": 4}


def test_ood_reproduces_the_released_head_and_tail(real_data, split):
    files = {subset: real_data / f"gqa/ood_testdev_{subset}.json" for subset in ("head", "tail")}
    released = {key: subset for subset, file in files.items() for key in json.loads(file.read_text())}
    summary, written = split("ood", "--all_groups", "--dataset", "gqa-ood", "--data_dir", real_data / "gqa")
    assert summary["group_by"] == "local_group"
    assert {row["id"]: row["subset"] for row in written["test"]} == released

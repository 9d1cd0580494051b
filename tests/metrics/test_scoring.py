import json
import logging

import numpy as np
import pytest
from datasets import concatenate_datasets
from hypothesis import given
from hypothesis import strategies as st

from robust_vqa.errors import InputError
from robust_vqa.metrics import balanced_accuracy, distribution, is_labelled, score_answers, score_predictions

letters = st.sampled_from("xyz")


def numbered(*answers):
    return {str(row): answer for row, answer in enumerate(answers)}


@given(st.lists(st.tuples(letters, letters, letters), min_size=1))
def test_balanced_accuracy_is_a_weighted_mean_over_questions(rows):
    predictions, answers, types = map(list, zip(*rows, strict=True))
    total = 0
    for prediction, answer, kind in rows:
        peers = [other for _, other, other_kind in rows if other_kind == kind]
        total += (prediction == answer) * len(peers) / len(set(peers)) / peers.count(answer)
    assert balanced_accuracy(predictions, answers, types) == pytest.approx(100 * total / len(rows))


@pytest.mark.parametrize("guess", ["yes", "no"])
def test_no_constant_guess_raises_balanced_accuracy(guess):
    assert balanced_accuracy([guess] * 10, ["Yes"] + ["yes"] * 8 + ["no"], ["is"] * 10) == 50


def test_balanced_accuracy_files_a_question_under_its_commonest_reference():
    references = [["x", "y", "y"], ["y", "z", "y"], ["x", "x", "z"]]
    assert balanced_accuracy(["y", "q", "x"], references, ["what"] * 3) == 75


@given(st.lists(st.tuples(letters, letters, st.sampled_from(["colour", "", None])), min_size=1))
def test_distribution_agrees_with_count_tables(rows):
    tables = np.zeros((2, 2, 3))  # predicted or true, group, answer
    for prediction, answer, group in rows:
        if group is not None:
            tables[[0, 1], int(bool(group)), ["xyz".index(prediction), "xyz".index(answer)]] += 1
    predicted, true = tables
    chi_square = np.divide((predicted - true) ** 2, true, out=np.zeros_like(true), where=true > 0).sum(1)
    expected = pytest.approx(np.average(chi_square, weights=true.sum(1)) / 100) if true.any() else None
    assert distribution(*zip(*rows, strict=True)) == expected


@given(st.lists(st.tuples(letters, st.lists(letters, max_size=4), st.sampled_from(["head", "tail", None]))))
def test_a_shuffled_split_in_pieces_scores_like_plain_lists(make_data, rows):
    rows = [("x", ["x"], "tail"), *rows]
    predictions, answers, subsets = map(list, zip(*rows, strict=True))
    data = make_data(answers, "vqa", subset=subsets)
    whole = data.splits["test"]
    pieces = [whole.select(range(1, len(rows))), whole.select([0])] if len(rows) > 1 else [whole]
    data.splits["test"] = concatenate_datasets(pieces).shuffle(seed=0)

    kept = [row for row in rows if row[1]]
    guesses, references, kept_subsets = zip(*kept, strict=True)
    expected = score_answers(guesses, references, "vqa", subset=kept_subsets, question_type=["what"] * len(kept))
    expected |= {"metric": "vqa", "unlabelled_questions": len(rows) - len(kept), "unused_predictions": 0}
    assert score_predictions(data, "test", numbered(*predictions)) == pytest.approx(expected)


def test_every_figure_of_a_small_split(make_data):
    data = make_data(
        [["Yes"], ["no"], ["cat"], ["dog"], ["dog"], []],
        answer_type=["yes/no", "Yes/No", "other", "other", None, "number"],
        subset=["head", "tail", "head", "tail", "tail", "head"],
    )
    scores = score_predictions(data, "test", numbered("yes", "no", "cat", "cat", "cat") | {"extra": "no"})
    assert scores == pytest.approx(
        {"metric": "exact_match", "accuracy": 60, "balanced_accuracy": 75, "delta": 200}
        | {"accuracy_yes_no": 100, "accuracy_other": 50, "accuracy_head": 100, "accuracy_tail": 100 / 3}
        | {"questions_yes_no": 2, "questions_other": 2, "questions_head": 2, "questions_tail": 3}
        | {"questions": 5, "unlabelled_questions": 1, "unused_predictions": 1}
    )


def test_delta_is_left_out_when_no_tail_answer_is_right():
    assert "delta" not in score_answers(["x", "x"], ["x", "y"], "gqa-ood", subset=["head", "tail"])


def test_a_group_name_in_two_columns_keeps_both_figures():
    scores = score_answers(["x", "x"], ["x", "y"], "vqa", answer_type=["other", "a"], subset=["a", "other"])
    assert (scores["accuracy_other"], scores["accuracy_subset_other"]) == (100, 0)


def test_compositional_levels_count_unbalanced_questions_too(make_data):
    subsets = ["LL", "LL", "VV", "LV", "LL+VV", "VV+LV"]
    data = make_data([["x"]] * 6, "gqa-mscg", subset=subsets, is_balanced=[False] * 6)
    scores = score_predictions(data, "test", numbered(*"xyxxxy"))
    assert [scores[f"accuracy_{name}"] for name in ("ll", "ll_vv", "level_1", "level_2")] == [50, 100, 75, 50]
    assert "accuracy_level_3" not in scores


@pytest.fixture
def gqa(make_data):
    return make_data(
        [["red"], ["yes"], ["color"], ["no"], ["cat"]],
        "gqa",
        is_balanced=[True, True, True, False, True],
        structural_type=["query", "verify", "compare", "verify", "query"],
        detailed_type=["directOf", "exist", "twoCommon", "exist", "relS"],
        global_group=[None] * 5,
        entailed=[["0", "1", "3"], ["9"], ["2"], ["0"], ["8"]],
    )


def write_keyed(path, records):
    path.write_text(json.dumps(records))
    return path


def test_gqa_scores_balanced_questions_and_leaves_out_what_it_cannot_know(gqa):
    scores = score_predictions(gqa, "test", {"0": "red", "1": "yes", "2": "shape", "4": "Cat"})
    assert [scores[f"accuracy{group}"] for group in ("", "_open", "_binary", "_verify")] == [50, 50, 50, 100]
    assert (scores["questions"], scores["unbalanced_questions"]) == (4, 1)
    assert not {"distribution", "validity", "plausibility", "consistency"} & set(scores)


def test_gqa_validity_plausibility_and_consistency(gqa, tmp_path):
    choices = {str(row): {"valid": ["red", "yes"], "plausible": ["yes"]} for row in range(6)}
    gqa.metric_files["test"] = {
        "choices": write_keyed(tmp_path / "choices.json", choices),
        "all_questions": write_keyed(tmp_path / "all.json", {"9": {"answer": "left"}, "8": {"answer": "no"}}),
    }
    predictions = numbered("red", "yes", "shape", "yes", "dog")
    scores = score_predictions(gqa, "test", predictions | {"9": "left"})
    # Question 0 entails one right and one wrong answer, question 1 a right one; 2 and 4 are wrong themselves.
    assert [scores[key] for key in ("validity", "plausibility", "consistency", "unused_predictions")] == [75, 50, 75, 0]
    assert "consistency" not in score_predictions(gqa, "test", predictions)

    del choices["2"]
    write_keyed(tmp_path / "choices.json", choices)
    with pytest.raises(InputError, match="no choices for 1 questions, such as '2'"):
        score_predictions(gqa, "test", predictions)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ({"007": "x"}, r"1 of the 2 questions .* such as '12'"),
        ({"7": "x", "12": "x"}, "'007' is predicted as 7.*leading zeros"),
        ({"a": "x"}, "ids such as 'a'.*--split"),
    ],
)
def test_missing_predictions_are_errors(make_data, predictions, message):
    with pytest.raises(InputError, match=message):
        score_predictions(make_data([["x"], ["y"]], question_id=["007", "12"]), "test", predictions)


def test_splits_with_nothing_to_score_are_errors(make_data):
    data = make_data([[], []])
    assert not is_labelled(data.splits["test"])
    assert is_labelled(make_data([[], ["x"]]).splits["test"])
    with pytest.raises(InputError, match="unlabelled"):
        score_predictions(data, "test", numbered("x", "y"))
    with pytest.raises(InputError, match="scores balanced questions"):
        score_predictions(make_data([["x"]], "gqa", is_balanced=[False]), "test", numbered("x"))


def test_answers_lost_to_the_official_rule_are_pointed_out(make_data, caplog):
    data = make_data([["Yes"] * 4, ["Yes"] * 3 + ["no"], ["no"] * 4], "vqa")
    with caplog.at_level(logging.INFO, "robust_vqa"):
        score_predictions(data, "test", numbered("yes", "yes", "yes"))
    assert "1 of the answers" in caplog.text

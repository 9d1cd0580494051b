import socket

import evaluate
import pytest

from robust_vqa.errors import InputError
from robust_vqa.metrics import load, module_path

TEN = [["yes"] * 10, ["cat"] * 2 + ["dog"] * 8]
CASES = [
    ("exact_match", ["yes", "dog"], {}, "accuracy", 50),
    ("vqa_accuracy", TEN, {}, "accuracy", 30),
    ("vqa_accuracy_normalized", TEN, {}, "accuracy", 80),
    ("vqa_ce", TEN, {"subset": ["easy", "counterexample"]}, "accuracy_counterexample", 60),
    ("gqa", ["yes", "cat"], {}, "accuracy", 50),
    ("gqa_ood", ["yes", "cat"], {"subset": ["head", "tail"]}, "delta", -100),
    ("gqa_mscg", ["yes", "cat"], {"subset": ["LL", "LL+VV+LV"]}, "accuracy_level_3", 100),
    ("gqa_consistency", ["yes", "cat"], {"question_id": ["1", "2"], "entailed": [[], ["1"]]}, "consistency", 0),
    ("balanced_accuracy", ["no", "cat"], {"question_type": ["is", "what"]}, "balanced_accuracy", 50),
]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a metric used the network"))
    monkeypatch.setattr(evaluate.config, "HF_METRICS_CACHE", tmp_path)


@pytest.mark.parametrize(("name", "references", "columns", "figure", "expected"), CASES)
def test_modules_score_batch_by_batch_from_either_loader(name, references, columns, figure, expected):
    inputs = {"predictions": ["Yes", "cat"], "references": references, **columns}
    metric = load(name)
    assert isinstance(metric, evaluate.Metric)
    for row in range(2):
        metric.add_batch(**{key: values[row : row + 1] for key, values in inputs.items()})
    scores = metric.compute()
    assert scores[figure] == pytest.approx(expected)
    assert evaluate.load(module_path(name)).compute(**inputs) == scores


def test_further_columns_go_to_compute():
    columns = {"structural_type": ["verify", "query"], "valid": [["yes", "no"], ["red"]]}
    scores = load("gqa").compute(predictions=["no", "cat"], references=["yes", "cat"], **columns)
    assert (scores["accuracy_binary"], scores["accuracy_open"], scores["validity"]) == (0, 100, 50)


def test_unknown_names_are_errors():
    with pytest.raises(InputError, match=r"no metric module named 'vqa'.*vqa_accuracy"):
        load("vqa")
    with pytest.raises(InputError, match="column named 'group'"):
        load("gqa").compute(predictions=["no"], references=["no"], group=["x"])

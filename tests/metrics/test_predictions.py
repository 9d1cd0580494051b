import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robust_vqa.errors import InputError
from robust_vqa.metrics import read_predictions, write_predictions


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        path = tmp_path / "predictions.json"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_predictions(path)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        '[{"question_id": 7, "answer": "2"}, {"question_id": "08", "answer": "None"}]',
        '[{"questionId": "7", "prediction": 2}, {"questionId": "08", "prediction": "None"}]',
        '\ufeff{"question_id": 7.0, "answer": 2.0}\r\n\r\n{"Question_ID": " 08", "Answer": "None"}\r\n',
        '{\n "qid": 7,\n "text": "2"\n}\n{\n "id": "08",\n "pred": "None"\n}',
        '{"id": 1, "question_id": 7, "answer": "3", "prediction": "2"}\n{"question_id": "08", "answer": "None"}',
    ],
)
def test_forms_of_the_same_predictions(read, content):
    assert read(content) == {"7": "2", "08": "None"}


def test_numbers_and_flags_are_spelled_as_references_are(read):
    content = '[{"question_id": 12345678901234567891, "answer": 2.50}, {"question_id": 1, "answer": false}]'
    assert read(content) == {"12345678901234567891": "2.5", "1": "no"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"id": 7, "answer": "a"}, {"id": "7", "answer": "a"}]', "record 2: question '7' has been answered"),
        ('{"id": 7, "answer": "a"}\n{"id": 8, "answer": }', "line 2, column 21: not valid JSON"),
        ("question_id,answer\n7,yes\n", "not valid JSON near .question_id,answer.*JSON Lines"),
        ('{"7": "yes"}', "no question id field, only '7'"),
        ('[{"id": 7, "output": "yes"}]', "no answer field, only 'id', 'output'"),
        ('[{"id": 7, "answer": "yes", "text": "no"}]', 'Name that field "prediction"'),
        ('[{"id": 7, "answer": null}]', "'answer' must be a string or a number, not null"),
        ('[{"id": 7, "answer": NaN}]', "not NaN"),
        ('[{"id": 7, "answer": ["yes", 0.9]}]', r'not \["yes", 0.9\]'),
        ('["yes"]', "record 1: it is not an object"),
        ("[]", "holds no predictions"),
        ("[]".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.json cannot be read: No such file"):
        read_predictions(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("name", "metric", "record"),
    [
        ("vqa-v2", "vqa", {"question_id": 12, "answer": "yes"}),
        ("vqa-cp-v2", "vqa-normalized", {"question_id": 12, "answer": "yes"}),
        ("gqa", "exact_match", {"questionId": "12", "prediction": "yes"}),
        ("lmms-lab/GQA", "gqa", {"questionId": "12", "prediction": "yes"}),
        ("own", "vqa", {"question_id": "12", "answer": "yes"}),
    ],
)
def test_unlabelled_splits_are_written_as_the_servers_take_them(make_data, tmp_path, name, metric, record):
    path = tmp_path / "new" / "test_predictions.json"
    write_predictions(path, make_data([[]], metric, name, question_id=["12"]), "test", {"12": "yes", "13": "no"})
    assert json.loads(path.read_text()) == [record]
    assert list(path.parent.iterdir()) == [path]


@given(st.dictionaries(st.text("0123a-", min_size=1), st.text(), min_size=1), st.sampled_from(["gqa", "vqa-v2"]))
def test_what_is_written_is_read_back(make_data, tmp_path_factory, predictions, name):
    path = tmp_path_factory.mktemp("written") / "predictions.json"
    data = make_data([["x"]] * len(predictions), "vqa", name, question_id=list(predictions))
    write_predictions(path, data, "test", predictions)
    assert read_predictions(path) == predictions


def test_a_failed_write_keeps_the_old_file(make_data, tmp_path, monkeypatch):
    def fill_disk(self, text, encoding):
        self.write_bytes(text[:5].encode())
        raise OSError("No space left on device")

    path = tmp_path / "predictions.json"
    data = make_data([["x"]])
    write_predictions(path, data, "test", {"0": "old"})
    with pytest.raises(InputError, match="no prediction"):
        write_predictions(path, data, "test", {})
    monkeypatch.setattr(Path, "write_text", fill_disk)
    with pytest.raises(OSError, match="No space"):
        write_predictions(path, data, "test", {"0": "new"})
    assert read_predictions(path) == {"0": "old"}
    assert list(tmp_path.iterdir()) == [path]

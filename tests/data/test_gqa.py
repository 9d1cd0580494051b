"""GQA, GQA-OOD and GQA-MSCG, and the Arrow cache that their large files go through."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from robust_vqa.data import DataArguments, load_data, load_split
from robust_vqa.data.readers import arrow, gqa
from robust_vqa.errors import InputError

SUBSETS = ["LL", "VV", "LV", "LL+VV", "LL+LV", "VV+LV", "LL+VV+LV"]
RECORD = {
    "semantic": [{"operation": "select", "dependencies": [], "argument": "dog (1)"}],
    "entailed": ["0099"],
    "question": "What color is the dog?",
    "isBalanced": True,
    "groups": {"global": "", "local": None},
    "answer": "red",
    "types": {"detailed": "directOf", "semantic": "attr", "structural": "query"},
}


def records(*ids, **changes):
    return {question_id: RECORD | {"imageId": f"n{question_id}"} | changes for question_id in ids}


def read(folder, split=None, dataset="gqa"):
    data = load_split(DataArguments(dataset, str(folder)), split, with_images=False, with_objects=False)
    return next(iter(data.splits.values())).to_dict()


def test_gqa_as_published(write, draw, tmp_path):
    for tier, question_id in (("train", "01"), ("val", "02"), ("testdev", "03")):
        write(f"{tier}_balanced_questions.json", records(question_id))
        draw(f"images/n{question_id}.jpg")
    dog = {"name": "dog", "x": 1, "y": 2, "w": 3, "h": 4, "attributes": ["red"], "relations": []}
    write("sceneGraphs/val_sceneGraphs.json", {"n02": {"width": 4, "height": 3, "objects": {"7": dog}}})
    choices = write("eval/val_choices.json", {})
    data = load_data(DataArguments("gqa", str(tmp_path)))

    ids = {name: split["question_id"] for name, split in data.splits.items()}
    assert ids == {"train": ["01"], "validation": ["02"], "test": ["03"]}
    assert data.splits["train"][0] == {
        "question_id": "01",
        "image_id": "n01",
        "question": "What color is the dog?",
        "answers": ["red"],
        "question_type": "directOf",
        "structural_type": "query",
        "semantic_type": "attr",
        "detailed_type": "directOf",
        "global_group": "",
        "is_balanced": True,
        "entailed": ["0099"],
    }
    assert data.images["objects"] == [[], [{"name": "dog", "attributes": ["red"], "box": [1, 2, 4, 6]}], []]
    assert data.images["path"][2] == str(tmp_path / "images/n03.jpg")
    assert (data.metric, data.metric_files) == ("gqa", {"validation": {"choices": Path(choices)}})

    (tmp_path / "images/n02.jpg").unlink()
    with pytest.raises(InputError, match=r"val_balanced_questions\.json, question 02: the picture .*--image_dir"):
        load_data(DataArguments("gqa", str(tmp_path)))


def test_sets_that_are_read_by_name(write, tmp_path):
    for part in (0, 1):
        write(f"train_all_questions/train_all_questions_{part}.json", records(f"0{part}"))
    write("submission_all_questions.json", {"05": {"imageId": "n5", "question": "Why?", "isBalanced": False}})
    write("valid.json", [{"img_id": "n6", "label": {"no": 1.0}, "question_id": "06", "sent": "Is it?"}])
    assert read(tmp_path, "train_all")["question_id"] == ["00", "01"]
    assert read(tmp_path, "submission_all")["answers"] == [[]]
    assert [read(tmp_path, "val")[column] for column in ("question_id", "answers")] == [["06"], [["no"]]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"01": {"question": "Why?"}}, "not in the layout of GQA's questions: a record has no 'imageId'"),
        (json.dumps(records("01"))[:-9], "not valid JSON"),
        ("<html>", "starts with '<html>'"),
        ({}, "has no questions for the test split"),
    ],
)
def test_a_file_that_is_not_gqa(write, tmp_path, content, message):
    write("testdev_balanced_questions.json", content)
    with pytest.raises(InputError, match=f"testdev_balanced_questions.json.*{message}"):
        read(tmp_path)


def test_a_large_file_is_parsed_once_and_again_when_it_changes(write, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUST_VQA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(arrow, "CACHE_FROM_BYTES", 0)
    monkeypatch.setattr(arrow, "BATCH_ROWS", 2)
    parsed, parse = [], gqa.stream_object
    monkeypatch.setattr(gqa, "stream_object", lambda path: parsed.append(path) or parse(path))

    path = Path(write("testdev_balanced_questions.json", records("01", "02", "03")))
    first = read(tmp_path)
    assert (read(tmp_path), first["question_id"], len(parsed)) == (first, ["01", "02", "03"], 1)

    # The same size and modification time, as a copy that keeps dates would leave.
    before = path.stat()
    write(path.name, records("01", "02", "03", answer="tan"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (read(tmp_path)["answers"], len(parsed)) == ([["tan"]] * 3, 2)
    assert len(list(tmp_path.glob("cache/tables/*.arrow*"))) == 1

    write(path.name, path.read_text()[:-9])
    with pytest.raises(InputError, match="not valid JSON"):
        read(tmp_path)
    assert not list(tmp_path.glob("cache/tables/*.arrow*"))


def test_gqa_ood(write, tmp_path):
    write("train_balanced_questions.json", records("01"))
    for number, name in enumerate(("val_head", "val_tail", "testdev_head", "testdev_tail")):
        write(f"ood_{name}.json", records(f"1{number}"))
    data = load_data(DataArguments("gqa-ood", str(tmp_path)), with_images=False)
    assert (data.metric, data.splits["validation"]["question_id"]) == ("gqa-ood", ["10", "11"])
    assert (data.splits["test"]["question_id"], data.splits["test"]["subset"]) == (["12", "13"], ["head", "tail"])
    (tmp_path / "ood_val_tail.json").unlink()
    with pytest.raises(InputError, match=r"Get ood_val_tail\.json from https://github.com/gqa-ood"):
        load_data(DataArguments("gqa-ood", str(tmp_path)), with_images=False)


@pytest.mark.parametrize("as_ids", [False, True])
def test_gqa_mscg_from_records_or_ids(write, tmp_path, as_ids):
    expected = {f"0{number}": subset for number, subset in enumerate(SUBSETS)}
    write("train_balanced_questions.json", records("11", "12"))
    write("val_balanced_questions.json", records("00", "20"))
    write("val_all_questions.json", records(*expected, "20"))
    for question_id, subset in expected.items():
        write(f"mscg/test_{subset.replace('+', '_').lower()}.json", [question_id] if as_ids else records(question_id))
    data = load_data(DataArguments("gqa-mscg", str(tmp_path)), with_images=False)
    assert dict(zip(data.splits["test"]["question_id"], data.splits["test"]["subset"], strict=True)) == expected
    assert data.metric == "gqa-mscg"
    assert data.splits["validation"]["question_id"][0] in ("11", "12")  # the test questions come from `val`

    write("mscg/test_ll.json", [0])
    with pytest.raises(InputError, match=r"test_ll\.json lists 1 question ids, such as '0'.*leading zeros"):
        read(tmp_path, dataset="gqa-mscg")


def test_gqa_mscg_as_the_split_command_writes_it(write, draw, tmp_path):
    draw("images/n1.jpg")
    row = {"id": "01", "image": "/moved/n1.jpg", "question": "Why?", "answers": ["no"], "subset": "LL+LV"}
    write("mscg/test.jsonl", [row])
    data = load_split(DataArguments("gqa-mscg", str(tmp_path)))
    assert (data.splits["test"]["subset"], data.images["path"]) == (["LL+LV"], [str(tmp_path / "images/n1.jpg")])
    write("mscg/test.jsonl", [row | {"subset": "head"}])
    with pytest.raises(InputError, match="needs a subset column"):
        read(tmp_path, dataset="gqa-mscg")


def test_real_gqa(real_data):
    folder = real_data / "gqa"
    published = json.loads((folder / "testdev_balanced_questions.json").read_text())
    rows = read(folder, "testdev")
    assert len(published) == 6_133
    assert rows["question_id"] == list(published)
    assert rows["answers"] == [[record["answer"]] for record in published.values()]
    assert rows["global_group"] == [record["groups"]["global"] for record in published.values()]
    assert len(read(folder, "testdev_lxmert")["answers"]) == 12_578

    data = load_split(DataArguments("gqa", str(folder)), "val")
    graphs = json.loads((folder / "val_sceneGraphs.json").read_text())
    assert (len(data.splits["validation"]), len(data.images)) == (1_457, 270)
    counts = {image["image_id"]: len(image["objects"]) for image in data.images.to_list()}
    assert counts == {image_id: len(graph["objects"]) for image_id, graph in graphs.items()}


def test_real_gqa_ood(real_data):
    assert Counter(read(real_data / "gqa", "testdev", "gqa-ood")["subset"]) == {"head": 1_733, "tail": 1_063}

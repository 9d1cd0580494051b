"""Hub datasets, as local repositories of the same shape, and `datasets.Dataset`s."""

import io
import json

import datasets
import pytest
from PIL import Image

from robust_vqa.data import DataArguments, from_datasets, load_data, load_split
from robust_vqa.data.pictures import open_picture
from robust_vqa.errors import InputError

pytestmark = pytest.mark.usefixtures("offline")
RED, BLUE = (255, 0, 0), (0, 0, 255)


def embedded(colour):
    content = io.BytesIO()
    Image.new("RGB", (4, 3), colour).save(content, "PNG")
    return {"bytes": content.getvalue(), "path": None}


def with_pictures(rows):
    return datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())


def colours(data, split):
    paths = dict(zip(data.images["image_id"], data.images["path"], strict=True))
    return [open_picture(paths[image_id]).getpixel((0, 0)) for image_id in data.splits[split]["image_id"]]


@pytest.fixture
def hub_gqa(tmp_path, write):
    """`lmms-lab/GQA` has a configuration of questions and another of pictures for each set."""
    configs = []
    for stem in ("testdev_balanced", "testdev_all"):
        common = {
            "question": "What color is it?",
            "isBalanced": True,
            "groups": {"global": None, "local": "10q-color"},
            "entailed": "['0012']",
            "types": {"structural": "query", "semantic": "attr", "detailed": "directOf"},
            "semantic": [{"operation": "select", "argument": "it", "dependencies": [0]}],
        }
        questions = [{"id": f"001{n}", "imageId": f"n{n}", "answer": a, **common} for n, a in ((1, "red"), (2, "blue"))]
        pictures = [{"id": "n2", "image": embedded(BLUE)}, {"id": "n1", "image": embedded(RED)}]
        for kind, rows in (
            ("instructions", datasets.Dataset.from_list(questions)),
            ("images", with_pictures(pictures)),
        ):
            name = f"{stem}_{kind}"
            rows.to_parquet(tmp_path / name / "testdev-00000-of-00001.parquet")
            configs.append({"config_name": name, "data_files": [{"split": "testdev", "path": f"{name}/testdev-*"}]})
    write("README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")
    return DataArguments(dataset_name=str(tmp_path))


def test_gqa_joins_its_questions_to_its_pictures(hub_gqa):
    data = load_split(hub_gqa, "testdev")
    assert (data.metric, colours(data, "test")) == ("gqa", [RED, BLUE])
    expected = {"question_id": "0011", "answers": ["red"], "structural_type": "query", "entailed": ["0012"]}
    assert data.splits["test"][0].items() >= expected.items()
    assert list(load_split(hub_gqa, "testdev_all").splits) == ["test_testdev_all"]


def test_scoring_gqa_fetches_no_pictures(hub_gqa, write):
    write("testdev_balanced_images/testdev-00000-of-00001.parquet", "broken")
    assert len(load_split(hub_gqa, with_images=False, with_objects=False).splits["test"]) == 2
    with pytest.raises(InputError, match="cannot be loaded"):
        load_split(hub_gqa)


def test_a_repository_of_parquet_with_pictures_inside(tmp_path):
    for split, shown in (("train", [RED, BLUE, RED]), ("validation", [BLUE]), ("hard", [RED])):
        rows = [{"image": embedded(colour), "query": "Which?", "answers": ["None", "NA"]} for colour in shown]
        with_pictures(rows).to_parquet(tmp_path / "data" / f"{split}-00000-of-00001.parquet")
    data = load_data(DataArguments(dataset_name=str(tmp_path), question_column="query"))
    found = {name: colours(data, name) for name in data.splits}
    assert found == {"train": [RED, BLUE, RED], "validation": [BLUE], "test_hard": [RED]}
    assert len(data.images) == 2
    assert data.splits["train"][0]["answers"] == ["None", "NA"]


@pytest.mark.parametrize("table", ["train.csv", "train/metadata.csv"])
def test_a_repository_of_text_is_not_retyped(tmp_path, write, draw, table):
    draw("train/a.png")
    name = "a.png" if "/" in table else "train/a.png"
    write(table, f"id,file_name,question,answer\n007,{name},Why?,None\n")
    data = load_split(DataArguments(dataset_name=str(tmp_path)))
    row = data.splits["train"][0]
    assert (row["question_id"], row["answers"], colours(data, "train")) == ("007", ["None"], [RED])


def test_a_repository_written_by_save_to_disk(tmp_path):
    rows = with_pictures([{"image": embedded(BLUE), "question": "Why?", "answer": 2}])
    datasets.DatasetDict(test=rows).save_to_disk(tmp_path)
    data = load_split(DataArguments(dataset_name=str(tmp_path)))
    assert (data.splits["test"]["answers"], colours(data, "test")) == ([["2"]], [BLUE])


def test_a_repository_without_data_is_named(tmp_path):
    with pytest.raises(InputError, match=f"--dataset_name {tmp_path} cannot be loaded"):
        load_split(DataArguments(dataset_name=str(tmp_path)))


def test_datasets_of_pil_pictures_keep_their_selection():
    pictures = [Image.new("RGB", (4, 3), colour) for colour in (RED, BLUE, "green")]
    rows = datasets.Dataset.from_dict({"photo": pictures, "question": ["Why?"] * 3, "answer": ["a", "b", "c"]})
    data = from_datasets({"train": rows.select([1, 0])}, image_column="photo", carve_validation=False)
    assert (data.splits["train"]["answers"], colours(data, "train")) == ([["b"], ["a"]], [BLUE, RED])
    with pytest.raises(InputError, match="for each split"):
        from_datasets(rows)


@pytest.mark.parametrize("many", [False, True])
def test_class_labels_are_read_by_name(draw, tmp_path, many):
    draw("a.png")
    label = datasets.ClassLabel(names=["cat", "dog"])
    columns = {"image": ["a.png"] * 2, "question": ["Who?"] * 2, "label": [[1], []] if many else [1, -1]}
    rows = datasets.Dataset.from_dict(columns).cast_column("label", datasets.List(label) if many else label)
    assert from_datasets({"test": rows}, tmp_path).splits["test"]["answers"] == [["dog"], []]

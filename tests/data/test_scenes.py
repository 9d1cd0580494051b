import hashlib
import json
import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from robust_vqa.data import scenes
from robust_vqa.data.scenes import SCENES_VERSION, common_answers, held_out_pairs, load_scenes
from robust_vqa.data.scenes.drawing import BACKGROUND, RGB
from robust_vqa.data.schema import IMAGE_FEATURES, QUESTION_FEATURES
from robust_vqa.errors import InputError

SIZES = {"small", "large"}


@pytest.fixture(scope="module")
def data():
    return load_scenes()


@pytest.fixture(scope="module")
def rows(data):
    return {name: split.to_list() for name, split in data.splits.items()}


@pytest.fixture(scope="module")
def images(data):
    return {image["image_id"]: image for image in data.images.to_list()}


def test_the_generator_is_frozen(rows, images):
    """If this fails, published results no longer compare: undo the change, or raise the version."""
    graphs = {key: image["objects"] for key, image in images.items()}
    digest = hashlib.sha256(json.dumps([rows, graphs], sort_keys=True).encode()).hexdigest()[:16]
    pixels = b"".join(Image.open(image["path"]).tobytes() for image in list(images.values())[:40])
    assert (SCENES_VERSION, digest, hashlib.sha256(pixels).hexdigest()[:16]) == (
        1,
        "62371ad13c644f2f",
        "b0f893d7c0d3d4da",
    )


def test_splits_follow_the_schema_and_share_no_picture(data, rows, images):
    assert (data.name, data.metric, data.images.features) == ("scenes", "exact_match", IMAGE_FEATURES)
    assert list(rows) == ["train", "validation", "test", "test_shifted", "test_compositional"]
    assert data.splits["train"].features == QUESTION_FEATURES
    assert sum(len({row["image_id"] for row in split}) for split in rows.values()) == len(images)
    assert len({json.dumps(image["objects"]) for image in images.values()}) == len(images)
    ids = [row["question_id"] for split in rows.values() for row in split]
    assert len(set(ids)) == len(ids)


def answer_from_text(question, objects):
    """Answer by parsing the English, with none of the generator's code."""

    def fitting(phrase):
        words = set(phrase.split()) - {"object", "a"}
        return [obj for obj in objects if words <= {obj["name"], *obj["attributes"]}]

    def the(phrase):
        [only] = fitting(phrase)
        for word in set(phrase.split()) - {"object"}:
            assert len(fitting(phrase.replace(word, ""))) > 1, f"{word} is not needed in {question}"
        return only

    if match := re.fullmatch(r"How many (.+?)(?:(?<=ss)es|s) (?:are there|do you see)\?", question):
        return str(len(fitting(match[1])))
    if match := re.fullmatch(r"(?:What(?: is the)?|How) (colou?r|shape|size|big) (?:is|of) the (.+)\?", question):
        obj = the(match[2])
        [size], [color] = SIZES & {*obj["attributes"]}, {*obj["attributes"]} - SIZES
        return {"shape": obj["name"], "size": size, "big": size}.get(match[1], color)
    if match := re.fullmatch(r"(?:Is there|Do you see) a (.+)\?", question):
        truth = bool(fitting(match[1]))
    elif match := re.fullmatch(r"Is the (.+?) (?:to the )?(left|right|above|below)(?: of)? the (.+)\?", question):
        first, second = the(match[1])["box"], the(match[3])["box"]
        axis = match[2] in ("above", "below")
        before, after = first[axis + 2] <= second[axis], second[axis + 2] <= first[axis]
        assert before or after, f"{question} is ambiguous"
        truth = before if match[2] in ("left", "above") else after
    else:
        match = re.fullmatch(r"Is the (.+?) (?:a )?(\w+)\?", question)
        truth = the(match[1]) in fitting(match[2])
    return "yes" if truth else "no"


def test_every_answer_follows_from_the_scene_graph(rows, images):
    for split in rows.values():
        for row in split:
            assert row["answers"] == [answer_from_text(row["question"], images[row["image_id"]]["objects"])], row


def test_pictures_show_their_scene_graphs(images):
    outlines = defaultdict(list)
    for image in list(images.values())[::40]:
        pixels = np.array(Image.open(image["path"]))
        assert pixels.shape == (image["height"], image["width"], 3)
        for obj in image["objects"]:
            left, top, right, bottom = map(int, obj["box"])
            color, size = obj["attributes"]
            assert (right - left > 80) == (size == "large")
            inside = (pixels[top:bottom, left:right] == RGB[color]).all(axis=2)
            outlines[obj["name"]].append(np.array(Image.fromarray(inside).resize((24, 24))))
            pixels[top:bottom, left:right] = BACKGROUND
        assert (pixels == BACKGROUND).all()
    typical = {name: np.mean(found, axis=0) for name, found in outlines.items()}
    for name, found in outlines.items():
        assert all(min(typical, key=lambda other: abs(typical[other] - outline).sum()) == name for outline in found)


def guessing_accuracy(rows, split, column):
    """Score the commonest training answer for the row's `column`, or for its question type if training lacks that."""
    counts = defaultdict(Counter)
    for row in rows["train"]:
        for key in {row[column], row["question_type"]}:
            counts[key].update(row["answers"])
    guesses = [(counts.get(row[column]) or counts[row["question_type"]]).most_common(1)[0][0] for row in rows[split]]
    return np.mean([[guess] == row["answers"] for guess, row in zip(guesses, rows[split], strict=True)])


@pytest.mark.parametrize("column", ["question_type", "question"])
def test_the_prior_helps_in_distribution_and_misleads_when_shifted(rows, column):
    assert 0.5 < guessing_accuracy(rows, "test", column) < 0.62
    assert guessing_accuracy(rows, "test_shifted", column) < 0.25
    assert guessing_accuracy(rows, "test_compositional", column) < 0.45


def test_favoured_answers_are_rarer_in_the_shifted_split(rows):
    for kind, common in common_answers(0).items():
        train, shifted = (
            np.mean([row["answers"][0] in common for row in rows[split] if row["question_type"] == kind])
            for split in ("train", "test_shifted")
        )
        assert train > shifted + 0.3, kind


def test_training_has_every_answer(rows):
    answers = {name: {(row["question_type"], *row["answers"]) for row in split} for name, split in rows.items()}
    assert all(found <= answers["train"] for found in answers.values())


def test_compositional_questions_turn_on_a_held_out_pair(rows):
    for row in rows["test_compositional"]:
        involved = {row["question_type"], *re.sub(r"(?<=ss)es\b|(?<!s)s\b|\?", "", row["question"]).split()}
        assert any(
            {color, shape} <= involved or {color, "shape"} <= involved or {"color", shape} <= involved
            for color, shape, _ in held_out_pairs(0)
        ), row
    answers = Counter(row["answers"][0] for row in rows["test_compositional"])
    assert 0.4 < answers["yes"] / (answers["yes"] + answers["no"]) < 0.6


def test_other_seeds_plant_other_things():
    assert len({frozenset(held_out_pairs(seed)) for seed in range(5)}) == 5
    assert common_answers(0) != common_answers(1)
    for seed in range(5):
        for kind in ("VV", "LV"):
            halves = [half for *pair, kinds in held_out_pairs(seed) if kind in kinds for half in pair]
            assert len(halves) == len(set(halves)) == 16


def test_a_small_set_is_a_prefix(rows):
    small = load_scenes(train_images=12).splits["train"].to_list()
    assert small == rows["train"][: len(small)]
    assert small != load_scenes(seed=1, train_images=12).splits["train"].to_list()
    with pytest.raises(InputError, match="at least one"):
        load_scenes(train_images=0)


def test_an_interrupted_build_is_redone_once_by_concurrent_callers(monkeypatch):
    drawn, draw = [], scenes.draw_picture

    def failing_once(scene):
        drawn.append(scene)
        if len(drawn) == 3:
            raise KeyboardInterrupt
        return draw(scene)

    monkeypatch.setattr(scenes, "draw_picture", failing_once)
    with pytest.raises(KeyboardInterrupt):
        load_scenes(seed=2, train_images=4)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: load_scenes(seed=2, train_images=4).images.to_list(), range(3))
    assert others == [first, first]
    assert len(drawn) == 3 + len(first)
    assert all(Image.open(image["path"]).size == (224, 224) for image in first)

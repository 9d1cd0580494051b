import json
from collections import Counter
from itertools import combinations

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_vqa.data.primitives import linguistic_primitives
from robust_vqa.data.scenes import held_out_pairs, load_scenes
from robust_vqa.data.schema import IMAGE_FEATURES
from robust_vqa.errors import InputError
from robust_vqa.splits.compositional import SUBSETS, compositional_split

# Words and labels share spellings, which must not be confused, and there are more of each than fit in a byte.
NOUNS = ["dog", "cat", "table", "chair", "horse", "window", "tree", "car", "road", "boat"]


def brute_force(train, candidates):
    """Map each qualifying candidate's id to its subset and pairs. Samples are (id, words, labels)."""

    def primitives(words, labels):
        return sorted({("L", word) for word in words} | {("V", label) for label in labels})

    known, seen, found = set(), set(), {}
    for _, *sample in train:
        known.update(primitives(*sample))
        seen.update(combinations(primitives(*sample), 2))
    for key, *sample in candidates:
        pairs = {"LL": [], "VV": [], "LV": []}
        for first, second in combinations(primitives(*sample), 2):
            if (first, second) not in seen:
                pairs[first[0] + second[0]].append([first[1], second[1]])
        if known.issuperset(primitives(*sample)) and any(pairs.values()):
            found[key] = ("+".join(kind for kind in pairs if pairs[kind]), pairs)
    return found


def by_id(rows, key="id"):
    return {row[key]: (row["subset"], row["novel_pairs"]) for row in rows}


def images_table(labels):
    rows = [
        {"image_id": str(key), "objects": [{"name": name, "attributes": names[1:]} for name in names[:1]]}
        for key, names in enumerate(labels)
    ]
    return pa.Table.from_pylist(rows, IMAGE_FEATURES.arrow_schema)


nouns = st.lists(st.sampled_from(NOUNS), max_size=4)
questions = st.lists(st.tuples(nouns, st.integers(0, 7)), min_size=1, max_size=30)


@settings(max_examples=80)
@given(st.lists(nouns, min_size=8, max_size=8), questions, questions, st.booleans())
def test_agrees_with_brute_force_on_random_inputs(table_of, labels, train, candidates, all_known):
    if all_known:  # or few candidates would qualify
        train = train + [([noun], len(labels) + index) for index, noun in enumerate(NOUNS)]
        labels = labels + [[noun] for noun in NOUNS]
    tables, samples = [], []
    for rows in (train, candidates):
        texts = [f"The {' or '.join(words)}?" for words, _ in rows]
        tables.append(table_of(question=texts, image_id=[str(image) for _, image in rows]))
        samples.append([(f"q{row}", words, labels[image]) for row, (words, image) in enumerate(rows)])

    if expected := brute_force(*samples):
        built = compositional_split(*tables, images_table(labels))
        assert by_id(built.tables["test"].to_pylist(), "question_id") == expected
        rejected = built.report["with_unknown_primitive"] + built.report["with_no_novel_pair"]
        assert rejected == len(candidates) - len(expected)
    else:
        with pytest.raises(InputError, match="qualifies"):
            compositional_split(*tables, images_table(labels))


def test_agrees_with_brute_force_on_real_scene_graphs(real_data, split, tmp_path):
    graphs = json.loads((real_data / "gqa/val_sceneGraphs.json").read_text())
    records = json.loads((real_data / "gqa/val_balanced_questions.json").read_text())
    # Holding out whole images gives new VV pairs, and single questions give new LL and LV pairs without them.
    held_out, samples, rows = set(sorted(graphs)[::4]), {"train": [], "test": []}, {"train": [], "test": []}
    for index, (key, record) in enumerate(records.items()):
        name = "test" if record["imageId"] in held_out or index % 4 == 0 else "train"
        objects = graphs[record["imageId"]]["objects"].values()
        labels = [label.lower() for obj in objects for label in (obj["name"], *obj["attributes"])]
        samples[name].append((key, [found.lemma for found in linguistic_primitives(record["question"])], labels))
        rows[name].append({"id": key, "image": record["imageId"], **{k: record[k] for k in ("question", "answer")}})
    for name, content in rows.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))

    flags = ["--image_dir", real_data / "gqa/images", "--objects_file", real_data / "gqa/val_sceneGraphs.json"]
    summary, written = split("mscg", "--data_dir", tmp_path, *flags)
    assert by_id(written["test"]) == brute_force(samples["train"], samples["test"])
    assert all(summary["drawn"][subset] for subset in ("LL", "LL+LV", "VV+LV", "LL+VV+LV"))


def test_recovers_exactly_what_scenes_plants(split):
    summary, written = split("mscg", "--from", "validation", "test", "shifted", "test_compositional")
    planted = load_scenes().splits["test_compositional"].to_list()
    assert {row["id"]: row["subset"] for row in written["test"]} == {r["question_id"]: r["subset"] for r in planted}
    assert summary["with_unknown_primitive"] == 0 and min(summary["drawn"][subset] for subset in SUBSETS) > 50
    assert "validation" not in written

    pairs = {(kind, *sorted(p)) for row in written["test"] for kind, found in row["novel_pairs"].items() for p in found}
    assert pairs == {(kind, *sorted(pair)) for *pair, kinds in held_out_pairs(0) for kind in kinds}


def test_the_draw_depends_on_the_seed_and_not_on_row_order(table_of):
    train = table_of(question=NOUNS)
    candidates = table_of(question=[" ".join(pair) for pair in combinations(NOUNS, 2)])

    def draw(table, seed):
        built = compositional_split(train, table, images_table([[]]), per_subset=10, seed=seed)
        assert Counter(built.tables["test"]["subset"].to_pylist()) == {"LL": 10}
        assert (built.report["qualifying"]["LL"], built.report["candidates_without_objects"]) == (45, 45)
        return set(built.tables["test"]["question_id"].to_pylist())

    assert draw(candidates, 0) == draw(candidates[::-1], 0) != draw(candidates, 1)

"""Time `robust-vqa split mscg` on generated data of GQA's size, and its pair search against plain sets of pairs.

    python benchmarks/split_mscg.py                 # both parts; writes about 1 GB of temporary files
    python benchmarks/split_mscg.py --part search   # the pair search alone, at a tenth of the size
    python benchmarks/split_mscg.py --scale 0.01    # a smoke test

Prints one JSON object.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import time
from itertools import accumulate, combinations, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from textblob.en import lexicon

from robust_vqa.data.readers.arrow import to_table
from robust_vqa.data.schema import IMAGE_FEATURES, QUESTION_FEATURES
from robust_vqa.splits.compositional import encode_samples
from robust_vqa.splits.compositions import Compositions, Samples
from robust_vqa.splits.writing import write_split

# Questions and images, close to GQA's balanced training set and its full validation set.
SIZES = {"train": (1_000_000, 72_000), "test": (2_000_000, 10_500)}
NAMES, ATTRIBUTES, VERBS, SETTINGS = 1700, 620, 300, 40
TEMPLATES = (
    "What color is the {0}?",
    "Is the {0} {a}?",
    "Who is {v} the {a} {0}?",
    "Are there any {0}s or {1}s in the picture?",
    "Is the {a} {0} to the left of the {1}?",
    "What is the {0} that is {v} the {1} made of?",
    "Do you see a {0} to the right of the {a} {1} that is {v} the {2}?",
    "On which side of the photo is the {a} {0}?",
    "Does the {0} near the {1} look {a} and {b}?",
)


def generate(scale: float, seed: int = 0) -> tuple[dict[str, pa.Table], pa.Table]:
    """Return questions by split, and images. Labels are English words, Zipf-distributed and clustered by setting."""
    rng = random.Random(seed)
    names, attributes, verbs = (
        rng.sample(sorted(word for word, tag in lexicon.items() if tag == wanted and word.isalpha()), size)
        for wanted, size in (("NN", NAMES), ("JJ", ATTRIBUTES), ("VBG", VERBS))
    )
    zipf = list(accumulate(1 / rank for rank in range(1, NAMES + 1)))
    settings = [rng.sample(names, 150) for _ in range(SETTINGS)]

    def draw(words: list[str], count: int) -> list[str]:
        return rng.choices(words, cum_weights=zipf[: len(words)], k=count)

    def image(key: str) -> dict:
        # GQA's scene graphs average about 16 objects, and half as many attributes.
        count = rng.randint(2, 14)
        objects = [
            {"name": name, "attributes": draw(attributes, rng.choice((0, 0, 0, 1, 1, 2))), "box": [0, 0, 64, 48]}
            for name in draw(names, count) + draw(rng.choice(settings), count)
        ]
        return {"image_id": key, "path": f"/images/{key}.jpg", "width": 640, "height": 480, "objects": objects}

    def question(key: str, about: dict) -> dict:
        shown = rng.choices(about["objects"], k=3)
        nouns = [obj["name"] if rng.random() < 0.85 else draw(names, 1)[0] for obj in shown]
        first, second = [*shown[0]["attributes"], *draw(attributes, 2)][:2]
        text = rng.choice(TEMPLATES).format(*nouns, a=first, b=second, v=draw(verbs, 1)[0])
        return {"question_id": key, "image_id": about["image_id"], "question": text, "answers": [first]}

    tables, images = {}, []
    for split, (questions, pictures) in SIZES.items():
        found = [image(f"{split}{index}") for index in range(max(round(pictures * scale), 1))]
        rows = (question(f"{split}{index}", rng.choice(found)) for index in range(round(questions * scale)))
        tables[split] = to_table(rows, QUESTION_FEATURES.arrow_schema)
        images.append(to_table(found, IMAGE_FEATURES.arrow_schema))
    return tables, pa.concat_tables(images)


def as_lists(samples: Samples) -> list[tuple[list[int], list[int]]]:
    words, labels = (matrix.tolil().rows for matrix in (samples.words, samples.labels))
    return [(sorted(ids), sorted(labels[image])) for ids, image in zip(words, samples.image, strict=True)]


def search_with_sets(train: list, candidates: list) -> tuple[list[bool], list[list[bool]]]:
    """The same search on the same ids, with each sample's pairs put in Python sets."""

    def pairs(words: list[int], labels: list[int]) -> tuple:
        return combinations(words, 2), combinations(labels, 2), product(words, labels)

    seen_words, seen_labels, seen_pairs = set(), set(), (set(), set(), set())
    for words, labels in train:
        seen_words.update(words)
        seen_labels.update(labels)
        for seen, found in zip(seen_pairs, pairs(words, labels), strict=True):
            seen.update(found)
    known = [seen_words.issuperset(words) and seen_labels.issuperset(labels) for words, labels in candidates]
    new = [
        [bool(set(found) - seen) for seen, found in zip(seen_pairs, pairs(*sample), strict=True)]
        for sample in candidates
    ]
    return known, new


def compare_search(scale: float) -> dict:
    tables, images = generate(scale)
    train, candidates, _ = encode_samples(tables["train"], tables["test"], images)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        known, new = Compositions(train).search(candidates)
        times.append(time.perf_counter() - start)

    lists = as_lists(train), as_lists(candidates)
    start = time.perf_counter()
    expected_known, expected_new = search_with_sets(*lists)
    plain = time.perf_counter() - start
    if not (np.array_equal(known, expected_known) and np.array_equal(new[known], np.array(expected_new)[known])):
        raise AssertionError("The two searches disagree.")
    ours = float(np.median(times))
    return {
        "questions": {split: len(table) for split, table in tables.items()},
        "bit_matrices_seconds": round(ours, 3),
        "plain_sets_seconds": round(plain, 2),
        "speedup": round(plain / ours),
    }


def time_command(scale: float) -> dict:
    """Run the whole command in a process of its own: imports, reading, primitives, search and writing."""
    tables, images = generate(scale)
    start = time.perf_counter()
    names = encode_samples(tables["train"], tables["test"], images)[2]
    extraction = time.perf_counter() - start

    with TemporaryDirectory() as folder:
        write_split(Path(folder, "source"), tables, images, {})
        command = [sys.executable, "-c", "from robust_vqa_cli.main import main; main()", "split", "mscg", "--json"]
        command += ["--data_dir", f"{folder}/source", "--output_dir", f"{folder}/split"]
        start = time.perf_counter()
        run = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | {"ROBUST_VQA_CACHE": folder})
        seconds = time.perf_counter() - start
    # On Linux a child's peak starts at its parent's size, so this can only overstate.
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    summary = json.loads(run.stdout)
    return {
        "questions": {split: len(table) for split, table in tables.items()},
        "primitives": {modality: len(found) for modality, found in names.items()},
        "qualifying": summary["qualifying"],
        "primitive_extraction_seconds": round(extraction, 1),
        "command_seconds": round(seconds, 1),
        "command_peak_gb": round(peak / 1e9, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="The share of GQA's size; the search uses a tenth.")
    parser.add_argument("--part", choices=("command", "search"), help="Run one part only.")
    args = parser.parse_args()
    results = {}
    if args.part != "search":
        results["command"] = time_command(args.scale)
    if args.part != "command":
        results["search"] = compare_search(args.scale / 10)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()

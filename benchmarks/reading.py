"""Time the readers on generated files of one size and of ten times that size.

    python benchmarks/reading.py

Growth is the larger size's first reading over the smaller's, so 10 is linear. The second reading of a benchmark's files
comes from the Arrow cache. Each size is read in a process of its own, so that its peak memory is its own.
"""

import argparse
import csv
import json
import os
import random
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from robust_vqa.data import DataArguments, load_split

QUESTIONS_PER_IMAGE = 13
WORDS = [f"word{index}" for index in range(1500)]


def rows(count: int) -> Iterator[dict]:
    draw = random.Random(0)
    for index in range(count):
        question = f"{draw.choice(['What', 'Is', 'Where'])} {' '.join(draw.choices(WORDS, k=8))}?"
        yield {"id": index, "image": index // QUESTIONS_PER_IMAGE, "question": question, "answer": draw.choice(WORDS)}


def write_joined(path: Path, start: str, items: Iterable[str], end: str) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write(start)
        file.writelines(f"{',' if index else ''}{item}" for index, item in enumerate(items))
        file.write(end)


def write_gqa(folder: Path, count: int) -> dict:
    def record(row: dict) -> dict:
        # The fields that the reader skips are most of a real record's bytes.
        return {
            "semantic": [{"operation": "select", "dependencies": [0], "argument": row["answer"]}] * 3,
            "entailed": [f"{row['id'] + step:09d}" for step in range(1, 6)],
            "question": row["question"],
            "imageId": str(row["image"]),
            "isBalanced": True,
            "groups": {"global": row["answer"], "local": f"10q-{row['answer']}"},
            "answer": row["answer"],
            "semanticStr": row["question"],
            "annotations": {"answer": {}, "question": {"7": "1"}, "fullAnswer": {"4": "1"}},
            "types": {"detailed": "directOf", "semantic": "attr", "structural": "query"},
            "fullAnswer": row["question"],
        }

    items = (f'"{row["id"]:09d}":{json.dumps(record(row))}' for row in rows(count))
    write_joined(folder / "train_balanced_questions.json", "{", items, "}")
    return {"dataset": "gqa", "data_dir": str(folder)}


def write_vqa(folder: Path, count: int) -> dict:
    def annotation(row: dict) -> dict:
        votes = [{"answer": row["answer"], "answer_confidence": "yes", "answer_id": voter} for voter in range(1, 11)]
        return {"question_id": row["id"], "question_type": "what", "answer_type": "other", "answers": votes}

    questions = (
        {"image_id": row["image"], "question": row["question"], "question_id": row["id"]} for row in rows(count)
    )
    for name, key, records in (
        ("v2_OpenEnded_mscoco_train2014", "questions", questions),
        ("v2_mscoco_train2014", "annotations", map(annotation, rows(count))),
    ):
        write_joined(folder / f"{name}_{key}.json", f'{{"{key}":[', map(json.dumps, records), "]}")
    return {"dataset": "vqa-v2", "data_dir": str(folder)}


def own_rows(count: int) -> Iterator[dict]:
    return (row | {"image": f"{row['image']}.jpg"} for row in rows(count))


def write_jsonl(folder: Path, count: int) -> dict:
    with (folder / "train.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in own_rows(count))
    return {"train_file": file.name}


def write_csv(folder: Path, count: int) -> dict:
    with (folder / "train.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["id", "image", "question", "answer"])
        writer.writeheader()
        writer.writerows(own_rows(count))
    return {"train_file": file.name}


WRITERS = {"gqa": write_gqa, "vqa-v2": write_vqa, "jsonl": write_jsonl, "csv": write_csv}


def read(flags: dict, count: int, cache: Path) -> tuple[float, float, float]:
    """Return the seconds of a first and a second reading, and the first's peak memory in MB, imports included."""
    os.environ["ROBUST_VQA_CACHE"] = str(cache)

    def seconds() -> float:
        start = time.perf_counter()
        data = load_split(DataArguments(**flags), "train", with_images=False)
        assert len(data.splits["train"]) == count
        return time.perf_counter() - start

    first = seconds()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return first, seconds(), peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--questions", type=int, default=20_000, help="the smaller of the two sizes")
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    options = parser.parse_args()

    print("| Format | Questions | Files (MB) | First reading (s) | Second (s) | Peak memory (MB) | Growth |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for name in options.formats:
        smaller = None
        for count in (options.questions, 10 * options.questions):
            with TemporaryDirectory() as temporary, ProcessPoolExecutor(1, get_context("spawn")) as process:
                folder = Path(temporary)
                flags = WRITERS[name](folder, count)
                size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
                first, second, memory = process.submit(read, flags, count, folder / "cache").result()
            figures = f"{count:,} | {size:,.0f} | {first:.2f} | {second:.2f} | {memory:,.0f}"
            print(f"| {name} | {figures} | {f'{first / smaller:.1f}' if smaller else ''} |", flush=True)
            smaller = first


if __name__ == "__main__":
    main()

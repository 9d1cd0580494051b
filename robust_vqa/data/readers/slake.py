"""SLAKE, and its changing-priors split SLAKE-LB."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from robust_vqa.data.arguments import DataArguments
from robust_vqa.data.readers.arrow import to_table
from robust_vqa.data.readers.json_files import expecting, load_json, stream_list
from robust_vqa.data.readers.objects import GRAPH_SCHEMA, labelled_box
from robust_vqa.data.readers.source import Questions, Source, Split, first_present, image_folder

_DOWNLOADS = {"slake": "https://www.med-vqa.com/slake", "slake-lb": "https://github.com/bvyih3/CEDO"}


def open_slake(args: DataArguments, folder: Path) -> Source:
    images = image_folder(args, folder, "imgs")
    validation = ("validate.json", "validation.json", "val.json")
    files = {
        "train": folder / "train.json",
        "validation": first_present(folder, *(validation if args.dataset == "slake" else reversed(validation))),
        "test": folder / "test.json",
    }
    splits = {name: Split(partial(_read, file, images, args.language or "en"), [file]) for name, file in files.items()}
    return Source(str(args.dataset), splits, "exact_match", lambda _: _DOWNLOADS[str(args.dataset)])


def _read(path: Path, images: Path, language: str) -> Questions:
    with expecting(path, "SLAKE"):
        table = to_table(_rows(path, language))
    return Questions(table, str(path), lambda name: str(images / name), partial(_detections, images))


def _rows(path: Path, language: str) -> Iterator[dict]:
    for record in stream_list(path):
        if language not in ("all", record.get("q_lang", "en")):
            continue
        answer = "" if record.get("answer") is None else str(record["answer"]).strip()
        yield {
            "question_id": str(record["question_id"] if "question_id" in record else record["qid"]),
            "image_id": record["img_name"],
            "question": record["question"].strip(),
            "answers": [answer] if answer else [],
            "question_type": record.get("question_type"),
            "answer_type": record.get("answer_type", "").strip().lower() or None,
            "caption": record.get("caption"),
        }


def _detections(images: Path, names: list[str]) -> pa.Table:
    rows = []
    for name in names:
        path = (images / name).with_name("detection.json")
        if path.exists():
            with expecting(path, "SLAKE's boxes"):
                boxes = [labelled_box(label, *box) for entry in load_json(path) for label, box in entry.items()]
            rows.append({"image_id": name, "objects": boxes})
    return to_table(rows, GRAPH_SCHEMA)

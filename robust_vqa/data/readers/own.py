"""A user's own files, given one by one or found in a folder."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from robust_vqa.data.arguments import BENCHMARKS, DataArguments
from robust_vqa.data.readers.delimited import stream_delimited
from robust_vqa.data.readers.hub import parquet_records
from robust_vqa.data.readers.json_files import load_json, opening, stream_lines, stream_list
from robust_vqa.data.readers.records import RecordReader, find_column
from robust_vqa.data.readers.source import Questions, Source, Split, as_path, split_name
from robust_vqa.errors import InputError

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", *_JSON, ".parquet")


def open_files(args: DataArguments) -> Source:
    files = {split: as_path(file) for split, file in args.files.items()}
    return _source(next(iter(files.values())).parent.name or "data", files, args)


def open_folder(args: DataArguments, folder: Path) -> Source:
    """Find `train.csv` and the like, `train/metadata.csv` and the like, or one `metadata.csv` to train on."""
    files: dict[str, Path] = {}
    for path in sorted([*folder.glob("*.*"), *folder.glob("*/metadata.*")]):
        word = path.stem if path.parent == folder else path.parent.name
        name = "train" if word == "metadata" else split_name(word)
        if name is None or path.suffix.lower() not in _TABLES:
            continue
        if files.setdefault(name, path) != path:
            raise InputError(f"{files[name]} and {path} could both be the {name} split. Name one with --{name}_file.")
    if not files:
        raise InputError(
            f"{folder} has no train, validation, test or metadata file ({', '.join(_TABLES)}). If it holds a "
            f"benchmark, add --dataset with one of: {', '.join(BENCHMARKS)}."
        )
    objects = folder / "objects.json"
    return _source(folder.name, files, args, objects if objects.exists() else None)


def _source(name: str, files: dict[str, Path], args: DataArguments, objects: Path | None = None) -> Source:
    apart = len({path.parent for path in files.values()}) > 1 and not args.image_dir
    splits = {}
    for split, path in files.items():
        folder = as_path(args.image_dir) if args.image_dir else path.parent
        reader = RecordReader(split, str(path), folder, args.columns, "train" in files, f"{split}/" if apart else "")
        splits[split] = Split(partial(read_file, path, reader), [path])
    return Source(name, splits, objects_file=objects)


def read_file(path: Path, reader: RecordReader) -> Questions:
    suffix = path.suffix.lower()
    if suffix in _DELIMITED:
        return reader.read(stream_delimited(path, reader.columns), "line")
    if suffix == ".parquet":
        return reader.read(parquet_records(path), "row")
    if suffix not in _JSON:
        raise InputError(f"{path} is not a kind of file that can be read. Save it as one of: {', '.join(_TABLES)}.")

    # Either suffix is used for either form, so the content decides.
    start = opening(path)
    if start.startswith("["):
        return reader.read(enumerate(stream_list(path), 1), "record")
    if _is_json_lines(start, suffix, reader.columns):
        return reader.read(stream_lines(path), "line")
    return reader.read(enumerate(_object_records(path, reader.columns), 1), "record")


def _is_json_lines(start: str, suffix: str, columns: Mapping[str, str]) -> bool:
    first, _, rest = start.partition("\n")
    try:
        record = json.loads(first)
    except ValueError:
        return not start or (suffix != ".json" and first.strip() != "{")
    return bool(rest.strip()) or not isinstance(record, dict) or _is_record(record, columns)


def _is_record(value: dict, columns: Mapping[str, str]) -> bool:
    name = find_column("question", value, columns)
    return isinstance(value[name], str) if name else not any(isinstance(item, dict | list) for item in value.values())


def _object_records(path: Path, columns: Mapping[str, str]) -> Iterator[Any]:
    """Yield the records of a JSON object: one record, columns, a list under some key, or records keyed by id."""
    content = load_json(path)
    if not isinstance(content, dict) or _is_record(content, columns):
        yield content
    elif find_column("question", content, columns) and find_column("image", content, columns):
        yield from _transpose(path, content)
    elif all(isinstance(record, dict) for record in content.values()):
        yield from ({"id": key, **record} for key, record in content.items())
    else:
        lists = [key for key, value in content.items() if isinstance(value, list) and value and type(value[0]) is dict]
        if len(lists) != 1:
            raise InputError(
                f"{path} should hold one list of records, but has {len(lists)}; its keys are "
                f"{', '.join(list(content)[:10])}. Save the questions as a list, with one record for each."
            )
        yield from content[lists[0]]


def _transpose(path: Path, content: dict) -> Iterator[dict]:
    """Turn columns into records. pandas writes a column as an object keyed by row, `datasets` as a list."""
    columns = {name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in content.items()}
    rows = next(iter(columns.values()))
    if not all(isinstance(cells, dict) and cells.keys() == rows.keys() for cells in columns.values()):
        raise InputError(f"{path} holds columns of different lengths. Give each column one value for each question.")
    return ({name: cells[row] for name, cells in columns.items()} for row in rows)

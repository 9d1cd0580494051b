"""Tables that `datasets` holds: Hub datasets, Parquet files and a Python user's own `Dataset`s."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

from robust_vqa.data.arguments import DataArguments
from robust_vqa.data.readers.records import RecordReader
from robust_vqa.data.readers.source import Questions, Source, Split, as_path, split_name
from robust_vqa.errors import InputError

_BATCH_ROWS = 64  # few, since each row may hold a picture


def _records(batches: Iterable[pa.Table | pa.RecordBatch], features: Mapping) -> Iterator[tuple[int, dict]]:
    """Yield numbered rows, with pictures still encoded and class labels by name."""
    labels = {name: feature.names for name, feature in features.items() if isinstance(feature, datasets.ClassLabel)}
    for number, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
        for name, names in labels.items():
            record[name] = None if record[name] in (None, -1) else names[record[name]]
        yield number, record


def dataset_records(dataset: datasets.Dataset) -> Iterator[tuple[int, dict]]:
    return _records(dataset.with_format("arrow").iter(_BATCH_ROWS), dataset.features)


def parquet_records(path: Path) -> Iterator[tuple[int, dict]]:
    try:
        with pq.ParquetFile(path) as file:
            features = datasets.Features.from_arrow_schema(file.schema_arrow)
            yield from _records(file.iter_batches(_BATCH_ROWS), features)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write or download it again.") from None


def open_datasets(name: str, splits: Mapping[str, datasets.Dataset], args: DataArguments) -> Source:
    """Take splits under their own names. One that is neither train, validation nor test is a further test set."""
    folder = as_path(args.image_dir or ".")
    found: dict[str, Split] = {}
    for word, dataset in splits.items():
        ours = split_name(word)
        if ours is None or ours in found:
            ours = f"test_{word}"
        reader = RecordReader(ours, f"{name}, split {word}", folder, args.columns, "train" in splits)
        found[ours] = Split(partial(_read, dataset, reader), words=[word])
    return Source(name, found)


def _read(dataset: datasets.Dataset, reader: RecordReader) -> Questions:
    return reader.read(dataset_records(dataset), "row")

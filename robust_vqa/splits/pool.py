"""What the split builders share: a pool of questions to draw from, and a seeded order to draw in."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from datasets import Dataset

from robust_vqa.data.readers.arrow import with_column
from robust_vqa.errors import InputError

logger = logging.getLogger(__name__)

# These say how the source was divided. GQA's metric would also skip the new split's unbalanced questions.
_SOURCE_COLUMNS = ("subset", "is_balanced")


class BuiltSplit(NamedTuple):
    """The tables that a builder made, by split, and what it has to report."""

    tables: dict[str, pa.Table]
    report: dict[str, Any]


def as_table(dataset: Dataset) -> pa.Table:
    """Return a dataset's rows, honouring any selection or shuffle."""
    return dataset.with_format("arrow")[:].replace_schema_metadata()


def pool_questions(splits: Mapping[str, pa.Table]) -> pa.Table:
    """Join the answered rows of some splits. Ids get their split's name if they clash."""
    tables = {}
    for name, table in splits.items():
        answered = pc.greater(pc.list_value_length(table["answers"]), 0)
        if missing := len(table) - (pc.sum(answered).as_py() or 0):
            logger.warning("%d of the %d %s questions have no answer, and are left out.", missing, len(table), name)
            table = table.filter(answered)
        tables[name] = table.select([column for column in table.column_names if column not in _SOURCE_COLUMNS])

    pool = pa.concat_tables(tables.values(), promote_options="default")
    if not len(pool):
        raise InputError(f"No question in {', '.join(splits)} has an answer. Draw from a split that has answers.")
    if len(tables) > 1 and pc.count_distinct(pool["question_id"]).as_py() < len(pool):
        logger.warning("%s share question ids, so each id now starts with its split's name.", " and ".join(splits))
        ids = [pc.binary_join_element_wise(name, table["question_id"], "-") for name, table in tables.items()]
        pool = with_column(pool, "question_id", pa.chunked_array([chunk for part in ids for chunk in part.chunks]))
    return pool


def without_pooled(table: pa.Table, pool: pa.Table) -> pa.Table:
    """Return the rows of `table` whose picture and question are not also in the pool."""
    return table.filter(pc.invert(pc.is_in(_samples(table), _samples(pool))))


def _samples(table: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(table["image_id"], table["question"], "\n")


def seeded_order(keys: Sequence[str], seed: int) -> list[int]:
    """Return the positions of `keys`, shuffled by hash so that neither row order nor a library's version matters."""
    hashes = [xxhash.xxh3_64_intdigest(f"{seed}/{key}".encode()) for key in keys]
    return sorted(range(len(keys)), key=hashes.__getitem__)

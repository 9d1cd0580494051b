"""The GQA-MSCG recipe on any data: test questions whose primitives are all known, but not in these pairs."""

import logging
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robust_vqa.data.primitives import question_lemmas, visual_primitives
from robust_vqa.data.readers.arrow import BATCH_ROWS, to_table
from robust_vqa.errors import InputError
from robust_vqa.splits.compositions import KINDS, Compositions, Samples, encode_sets
from robust_vqa.splits.pool import BuiltSplit, seeded_order

logger = logging.getLogger(__name__)

SUBSETS = ("LL", "VV", "LV", "LL+VV", "LL+LV", "VV+LV", "LL+VV+LV")
_PAIRS = pa.schema({"pairs": pa.struct({kind: pa.list_(pa.list_(pa.string())) for kind in KINDS})})


def encode_samples(
    train: pa.Table, candidates: pa.Table, images: pa.Table, tagger: str = "lexicon"
) -> tuple[Samples, Samples, dict[str, list[str]]]:
    """Return both tables' primitives as ids, and the names of the linguistic (`L`) and visual (`V`) ids."""
    questions = chain(_values(train["question"]), _values(candidates["question"]))
    words, word_names = encode_sets(question_lemmas(question, tagger) for question in questions)
    labels, label_names = encode_sets(
        set(chain.from_iterable(map(visual_primitives, objects))) for objects in _values(images["objects"])
    )
    train_image, candidate_image = (
        pc.index_in(table["image_id"], images["image_id"]).to_numpy() for table in (train, candidates)
    )
    return (
        Samples(words[: len(train)], labels, train_image),
        Samples(words[len(train) :], labels, candidate_image),
        {"L": word_names, "V": label_names},
    )


def compositional_split(
    train: pa.Table,
    candidates: pa.Table,
    images: pa.Table,
    tagger: str = "lexicon",
    per_subset: int = 5000,
    seed: int = 0,
) -> BuiltSplit:
    """Draw a test set from the candidates whose primitives all occur in `train` and have a pair that does not.

    Each drawn row gets its `subset`, named for the kinds of pair that are new, and those `novel_pairs`.
    """
    train_samples, samples, names = encode_samples(train, candidates, images, tagger)
    compositions = Compositions(train_samples)
    known, new = compositions.search(samples)
    report: dict[str, Any] = {
        "tagger": tagger,
        "per_subset": per_subset,
        "candidates": len(candidates),
        "candidates_without_objects": int((np.diff(samples.labels.indptr)[samples.image] == 0).sum()),
        "with_unknown_primitive": int((~known).sum()),
        "with_no_novel_pair": int((known & ~new.any(axis=1)).sum()),
        "qualifying": {},
        "drawn": {},
    }
    if report["candidates_without_objects"]:
        logger.warning(
            "%d of the %d candidates have no labelled objects, so only their LL pairs can be new. "
            "Give --objects_file to find VV and LV pairs.",
            *(report["candidates_without_objects"], len(candidates)),
        )

    subset_of: dict[int, str] = {}
    for subset in SUBSETS:
        rows = np.flatnonzero(known & (new == [kind in subset.split("+") for kind in KINDS]).all(axis=1))
        drawn = rows[seeded_order(candidates["question_id"].take(rows).to_pylist(), seed)[:per_subset]]
        subset_of |= dict.fromkeys(drawn.tolist(), subset)
        report["qualifying"][subset], report["drawn"][subset] = len(rows), len(drawn)
    if not subset_of:
        raise InputError(
            f"None of the {len(candidates)} candidates qualifies: {report['with_unknown_primitive']} have a word or "
            f"label that training lacks, and {report['with_no_novel_pair']} have no new pair. Draw from other splits."
        )

    chosen = sorted(subset_of)
    pairs = to_table(({"pairs": _named(compositions.novel_pairs(samples, row), names)} for row in chosen), _PAIRS)
    test = candidates.take(chosen).append_column("subset", pa.array([subset_of[row] for row in chosen]))
    return BuiltSplit({"test": test.append_column("novel_pairs", pairs["pairs"])}, report)


def _values(column: pa.ChunkedArray) -> Iterator[Any]:
    for start in range(0, len(column), BATCH_ROWS):
        yield from column.slice(start, BATCH_ROWS).to_pylist()


def _named(pairs: dict[str, list[tuple[int, int]]], names: dict[str, list[str]]) -> dict[str, list[list[str]]]:
    """Spell out pairs of ids in alphabetical order, since the ids themselves differ from run to run."""
    named = {}
    for kind, found in pairs.items():
        spelled = [[names[kind[0]][first], names[kind[1]][second]] for first, second in found]
        named[kind] = sorted(spelled if kind == "LV" else map(sorted, spelled))
    return named

"""Find the pairs of primitives that training never shows, with bit matrices in place of sets of pairs."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

KINDS = ("LL", "VV", "LV")


class Samples(NamedTuple):
    """Questions and their images as sets of primitive ids. Sets of samples that are compared have equal widths."""

    words: csr_array  # [questions, linguistic primitives]
    labels: csr_array  # [images, visual primitives]
    image: np.ndarray  # [questions], a row of `labels`


def encode_sets(sets: Iterable[Iterable[str]]) -> tuple[csr_array, list[str]]:
    """Return a Boolean matrix with one row for each set of primitives, and the name of each column."""
    ids: defaultdict[str, int] = defaultdict(count().__next__)
    columns, ends = array("i"), array("i", [0])
    for primitives in sets:
        columns.extend(map(ids.__getitem__, primitives))
        ends.append(len(columns))
    content = (np.ones(len(columns), bool), np.asarray(columns), np.asarray(ends))
    return csr_array(content, shape=(len(ends) - 1, len(ids))), list(ids)


class Compositions:
    """The pairs of primitives that occur together in some training sample."""

    def __init__(self, train: Samples) -> None:
        labels, image = _used_images(train)
        questions = np.arange(len(image))
        asked = csr_array((np.ones(len(image), bool), (image, questions)), shape=(labels.shape[0], len(image)))
        images_by_label = labels.T.tocsr()
        # Each is [first primitive, second primitive / 8]. A primitive pairs with itself if training has it at all.
        self._word_word = _pack(train.words.T.tocsr() @ train.words)
        self._label_label = _merge(np.bitwise_or, images_by_label, _pack(labels))
        self._label_word = _merge(np.bitwise_or, images_by_label, _pack(asked @ train.words))

    def search(self, candidates: Samples) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each candidate's primitives are all known [n], and which `KINDS` of pair are new [n, 3]."""
        words = candidates.words
        labels, image = _used_images(candidates)
        known = _all_known(self._word_word, words) & _all_known(self._label_label, labels)[image]

        # The words that training has seen beside every one of an image's labels, once for each image.
        familiar = _merge(np.bitwise_and, labels, self._label_word)
        new_beside_image = ~_bit(familiar, np.repeat(image, np.diff(words.indptr)), words.indices)

        new = (
            _has_new_pair(self._word_word, words),
            _has_new_pair(self._label_label, labels)[image],
            _any_in_row(words, new_beside_image),
        )
        return known, np.stack(new, axis=1)

    def novel_pairs(self, candidates: Samples, row: int) -> dict[str, list[tuple[int, int]]]:
        """Return one candidate's new pairs by kind, as ids. An LV pair has the word first."""
        words, labels = _row(candidates.words, row), _row(candidates.labels, candidates.image[row])
        grids = {
            "LL": (words, words, np.triu(~_bit(self._word_word, words[:, None], words), 1)),
            "VV": (labels, labels, np.triu(~_bit(self._label_label, labels[:, None], labels), 1)),
            "LV": (words, labels, ~_bit(self._label_word, labels, words[:, None])),
        }
        return {
            kind: [(int(first[i]), int(second[j])) for i, j in np.argwhere(new).tolist()]
            for kind, (first, second, new) in grids.items()
        }


def _used_images(samples: Samples) -> tuple[csr_array, np.ndarray]:
    """Keep only the images that are asked about, since the others are part of no sample."""
    used = np.bincount(samples.image, minlength=samples.labels.shape[0]) > 0
    return samples.labels[np.flatnonzero(used)], (np.cumsum(used) - 1)[samples.image]


def _row(matrix: csr_array, row: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _pack(matrix: csr_array, block: int = 1024) -> np.ndarray:
    """Return eight columns to a byte, unpacking only a block of rows at a time."""
    bits = np.zeros((matrix.shape[0], -(-matrix.shape[1] // 8)), np.uint8)
    for start in range(0, len(bits), block):
        bits[start : start + block] = np.packbits(matrix[start : start + block].toarray(), axis=1, bitorder="little")
    return bits


def _merge(operation: np.ufunc, sets: csr_array, bits: np.ndarray) -> np.ndarray:
    """For each set, combine the rows of `bits` that it names."""
    merged = np.empty((sets.shape[0], bits.shape[1]), np.uint8)
    for row, result in enumerate(merged):
        operation.reduce(bits.take(_row(sets, row), axis=0), axis=0, out=result)
    return merged


def _bit(bits: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    found = bits.ravel().take(rows * np.intp(bits.shape[1]) + (columns >> 3))
    return (found >> (columns.astype(np.uint8) & 7) & 1).view(bool)


def _any_in_row(sets: csr_array, flags: np.ndarray) -> np.ndarray:
    """Reduce one flag for each stored element of `sets` to one for each row."""
    return csr_array((flags, sets.indices, sets.indptr), shape=sets.shape) @ np.ones(sets.shape[1], bool)


def _all_known(bits: np.ndarray, sets: csr_array) -> np.ndarray:
    ids = np.arange(sets.shape[1])
    return ~(sets @ ~_bit(bits, ids, ids))


def _has_new_pair(bits: np.ndarray, sets: csr_array) -> np.ndarray:
    """Say which rows hold a pair that `bits` lacks. Rows of one length form a matrix, and are looked up together."""
    new = np.zeros(sets.shape[0], bool)
    lengths = np.diff(sets.indptr)
    for length in np.flatnonzero(np.bincount(lengths)):
        rows = np.flatnonzero(lengths == length)
        members = sets.indices.take(sets.indptr[rows] + np.arange(length)[:, None])  # [length, rows]
        seen = np.ones(len(rows), bool)
        for position in range(1, length):
            seen &= _bit(bits, members[position], members[:position]).all(axis=0)
        new[rows] = ~seen
    return new

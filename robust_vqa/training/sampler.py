"""An order of questions that keeps those about one image together."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset
from torch.utils.data import Sampler


def image_numbers(questions: Dataset) -> np.ndarray:
    """Number each row's image, in order of first appearance."""
    return pc.dictionary_encode(questions.with_format("arrow")["image_id"][:].combine_chunks()).indices.to_numpy()


class ImageGroupedSampler(Sampler[int]):
    """Cuts each image's questions into groups of up to `group_size`, anew each epoch, and shuffles the groups.

    The order depends only on the seed and the epoch, so a resumed run sees what an unbroken one would.
    """

    def __init__(self, images: np.ndarray, group_size: int, seed: int) -> None:
        self.images = images
        self.group_size = group_size
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch])
        rows = random.permutation(len(self))
        rows = rows[np.argsort(self.images[rows], kind="stable")]
        images = self.images[rows]
        place_in_image = np.arange(len(rows)) - np.searchsorted(images, images)
        groups = np.cumsum(place_in_image % self.group_size == 0) - 1
        yield from rows[np.argsort(random.permutation(groups[-1] + 1)[groups], kind="stable")].tolist()

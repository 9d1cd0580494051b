"""Lay out `[prefix with image][question 1][question 2]...` so that each question sees its prefix and itself only."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from robust_vqa.backbones.layers_vqa import rank_within

# Attention's cost grows with the square of a row's length, and padding's with the number of rows.
ROW_TOKENS = 768
NONE = -1


def assign_rows(sizes: list[int]) -> list[int]:
    """Spread groups of these sizes over rows of nearly equal length."""
    loads = [0] * min(len(sizes), math.ceil(sum(sizes) / max(ROW_TOKENS, *sizes)))
    rows = [0] * len(sizes)
    for group in sorted(range(len(sizes)), key=lambda group: -sizes[group]):
        rows[group] = loads.index(min(loads))
        loads[rows[group]] += sizes[group]
    return rows


@dataclass
class Layout:
    """Where a flat list of tokens stands in a `[rows, length]` table, and whose each place is."""

    source: Tensor  # [rows, length]: which token is here; any token where it is padding
    image: Tensor  # [rows, length]: NONE for padding
    question: Tensor  # [rows, length]: NONE for prefixes and padding
    place: Tensor  # [tokens]: each token's place in the flattened table

    @classmethod
    def of(cls, image: Tensor, question: Tensor, image_rows: Tensor) -> Self:
        """Put each token into its image's row, keeping their order. Prefixes must come before their questions."""
        row = image_rows[image]
        counts = torch.bincount(row, minlength=int(image_rows.max()) + 1)
        length = int(counts.max())
        tokens, place = torch.arange(len(row), device=row.device), row * length + rank_within(row)

        def table(values: Tensor, fill: int) -> Tensor:
            return values.new_full((len(counts) * length,), fill).index_put((place,), values).view(-1, length)

        return cls(table(tokens, 0), table(image, NONE), table(question, NONE), place)

    def after(self, earlier: "Layout") -> "Layout":
        """The same tokens, with the owners of the earlier ones in the key-value cache put before them."""
        image, question = torch.cat([earlier.image, self.image], 1), torch.cat([earlier.question, self.question], 1)
        return Layout(self.source, image, question, self.place)

    def attention_mask(self, dtype: torch.dtype) -> Tensor:
        """The additive mask, `[rows, 1, length, keys]`. Padding attends to padding, so that no row is empty."""
        length, keys = self.source.shape[1], self.image.shape[1]
        image, question = self.image[:, -length:, None], self.question[:, -length:, None]
        key_image, key_question = self.image[:, None], self.question[:, None]
        causal = torch.ones(length, keys, dtype=torch.bool, device=image.device).tril(keys - length)
        allowed = causal & (image == key_image) & ((key_question == NONE) | (question == key_question))
        return torch.full(allowed.shape, -torch.inf, dtype=dtype, device=image.device).masked_fill_(allowed, 0)[:, None]

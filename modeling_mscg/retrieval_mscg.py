"""Nearest neighbours by cosine, and their weighted sum."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Bounds the block of query-by-bank scores that exists at one time.
BLOCK_SCORES = 2**23
GROUP_SIZE = 16
OFFSET_STRIDE = 64


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`, several times as fast on long rows: the best k lie in the k groups with the best maxima."""
    rows, columns = scores.shape
    groups = columns // GROUP_SIZE
    if groups < 4 * k:
        return scores.topk(k)
    grouped = groups * GROUP_SIZE
    best_groups = scores[:, :grouped].unflatten(1, (GROUP_SIZE, groups)).amax(1).topk(k, sorted=False).indices
    members = best_groups[:, :, None] + torch.arange(0, grouped, groups, device=scores.device)
    ungrouped = torch.arange(grouped, columns, device=scores.device).expand(rows, -1)
    candidates = torch.cat([members.flatten(1), ungrouped], 1)
    values, places = scores.gather(1, candidates).topk(k)
    return values, candidates.gather(1, places)


class KnownCosines(torch.autograd.Function):
    """Gives cosines that the search already found their gradient, without gathering `[queries, k, width]`."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, cosines: Tensor, neighbours: Tensor, directions: Tensor) -> Tensor:
        ctx.save_for_backward(neighbours, directions)
        return cosines.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        neighbours, directions = ctx.saved_tensors
        return F.embedding_bag(neighbours, directions, per_sample_weights=gradient, mode="sum"), None, None, None


class VectorBank(nn.Module):
    """Vectors to retrieve, held as unit directions and lengths. No gradient reaches them."""

    directions: Tensor
    lengths: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(size, width))
        self.register_buffer("lengths", torch.zeros(size))

    def __len__(self) -> int:
        return len(self.lengths)

    def write(self, rows: Tensor, vectors: Tensor) -> None:
        self.directions[rows] = F.normalize(vectors.float(), dim=-1).to(self.directions.dtype)
        self.lengths[rows] = vectors.float().norm(dim=-1).to(self.lengths.dtype)

    @torch.no_grad()
    def search(self, queries: Tensor, k: int, excluded: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The cosines and rows of each unit query's k nearest vectors. Those `excluded` come last, at -inf."""
        device = queries.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.directions.dtype
        keys, size = self.directions.to(dtype).T, max(128, BLOCK_SCORES // len(self))
        sample, cosines, neighbours = keys.T[::OFFSET_STRIDE].contiguous().T, [], []
        for start in range(0, len(queries), size):
            block = queries[start : start + size].to(dtype)
            # Measured from a near-best score, the best lie close to 0, where 16 bits can still tell them apart.
            offset = (block @ sample).amax(1, keepdim=True)
            scores = torch.addmm(-offset, block, keys)
            if excluded is not None:
                scores.masked_fill_(excluded[start : start + size], -torch.inf)
            values, rows = top_k(scores, min(k, len(self)))
            cosines.append(values.float() + offset)
            neighbours.append(rows)
        return torch.cat(cosines), torch.cat(neighbours)

    def forward(self, queries: Tensor, k: int, excluded: Tensor | None = None, lengths: Tensor | None = None) -> Tensor:
        """The mean over each unit query's k nearest vectors b of cos(query, b) * b.

        With `lengths`, `[queries, 1]`, each b is first scaled to its query's.
        """
        cosines, neighbours = self.search(queries, k, excluded)
        directions, allowed = self.directions.float(), cosines.isfinite()
        cosines = KnownCosines.apply(queries, cosines.nan_to_num(neginf=0.0), neighbours, directions)
        lengths = self.lengths[neighbours].float() if lengths is None else lengths
        weights = cosines * (allowed * lengths / neighbours.shape[1])
        return F.embedding_bag(neighbours, directions, per_sample_weights=weights, mode="sum")

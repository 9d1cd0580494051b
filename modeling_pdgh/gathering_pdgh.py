"""Join the processes' batches, for the losses that compare rows."""

import torch
from torch import Tensor
from torch import distributed as dist


def gather_rows(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Every process's rows of each tensor, in rank order. The tensors have the same number of rows, which may be 0.

    Each process then computes the same loss, and its own rows carry their part of the gradient. That part is
    multiplied by the number of processes, as data parallelism will average it with the others.
    """
    processes, rank = dist.get_world_size(), dist.get_rank()
    sizes = torch.zeros(processes, dtype=torch.long, device=tensors[0].device)
    sizes[rank] = len(tensors[0])
    dist.all_reduce(sizes)
    counts, gathered = sizes.tolist(), []
    for rows in tensors:
        padded = rows.new_zeros(max(1, *counts), *rows.shape[1:])
        padded[: len(rows)] = rows.detach()
        parts = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(parts, padded)
        parts = [part[:count] for part, count in zip(parts, counts, strict=True)]
        parts[rank] = parts[rank] + processes * (rows - rows.detach())
        gathered.append(torch.cat(parts))
    return tuple(gathered)

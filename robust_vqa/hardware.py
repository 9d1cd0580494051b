"""What this machine can do."""

import os

import torch


def has_fast_bf16() -> bool:
    """Whether bf16 matrix products run in hardware. Emulated ones are slower than fp32."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return not torch.accelerator.is_available() and torch.cpu._is_avx512_bf16_supported()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def restore_cpu_threads() -> None:
    """Undo the one thread per process that `accelerate launch` and `torchrun` impose, sharing the cores out."""
    launched = "ACCELERATE_MIXED_PRECISION" in os.environ or "LOCAL_WORLD_SIZE" in os.environ
    if launched and os.environ.get("OMP_NUM_THREADS") == "1":
        torch.set_num_threads(max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))

"""Checkpoints to resume from."""

import json
import time
from pathlib import Path
from typing import Any

import torch
import xxhash
from accelerate.utils import broadcast
from datasets import Dataset
from transformers import TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME

DIGEST_NAME = "training_data.digest"


class TimedCheckpoints(TrainerCallback):
    """Saves by the clock: a short run writes nothing, and a long one loses little when it is killed."""

    def __init__(self, minutes: float) -> None:
        self.seconds = 60 * minutes
        self.last_save = time.monotonic()

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.last_save = time.monotonic()

    on_save = on_train_begin

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        due = time.monotonic() - self.last_save >= self.seconds
        if args.world_size > 1:  # Clocks differ, and all processes have to save together.
            due = bool(broadcast(torch.tensor(int(due), device=args.device)))
        control.should_save = control.should_save or due


def last_complete_checkpoint(folder: Path) -> Path | None:
    """Trainer writes its state file last, so a checkpoint without a whole one was cut short."""
    steps = {}
    for path in folder.glob(f"checkpoint-*/{TRAINER_STATE_NAME}"):
        try:
            steps[path.parent] = json.loads(path.read_text(encoding="utf-8"))["global_step"]
        except json.JSONDecodeError:
            continue
    return max(steps, key=steps.__getitem__, default=None)


def training_digest(questions: Dataset, answers: dict[int, str]) -> str:
    """Hash what a checkpoint's place in the epoch and the rows of its answer head refer to."""
    digest = xxhash.xxh3_128(json.dumps(answers).encode())
    for batch in questions.iter(batch_size=8192):
        digest.update(json.dumps(batch, sort_keys=True, default=str).encode())
    return digest.hexdigest()

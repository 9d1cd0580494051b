"""Checkpoints to resume from: written so that a kill or a full disk loses none, and tied to their training data."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import xxhash
from accelerate.utils import broadcast
from datasets import Dataset
from transformers import Trainer, TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME, TRAINING_ARGS_NAME
from transformers.trainer_utils import rotate_checkpoints

from robust_vqa.errors import InputError

DIGEST_NAME = "training_data.digest"
PICTURES_DIGEST_NAME = "training_pictures.digest"
CHECKPOINTS = "checkpoint-[0-9]*"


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


def checkpoint_step(checkpoint: Path) -> int | None:
    """Trainer writes its state file last, so a checkpoint without a whole one was cut short, and has no step."""
    try:
        return json.loads((checkpoint / TRAINER_STATE_NAME).read_text(encoding="utf-8"))["global_step"]
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def last_complete_checkpoint(folder: Path) -> Path | None:
    steps = {path: step for path in folder.glob(CHECKPOINTS) if (step := checkpoint_step(path)) is not None}
    return max(steps, key=steps.__getitem__, default=None)


def remove_checkpoint(checkpoint: Path) -> None:
    (checkpoint / TRAINER_STATE_NAME).unlink(missing_ok=True)  # First, or a kill would leave it looking complete.
    shutil.rmtree(checkpoint)


def table_digest(table: Dataset, prefix: str = "") -> str:
    digest = xxhash.xxh3_128(prefix.encode())
    for batch in table.iter(batch_size=8192):
        digest.update(json.dumps(batch, sort_keys=True, default=str).encode())
    return digest.hexdigest()


def flush_files(folder: Path, pattern: str) -> None:
    for path in filter(Path.is_file, folder.rglob(pattern)):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The writers of tokenizers, safetensors and PyTorch raise errors of their own, known only by their words.
        if not (isinstance(error, OSError) or re.search(r"\(os error \d+\)|inline_container", str(error))):
            raise
        raise InputError(
            f"Cannot write to {folder}: {error}. The disk may be full. Free some space, and repeat the command to "
            "resume from the last complete checkpoint."
        ) from error


class ResumableTrainer(Trainer):
    """The part of `VQATrainer` that saves and resumes."""

    train_images: Any

    @cached_property
    def digests(self) -> dict[str, str]:
        """By file name, hashes of what a checkpoint's place in the epoch and its answer head's rows refer to."""
        questions = table_digest(self.train_dataset, json.dumps(self.model.config.id2label))
        pictures = xxhash.xxh3_128(json.dumps(self.train_images.digests).encode())
        return {DIGEST_NAME: questions, PICTURES_DIGEST_NAME: pictures.hexdigest()}

    def can_resume(self, checkpoint: str | Path) -> bool:
        """Whether a checkpoint was trained on these very questions, answers and pictures."""
        paths = [Path(checkpoint, name) for name in self.digests]
        saved = {path.name: path.read_text(encoding="ascii") for path in paths if path.is_file()}
        return DIGEST_NAME in saved and saved.items() <= self.digests.items()

    def require_resumable(self, checkpoint: str | Path) -> None:
        if not self.can_resume(checkpoint):
            raise InputError(
                f"{checkpoint} was not trained on these questions, answers and pictures. Restore the training data to "
                "resume it, or start afresh in another --output_dir."
            )

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        folder = Path(output_dir or self.args.output_dir)
        with saving(folder):
            super()._save(output_dir, state_dict)
        if self.args.should_save:
            (folder / TRAINING_ARGS_NAME).unlink(missing_ok=True)  # A pickle, which neither loading nor resuming reads.

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Older checkpoints make way only when this one is on the disk."""
        run, args = Path(self._get_output_dir(trial)), self.args
        folder, limit = run / f"checkpoint-{self.state.global_step}", args.save_total_limit
        with saving(folder):
            if args.should_save:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / TRAINER_STATE_NAME).unlink(missing_ok=True)
                for name, digest in self.digests.items():
                    (folder / name).write_text(digest, encoding="ascii")
            args.save_total_limit = None
            try:
                super()._save_checkpoint(model, trial)
            finally:
                args.save_total_limit = limit
            if args.should_save:
                flush_files(folder, TRAINER_STATE_NAME)
                for other in run.glob(CHECKPOINTS):  # One that was cut short would count towards the limit.
                    if other.is_dir() and checkpoint_step(other) is None:
                        remove_checkpoint(other)
                rotate_checkpoints(str(run), limit, self.state.best_model_checkpoint, use_mtime=True)
        self.accelerator.wait_for_everyone()

    def _save_rng_state(self, output_dir: str) -> None:
        """The last step before the state file, which must not vouch for a part that some process has yet to write."""
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()
        flush_files(Path(output_dir), "*")

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed from the last step's checkpoint, Trainer would take one more before it noticed.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        self.require_resumable(resume_from_checkpoint)
        super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        self.model.require_whole_checkpoint(load_result.missing_keys, load_result.unexpected_keys)

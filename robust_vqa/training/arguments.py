"""Training arguments, with defaults that suit UpDn."""

from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import TrainingArguments

from robust_vqa.errors import InputError
from robust_vqa.hardware import has_fast_bf16, prepare_cpu

# What a fine-tuned vision-language model needs instead.
VLM_TRAINING_DEFAULTS: dict[str, Any] = {
    "num_train_epochs": 3.0,
    "learning_rate": 3e-4,
    "weight_decay": 0.0,
    "per_device_train_batch_size": 16,
    "per_device_eval_batch_size": 64,
}


UNSUPPORTED = {
    "remove_unused_columns": "Batches are built from the question table's own columns",
    "label_smoothing_factor": "The models compute their own losses, on soft labels",
    "neftune_noise_alpha": "The models embed questions and images in their own way",
}


def inherited(name: str, default: Any) -> Any:
    """Change a default of `TrainingArguments`, and keep its help."""
    return field(default=default, metadata=TrainingArguments.__dataclass_fields__[name].metadata)


@dataclass
class VQATrainingArguments(TrainingArguments):
    """`TrainingArguments` in which batch sizes count questions."""

    questions_per_image: int = field(
        default=4, metadata={"help": "Up to this many questions about one image go into a batch together."}
    )
    feature_cache: bool = field(
        default=True, metadata={"help": "Keep the frozen image features on disk, and compute them only once."}
    )
    save_minutes: float = field(
        default=10.0, metadata={"help": "Also save a checkpoint to resume from this often. 0 turns that off."}
    )
    adamax: bool = field(default=False, metadata={"help": "Use Adamax, as CFR's paper does, in place of --optim."})
    bf16: bool | None = field(default=None, metadata={"help": "Train in bf16 (wherever the hardware has it)."})
    widget_examples: list[str] | None = field(
        default=None, metadata={"help": "PICTURE QUESTION pairs that the card shows, and that are published with it."}
    )

    num_train_epochs: float = inherited("num_train_epochs", 20.0)
    learning_rate: float = inherited("learning_rate", 1e-3)
    weight_decay: float = inherited("weight_decay", 1e-3)
    lr_scheduler_type: str = inherited("lr_scheduler_type", "cosine")
    warmup_steps: float = inherited("warmup_steps", 0.05)
    per_device_train_batch_size: int = inherited("per_device_train_batch_size", 64)
    per_device_eval_batch_size: int = inherited("per_device_eval_batch_size", 256)
    logging_steps: float = inherited("logging_steps", 0.1)
    save_strategy: str = inherited("save_strategy", "no")
    save_total_limit: int | None = inherited("save_total_limit", 1)
    metric_for_best_model: str | None = inherited("metric_for_best_model", "accuracy")
    remove_unused_columns: bool = inherited("remove_unused_columns", False)
    hub_private_repo: bool | None = inherited("hub_private_repo", True)
    hub_strategy: str = inherited("hub_strategy", "end")
    ddp_find_unused_parameters: bool | None = inherited("ddp_find_unused_parameters", False)
    ddp_broadcast_buffers: bool | None = inherited("ddp_broadcast_buffers", False)

    def __post_init__(self) -> None:
        for name in ("questions_per_image", "per_device_train_batch_size", "per_device_eval_batch_size"):
            if getattr(self, name) < 1:
                raise InputError(f"--{name} is {getattr(self, name)}; it must be at least 1.")
        if self.num_train_epochs <= 0 and self.max_steps <= 0:
            raise InputError("There is nothing to train: give --num_train_epochs or --max_steps above 0.")
        for name, reason in UNSUPPORTED.items():
            if getattr(self, name):
                raise InputError(f"{reason}: drop --{name}.")
        if self.train_sampling_strategy not in ("random", "sequential"):
            raise InputError("Batches are grouped by image: --train_sampling_strategy is random or sequential.")
        if self.metric_for_best_model in ("loss", "eval_loss"):
            raise InputError("Evaluation scores answers, and has no loss: use --metric_for_best_model accuracy.")
        if self.hub_strategy != "end":
            raise InputError("Checkpoints hold the optimiser's pickles, and are not uploaded: drop --hub_strategy.")
        if len(self.widget_examples or ()) % 2:
            raise InputError("--widget_examples takes pairs of a picture and a question. Put each question in quotes.")
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        if self.bf16 is None:
            self.bf16 = not self.fp16 and has_fast_bf16() and not (self.use_cpu and torch.cuda.is_available())
        if self.use_cpu:
            prepare_cpu()
        try:
            super().__post_init__()
        except ValueError as error:
            raise InputError(str(error)) from error
        if self.n_gpu > 1:
            # DataParallel would cut questions and images apart. Several GPUs need `accelerate launch`.
            self._n_gpu = 1

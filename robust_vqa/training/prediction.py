"""Answer a whole split, each question once, and calibrate the scores."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from datasets import Dataset
from scipy.optimize import minimize_scalar
from torch import nn
from tqdm.auto import tqdm

from robust_vqa.backbones.layers_vqa import soft_cross_entropy
from robust_vqa.backbones.modeling_vqa import VQABackbone
from robust_vqa.backbones.processing_vqa import VQAProcessor
from robust_vqa.data.schema import VQAData
from robust_vqa.hub.answering import answer_logits, rank_answers
from robust_vqa.metrics import clean_answer
from robust_vqa.training.collator import VQACollator
from robust_vqa.training.images import ImageSource, open_images
from robust_vqa.training.sampler import image_numbers
from robust_vqa.training.targets import SoftTargets

CALIBRATION_QUESTIONS = 4096


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        model.train(was_training)


def batches_by_image(questions: Dataset, batch_size: int) -> list[np.ndarray]:
    rows = np.argsort(image_numbers(questions), kind="stable")
    return np.split(rows, range(batch_size, len(rows), batch_size))


def predict_split(
    model: VQABackbone,
    processor: VQAProcessor,
    data: VQAData,
    split: str,
    batch_size: int = 64,
    images: ImageSource | None = None,
) -> dict[str, str]:
    """Return question id -> answer. The model sees the question and the image, and nothing else of the row."""
    state = PartialState()
    questions = data.splits[split].select_columns(["question_id", "image_id", "question"])
    images = images or open_images(model, processor, data, [split])
    collator = VQACollator(processor, images, model.config.shares_images)
    batches = batches_by_image(questions, batch_size)[state.process_index :: state.num_processes]
    answers = []
    with evaluating(model):
        for rows in tqdm(batches, desc=f"Answering {split}", delay=2, disable=not state.is_local_main_process):
            batch = questions[rows.tolist()]
            ranked = rank_answers(model, processor, collator.inputs(batch["question"], batch["image_id"]))
            answers += [
                (question_id, clean_answer(best["answer"], data.metric))
                for question_id, (best,) in zip(batch["question_id"], ranked, strict=True)
            ]
    return dict(gather_object(answers))


def fit_score_temperature(model: VQABackbone, collator: VQACollator, questions: Dataset, batch_size: int) -> float:
    """The temperature at which the model's probabilities best predict held-out answers. It changes no ranking."""
    assert isinstance(collator.targets, SoftTargets)
    questions = questions.select(range(0, len(questions), -(-len(questions) // CALIBRATION_QUESTIONS)))
    logits, references = [], []
    with evaluating(model):
        for rows in batches_by_image(questions, batch_size):
            batch = questions[rows.tolist()]
            logits.append(answer_logits(model, collator.inputs(batch["question"], batch["image_id"])).cpu())
            references += batch["answers"]
    targets, table = collator.targets(references), torch.cat(logits)
    if not targets["answer_scores"].any():
        return 1.0

    def loss(log_temperature: float) -> float:
        return soft_cross_entropy(table / np.exp(log_temperature), targets["labels"], targets["answer_scores"]).item()

    return float(np.exp(minimize_scalar(loss, bounds=(-7, 3), method="bounded", options={"xatol": 0.01}).x))

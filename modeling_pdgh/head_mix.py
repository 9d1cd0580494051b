"""Choose how PDGH's two heads are mixed, and calibrate the scores for every mix."""

import logging
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from modeling_pdgh.configuration_pdgh import HEAD_MIXES
from modeling_pdgh.modeling_pdgh import mix_heads
from robust_vqa.hub.answering import answer_outputs
from robust_vqa.metrics import clean_answer, score_answers
from robust_vqa.training.calibration import LISTED_QUESTIONS, best_temperature, spread_sample
from robust_vqa.training.prediction import Predictor
from robust_vqa.training.targets import SoftTargets

logger = logging.getLogger(__name__)

ALLOWED_LOSS = 1.0  # points of plain accuracy


def head_probabilities(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    return model.head_probabilities(*model.heads(answer_outputs(model, inputs).joint)).cpu()


def answers_by_mix(predictor: Predictor, questions: Dataset, metric: str) -> dict[float, list[str]]:
    """Every question's answer under each mix, from one pass."""
    model = predictor.model

    def work(inputs: dict[str, Tensor]) -> np.ndarray:
        heads = head_probabilities(model, inputs)
        return torch.stack([mix_heads(heads, mix).argmax(-1) for mix in HEAD_MIXES], 1).numpy()

    labels = np.stack(predictor.map(questions, work, "Trying head mixes")).T.tolist()
    spellings = {label: clean_answer(answer, metric) for label, answer in model.config.id2label.items()}
    return {mix: [spellings[label] for label in row] for mix, row in zip(HEAD_MIXES, labels, strict=True)}


def harmless_mix(scores: dict[float, dict[str, float]]) -> float:
    """The mix with the best answer-balanced accuracy, among those within a point of the best plain accuracy."""
    floor = max(figures["accuracy"] for figures in scores.values()) - ALLOWED_LOSS
    allowed = sorted(mix for mix, figures in scores.items() if figures["accuracy"] >= floor)
    return max(allowed, key=lambda mix: (scores[mix]["balanced_accuracy"], scores[mix]["accuracy"]))


def choose_head_mix(predictor: Predictor, questions: Dataset, metric: str) -> float:
    references, types = questions["answers"][:], questions["question_type"][:]
    scores = {
        mix: score_answers(answers, references, metric, question_type=types)
        for mix, answers in answers_by_mix(predictor, questions, metric).items()
    }
    mix = harmless_mix(scores)
    logger.info(
        f"Chose a head mix of {mix} on validation: accuracy {scores[mix]['accuracy']:.2f}, "
        f"answer-balanced {scores[mix]['balanced_accuracy']:.2f}."
    )
    return mix


def calibrate_mixes(predictor: Predictor, questions: Dataset, targets: SoftTargets) -> None:
    model, sample = predictor.model, spread_sample(questions, LISTED_QUESTIONS)
    rows = predictor.map(sample, lambda inputs: head_probabilities(model, inputs).numpy(), "Calibrating")
    heads, truth = torch.from_numpy(np.stack(rows)), targets(sample["answers"][:])
    model.config.mix_temperatures = [best_temperature(mix_heads(heads, mix), truth) for mix in HEAD_MIXES]

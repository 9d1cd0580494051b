"""Fit the scores that users see to held-out answers. No ranking changes."""

from collections.abc import Mapping

import numpy as np
import torch
from datasets import Dataset
from scipy.optimize import minimize, minimize_scalar
from torch import Tensor

from robust_vqa.backbones.layers_vqa import soft_cross_entropy
from robust_vqa.hub.answering import answer_logits, write_answers
from robust_vqa.metrics import clean_answer, question_scores
from robust_vqa.training.prediction import Predictor
from robust_vqa.training.targets import SoftTargets

LISTED_QUESTIONS = 4096
WRITTEN_QUESTIONS = 1024


def spread_sample(questions: Dataset, size: int) -> Dataset:
    return questions.select(range(0, len(questions), -(-len(questions) // size)))


def best_temperature(logits: Tensor, targets: Mapping[str, Tensor]) -> float:
    """The temperature at which the softmax of `logits` best predicts the soft targets."""
    if not targets["answer_scores"].any():
        return 1.0

    def loss(log_temperature: float) -> float:
        return soft_cross_entropy(logits / np.exp(log_temperature), targets["labels"], targets["answer_scores"]).item()

    return float(np.exp(minimize_scalar(loss, bounds=(-7, 3), method="bounded", options={"xatol": 0.01}).x))


def platt_scaling(odds: np.ndarray, earned: np.ndarray) -> tuple[float, float]:
    """The temperature and bias at which sigmoid(odds / temperature + bias) best predicts what answers earn."""
    right, wrong = earned.sum(), (1 - earned).sum()
    # Platt's smoothing, without which a small split that is all right would be fitted as certain.
    targets = earned * (right + 1) / (right + 2) + (1 - earned) / (wrong + 2)

    def loss(fit: np.ndarray) -> float:
        logits = fit[0] * odds + fit[1]
        return float((np.logaddexp(0, logits) - targets * logits).mean())

    slope, bias = minimize(loss, [1.0, 0.0], bounds=[(1e-3, 20), (None, None)]).x
    return float(1 / slope), float(bias)


def calibrate_listed(predictor: Predictor, questions: Dataset, targets: SoftTargets) -> None:
    model, sample = predictor.model, spread_sample(questions, LISTED_QUESTIONS)
    logits = predictor.map(sample, lambda inputs: answer_logits(model, inputs).cpu().numpy(), "Calibrating")
    model.config.score_temperature = best_temperature(torch.from_numpy(np.stack(logits)), targets(sample["answers"][:]))


def calibrate_written(predictor: Predictor, questions: Dataset, metric: str) -> None:
    model, sample = predictor.model, spread_sample(questions, WRITTEN_QUESTIONS)

    def work(inputs: dict[str, Tensor]) -> zip:
        texts, odds = write_answers(model, predictor.processor, inputs)
        return zip((clean_answer(text, metric) for text in texts), odds.tolist(), strict=True)

    answers, odds = zip(*predictor.map(sample, work, "Calibrating"), strict=True)
    earned = question_scores(answers, sample["answers"][:], metric)
    model.config.score_temperature, model.config.score_bias = platt_scaling(np.array(odds), np.array(earned))

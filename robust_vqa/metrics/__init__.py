"""Benchmark metrics and prediction files. Importing them loads neither torch nor `evaluate`."""

from robust_vqa.metrics.predictions import read_predictions, write_predictions
from robust_vqa.metrics.rules import METRICS, answer_key, clean_answer, question_score, soft_targets
from robust_vqa.metrics.scoring import is_labelled, score_predictions

__all__ = [
    "METRICS",
    "answer_key",
    "clean_answer",
    "is_labelled",
    "question_score",
    "read_predictions",
    "score_predictions",
    "soft_targets",
    "write_predictions",
]

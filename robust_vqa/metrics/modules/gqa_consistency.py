from typing import Any

from robust_vqa.metrics.figures import as_lists
from robust_vqa.metrics.gqa import consistency
from robust_vqa.metrics.modules import _base


class GqaConsistency(_base.AnswerMetric):
    """GQA's consistency. Give every question with its `question_id`, and `entailed` ids on the balanced ones only."""

    required = ("question_id", "entailed")

    def _compute(self, predictions: list[str], references: list[Any], **columns: Any) -> dict[str, float]:
        answers = [answers[0] for answers in as_lists(references)]
        ids = columns["question_id"]
        by_id = [dict(zip(ids, values, strict=True)) for values in (predictions, answers, columns["entailed"])]
        figure = consistency(*by_id)
        return {} if figure is None else {"consistency": figure}

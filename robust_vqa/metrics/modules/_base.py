"""What the wrappers share. They import this module, not its class: `evaluate.load` takes the first class it sees."""

from typing import Any

import evaluate
from datasets import Features, List, Value

from robust_vqa.metrics.figures import COLUMNS, score_answers

_TEXT = Value("string")


class AnswerMetric(evaluate.Metric):
    metric = "exact_match"
    required: tuple[str, ...] = ()  # columns that are gathered with the predictions, batch by batch

    def _info(self) -> evaluate.MetricInfo:
        columns = {name: List(_TEXT) if name == "entailed" else _TEXT for name in self.required}
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description=(
                "predictions: one string per question. references: one string, or a list of them, per question.\n"
                f"`compute` also takes one value per question under any of: {', '.join(COLUMNS)}."
            ),
            features=[
                Features({"predictions": _TEXT, "references": references, **columns})
                for references in (List(_TEXT), _TEXT)
            ],
        )

    def _compute(self, predictions: list[str], references: list[Any], **columns: Any) -> dict[str, float]:
        return score_answers(predictions, references, self.metric, **columns)

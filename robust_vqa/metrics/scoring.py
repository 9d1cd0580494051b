"""Score predictions, keyed by question id, against one split."""

import logging
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from robust_vqa.data.schema import VQAData
from robust_vqa.errors import InputError
from robust_vqa.metrics.breakdowns import answer_balanced, breakdowns, percent
from robust_vqa.metrics.predictions import require_predictions
from robust_vqa.metrics.rules import rule_for

logger = logging.getLogger(__name__)

_COLUMNS = ("question_type", "answer_type", "subset", "structural_type", "semantic_type", "global_group")


def _table(questions: Dataset) -> pa.Table:
    return questions.with_format("arrow")[:]


def _labelled(table: pa.Table) -> pa.ChunkedArray:
    return pc.greater(pc.list_value_length(table["answers"]).fill_null(0), 0)


def is_labelled(questions: Dataset) -> bool:
    """Say whether any question has a reference answer."""
    return bool(pc.any(_labelled(_table(questions))).as_py())


def score_predictions(data: VQAData, split: str, predictions: Mapping[str, str]) -> dict[str, Any]:
    table = _table(data.splits[split])
    labelled = table.filter(_labelled(table))
    if not len(labelled):
        raise InputError(f"The {split} split of {data.name} has no reference answers, so it cannot be scored here.")
    ids = labelled["question_id"].to_pylist()
    require_predictions(ids, predictions, split)
    rule = rule_for(data.metric)
    references = labelled["answers"].to_pylist()
    scores = [rule.score(predictions[i], r) for i, r in zip(ids, references, strict=True)]
    columns = {name: labelled[name].to_pylist() for name in _COLUMNS if name in labelled.column_names}
    return {
        "metric": data.metric,
        "accuracy": percent(scores),
        "balanced_accuracy": answer_balanced(scores, [rule.key(r[0]) for r in references], columns["question_type"]),
        **breakdowns(scores, columns),
        "questions": len(ids),
    }

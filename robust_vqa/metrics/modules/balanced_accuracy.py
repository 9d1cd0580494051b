from robust_vqa.metrics.modules import _base


class BalancedAccuracy(_base.AnswerMetric):
    """Exact match with every answer of a `question_type` counting equally."""

    metric = "exact_match"
    required = ("question_type",)

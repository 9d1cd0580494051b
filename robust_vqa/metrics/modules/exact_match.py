from robust_vqa.metrics.modules import _base


class ExactMatch(_base.AnswerMetric):
    """Exact match with any reference, ignoring letter case and spacing."""

    metric = "exact_match"

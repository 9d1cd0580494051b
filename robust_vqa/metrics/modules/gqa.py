from robust_vqa.metrics.modules import _base


class Gqa(_base.AnswerMetric):
    """GQA accuracy, with its breakdowns, distribution, validity and plausibility where their columns are given."""

    metric = "gqa"

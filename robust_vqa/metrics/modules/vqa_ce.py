from robust_vqa.metrics.modules import _base


class VqaCe(_base.AnswerMetric):
    """VQA accuracy overall and by `subset`: counterexample, hard or easy."""

    metric = "vqa-ce"
    required = ("subset",)

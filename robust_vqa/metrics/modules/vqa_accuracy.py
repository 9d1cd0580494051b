from robust_vqa.metrics.modules import _base


class VqaAccuracy(_base.AnswerMetric):
    """VQA accuracy as the official evaluator has it: unanimous references are compared as they are."""

    metric = "vqa"

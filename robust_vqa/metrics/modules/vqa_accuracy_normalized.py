from robust_vqa.metrics.modules import _base


class VqaAccuracyNormalized(_base.AnswerMetric):
    """VQA accuracy with every prediction and reference normalised."""

    metric = "vqa-normalized"

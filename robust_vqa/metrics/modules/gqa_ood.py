from robust_vqa.metrics.modules import _base


class GqaOod(_base.AnswerMetric):
    """GQA accuracy overall and by `subset`, head or tail, with the relative gap between the two."""

    metric = "gqa-ood"
    required = ("subset",)

from robust_vqa.metrics.modules import _base


class GqaMscg(_base.AnswerMetric):
    """GQA accuracy overall, by `subset` (LL, VV, LV, LL+VV and so on) and by level."""

    metric = "gqa-mscg"
    required = ("subset",)

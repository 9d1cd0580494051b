"""Beyond the paper: a loss that puts a region near the words for what it shows, so that each can retrieve the other."""

import torch
from torch import Tensor
from torch.nn import functional as F


def area(corners: Tensor) -> Tensor:
    return (corners[..., 2:] - corners[..., :2]).clamp(min=0).prod(-1)


def intersection(first: Tensor, second: Tensor) -> Tensor:
    return area(torch.cat([first.maximum(second)[..., :2], first.minimum(second)[..., 2:]], -1))


def label_targets(region_boxes: Tensor, boxes: Tensor, images: Tensor, labels: Tensor, label_count: int) -> Tensor:
    """How far each region shows each label, `[images, regions, labels]`: their overlap over the smaller one's area."""
    regions, boxes = region_boxes[images], boxes[:, None]
    overlap = intersection(regions, boxes) / area(regions).minimum(area(boxes)).clamp(min=1e-12)
    targets = overlap.new_zeros(len(region_boxes) * label_count, overlap.shape[1])
    targets.scatter_reduce_(0, (images * label_count + labels)[:, None].expand_as(overlap), overlap, "amax")
    return targets.unflatten(0, (-1, label_count)).mT


def alignment_loss(regions: Tensor, words: Tensor, targets: Tensor, temperature: float) -> Tensor:
    """Each image's cross-entropy of softmax(cos(region, label) / temperature) against its regions' labels.

    A region counts as far as it shows any label. An image without boxes gives 0.
    """
    scores = (F.normalize(regions, dim=-1) @ F.normalize(words, dim=-1).T).float() / temperature
    return -(targets * scores.log_softmax(-1)).sum((1, 2)) / targets.sum((1, 2)).clamp(min=1e-6)

"""Adaptive angular margins, after RMLVQA (Basu et al., CVPR 2023). They act in training only."""

import math

import torch
from torch import Tensor

# Keeps arccos and its gradient finite in fp32.
MAX_COSINE = 1 - 1e-6


def angles(cosines: Tensor) -> Tensor:
    return cosines.float().clamp(-MAX_COSINE, MAX_COSINE).acos()


def answer_frequencies(counts: Tensor, min_count: float, max_entropy: float) -> Tensor:
    """Turn `[question types, answers]` counts into priors, which are 0 for a type whose answers are too varied."""
    counts = counts * (counts >= min_count)
    frequencies = counts / counts.sum(-1, keepdim=True).clamp(min=1e-12)
    bits = torch.special.entr(frequencies).sum(-1, keepdim=True) / math.log(2)
    return frequencies * (bits < max_entropy)


@torch.no_grad()
def adaptive_margins(
    frequencies: Tensor, noise: Tensor, mlp_logits: Tensor, is_answer: Tensor, beta: float, temperature: float
) -> Tensor:
    """Margins in radians, smaller for frequent answers and for easy questions. All are `[questions, answers]`.

    g = f + noise; on a question's own answers g <- beta g + (1 - beta) softmax(z / temperature), the softmax being
    over answers with f > 0; the margin is 1 - g.
    """
    seen = frequencies > 0
    ease = (mlp_logits.float() / temperature).masked_fill(~seen, torch.finfo(torch.float32).min).softmax(-1) * seen
    noisy = frequencies + noise
    return 1 - torch.where(is_answer, beta * noisy + (1 - beta) * ease, noisy)


def cosines_with_margin(cosines: Tensor, margins: Tensor) -> Tensor:
    """cos(theta + m), continued past pi as -2 - cos so that a wider angle always scores lower."""
    widened = (angles(cosines) + margins).clamp(min=0)
    values = widened.cos()
    return torch.where(widened <= math.pi, values, -2 - values)

"""From model inputs to answers in words."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import torch
from torch import Tensor

from robust_vqa.backbones.modeling_vqa import VQABackbone, stack_image_features
from robust_vqa.backbones.processing_vqa import VQAProcessor
from robust_vqa.errors import InputError

PRECISION_REMEDY = "In fp16 a vision-language model can overflow: train it with --base_dtype bfloat16 or float32."


class Answer(TypedDict):
    answer: str
    score: float


def to_device(inputs: Mapping[str, Tensor], model: VQABackbone) -> dict[str, Any]:
    return {name: value.to(model.device) for name, value in inputs.items()}


def with_features(model: VQABackbone, image_inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Run the frozen image encoder, unless these are features already."""
    inputs = to_device(image_inputs, model)
    return inputs if "image_features" in inputs else stack_image_features(model.extract_image_features(inputs))


def require_numbers(scores: Tensor) -> Tensor:
    if scores.isnan().any():
        raise InputError(f"The model's scores are not numbers, so it has no answer. {PRECISION_REMEDY}")
    return scores


def answer_logits(model: VQABackbone, inputs: Mapping[str, Tensor]) -> Tensor:
    # Not through `forward`, which Accelerate wraps in mixed precision: answers would then vary with the batch.
    return require_numbers(model.fuse(model.encode(to_device(inputs, model))).logits.float())


@torch.no_grad()
def rank_answers(
    model: VQABackbone, processor: VQAProcessor, inputs: Mapping[str, Tensor], top_k: int = 1
) -> list[list[Answer]]:
    """Return each question's best answers. A generative model gives one, scored by its tokens' joint probability."""
    if model.config.generative:
        generated = model.generate(**to_device(inputs, model))
        texts = processor.tokenizer.batch_decode(generated.sequences, skip_special_tokens=True)
        scores = require_numbers(generated.log_probabilities).exp().tolist()
        return [[Answer(answer=text.strip(), score=score)] for text, score in zip(texts, scores, strict=True)]

    logits = answer_logits(model, inputs)
    best = logits.topk(min(top_k, logits.shape[-1])).indices
    probabilities = (logits / model.config.score_temperature).softmax(-1).gather(-1, best)
    return [
        [Answer(answer=model.config.id2label[label], score=score) for label, score in zip(labels, scores, strict=True)]
        for labels, scores in zip(best.tolist(), probabilities.tolist(), strict=True)
    ]


def ask(
    model: VQABackbone,
    processor: VQAProcessor,
    image: Any,
    questions: str | Sequence[str],
    top_k: int = 1,
    batch_size: int = 64,
) -> list[list[Answer]]:
    """Answer any number of questions about one picture, which is encoded once."""
    questions = [questions] if isinstance(questions, str) else list(questions)
    image_inputs = processor.encode_images([image])
    if model.config.shares_images:
        image_inputs = with_features(model, image_inputs)
    else:
        batch_size = 1
    answers = []
    for start in range(0, len(questions), batch_size):
        inputs = image_inputs | processor.encode_questions(questions[start : start + batch_size])
        answers += rank_answers(model, processor, inputs, top_k)
    return answers

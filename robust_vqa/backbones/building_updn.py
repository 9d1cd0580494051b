"""Build an UpDn, and its processor, around pretrained encoders."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoTokenizer
from transformers.utils import logging as transformers_logging

from robust_vqa.backbones.configuration_updn import UpDnConfig
from robust_vqa.backbones.configuration_vqa import answer_list_fields
from robust_vqa.backbones.modeling_updn import UpDnForVQA
from robust_vqa.backbones.processing_regions import RegionProcessor
from robust_vqa.errors import InputError
from robust_vqa.hub.loading_errors import loading


def load_vision_encoder(name: str, image_size: int | None) -> tuple[Any, Any]:
    """Load a vision encoder, or the vision tower of an image-text model, and its image processor."""
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    config = getattr(config, "vision_config", config)
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()  # It would list every weight of the text tower as unused.
    try:
        encoder, report = AutoModel.from_pretrained(name, config=config, dtype=torch.float32, output_loading_info=True)
    finally:
        transformers_logging.set_verbosity(verbosity)
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise InputError(f"{name} has no weights for {min(missing)}. Choose a plain vision encoder.")

    image_processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    own_size = image_processor.crop_size if image_processor.do_center_crop else image_processor.size
    side = image_size or own_size["height"] or own_size["shortest_edge"]
    # Squash and never crop: questions ask about the edges too, and boxes must map onto the grid.
    settings = {"size": {"height": side, "width": side}, "do_center_crop": False}
    if hasattr(image_processor, "crop_pct"):
        settings = {"size": {"shortest_edge": max(side, 384)}}  # From 384 up, this family squashes.
    return encoder, type(image_processor).from_dict(image_processor.to_dict() | settings)


def build_updn(answers: Sequence[str], **options: Any) -> tuple[UpDnForVQA, RegionProcessor]:
    """Build an UpDn that picks from `answers`. `options` are fields of `UpDnConfig`."""
    UpDnConfig.check_options(options)
    config = UpDnConfig(**answer_list_fields(answers), **options)
    with loading("vision_encoder", config.vision_encoder):
        vision_encoder, image_processor = load_vision_encoder(config.vision_encoder, config.image_size)
    with loading("text_model", config.text_model):
        tokenizer = AutoTokenizer.from_pretrained(config.text_model, trust_remote_code=False)
        text_model = AutoModel.from_pretrained(config.text_model, dtype=torch.float32, trust_remote_code=False)
    config.vision_encoder_config, config.text_model_config = vision_encoder.config, text_model.config

    processor = RegionProcessor(image_processor, tokenizer)
    if config.whole_text_model:
        framed, (bare,) = tokenizer("a")["input_ids"], processor.tokenize(["a"])["input_ids"]
        start = framed.index(bare[0])
        processor.opening_ids, processor.closing_ids = framed[:start], framed[start + len(bare) :]
        positions = getattr(text_model.config, "max_position_embeddings", None)
        processor.max_tokens = positions and min(positions, tokenizer.model_max_length)
    return UpDnForVQA(config, vision_encoder, text_model), processor

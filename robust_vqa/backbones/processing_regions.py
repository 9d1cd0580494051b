"""The processor of backbones that see an image as a grid of regions."""

from typing import Any

from robust_vqa.backbones.processing_vqa import VQAProcessor


class RegionProcessor(VQAProcessor):
    """A vision encoder's image processor and a text model's tokenizer."""

    def __init__(
        self,
        image_processor: Any,
        tokenizer: Any,
        opening_ids: list[int] | None = None,
        closing_ids: list[int] | None = None,
        max_tokens: int | None = None,
    ) -> None:
        super().__init__(image_processor, tokenizer)
        self.opening_ids = opening_ids or []
        self.closing_ids = closing_ids or []
        self.max_tokens = max_tokens

"""Configuration of the UpDn backbone."""

from typing import Any

from robust_vqa.backbones.configuration_vqa import BackboneConfig, option, transformers_config


class UpDnConfig(BackboneConfig):
    """Bottom-up and top-down attention (Anderson et al., 2018) on a frozen vision encoder."""

    model_type = "updn"

    vision_encoder: str = option("google/siglip2-base-patch16-224", "Frozen Transformers vision encoder.")
    image_size: int | None = option(None, "Side in pixels that pictures are resized to (the encoder's own).", low=16)
    grid_size: int = option(7, "The encoder's patches are pooled to this many regions a side.", low=1)
    text_model: str = option("sentence-transformers/all-MiniLM-L6-v2", "Text model that gives the word embeddings.")
    whole_text_model: bool = option(False, "Encode questions with the whole text model, in place of a GRU.")
    train_text_model: bool = option(False, "Update the text model's pretrained weights.")
    hidden_size: int = option(512, "Width of words, regions and the joint representation.", low=1)
    dropout: float = option(0.1, "Dropout on word embeddings and attention features.", low=0, high=1)
    classifier_dropout: float = option(0.5, "Dropout inside the answer classifier.", low=0, high=1)

    vision_encoder_config: Any = None
    text_model_config: Any = None

    def __post_init__(self, **kwargs: Any) -> None:
        self.vision_encoder_config = transformers_config(self.vision_encoder_config)
        self.text_model_config = transformers_config(self.text_model_config)
        super().__post_init__(**kwargs)

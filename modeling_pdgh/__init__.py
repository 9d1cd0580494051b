"""PDGH: geometric debiasing for skewed answer priors. Importing it registers its model and the backbones."""

from modeling_pdgh.caption_files import with_captions
from modeling_pdgh.captioner import CaptionSettings
from modeling_pdgh.captioning import caption_training_split
from modeling_pdgh.configuration_pdgh import PDGHConfig
from modeling_pdgh.modeling_pdgh import PDGHForVQA
from modeling_pdgh.trainer import PDGHTrainer
from robust_vqa.hub.registration import register_model

register_model(PDGHForVQA)

__all__ = ["CaptionSettings", "PDGHConfig", "PDGHForVQA", "PDGHTrainer", "caption_training_split", "with_captions"]

"""The backbones. Importing this package registers them with Transformers' auto classes."""

from transformers import AutoProcessor

from robust_vqa.backbones.building_updn import build_updn
from robust_vqa.backbones.building_vlm import build_vlm
from robust_vqa.backbones.configuration_updn import UpDnConfig
from robust_vqa.backbones.configuration_vlm import VLMConfig
from robust_vqa.backbones.modeling_updn import UpDnForVQA
from robust_vqa.backbones.modeling_vlm import VLMForVQA
from robust_vqa.backbones.processing_regions import RegionProcessor
from robust_vqa.backbones.processing_vlm import VLMProcessor
from robust_vqa.hub.registration import register_model

register_model(UpDnForVQA)
register_model(VLMForVQA)
AutoProcessor.register(UpDnConfig, RegionProcessor, exist_ok=True)
AutoProcessor.register(VLMConfig, VLMProcessor, exist_ok=True)

__all__ = [
    "RegionProcessor",
    "UpDnConfig",
    "UpDnForVQA",
    "VLMConfig",
    "VLMForVQA",
    "VLMProcessor",
    "build_updn",
    "build_vlm",
]

"""The backbones. Importing this package registers them, and the pipeline, with Transformers."""

from transformers import AutoProcessor

from robust_vqa.backbones.building_cfr import build_cfr
from robust_vqa.backbones.building_updn import build_updn
from robust_vqa.backbones.building_vlm import build_vlm
from robust_vqa.backbones.configuration_cfr import CFRConfig
from robust_vqa.backbones.configuration_regions import RegionConfig
from robust_vqa.backbones.configuration_updn import UpDnConfig
from robust_vqa.backbones.configuration_vlm import VLMConfig
from robust_vqa.backbones.label_embeddings import Labels
from robust_vqa.backbones.modeling_cfr import CFRForVQA
from robust_vqa.backbones.modeling_updn import UpDnForVQA
from robust_vqa.backbones.modeling_vlm import VLMForVQA
from robust_vqa.backbones.processing_regions import FeatureProcessor, RegionProcessor
from robust_vqa.backbones.processing_vlm import VLMProcessor
from robust_vqa.hub.registration import register_model, register_pipeline

register_model(UpDnForVQA)
register_model(CFRForVQA)
register_model(VLMForVQA)
register_pipeline()
AutoProcessor.register(UpDnConfig, RegionProcessor, exist_ok=True)
AutoProcessor.register(CFRConfig, RegionProcessor, exist_ok=True)
AutoProcessor.register(RegionConfig, FeatureProcessor, exist_ok=True)
AutoProcessor.register(VLMConfig, VLMProcessor, exist_ok=True)

__all__ = [
    "CFRConfig",
    "CFRForVQA",
    "FeatureProcessor",
    "Labels",
    "RegionProcessor",
    "UpDnConfig",
    "UpDnForVQA",
    "VLMConfig",
    "VLMForVQA",
    "VLMProcessor",
    "build_cfr",
    "build_updn",
    "build_vlm",
]

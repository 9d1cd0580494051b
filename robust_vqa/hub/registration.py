"""Make the models and the pipeline known to Transformers, so that they load without `trust_remote_code`."""

from typing import Any

from transformers import AutoConfig, AutoModel, AutoModelForVisualQuestionAnswering
from transformers.pipelines import PIPELINE_REGISTRY

from robust_vqa.hub.pipeline_vqa import RobustVQAPipeline


def register_model(model_class: type[Any]) -> None:
    config_class = model_class.config_class
    AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
    for auto_class in (AutoModel, AutoModelForVisualQuestionAnswering):
        auto_class.register(config_class, model_class, exist_ok=True)


def register_pipeline() -> None:
    PIPELINE_REGISTRY.register_pipeline("robust-vqa", RobustVQAPipeline, pt_model=AutoModel, type="multimodal")

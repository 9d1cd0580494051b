"""Make a model known to Transformers' auto classes, so that it loads without `trust_remote_code`."""

from typing import Any

from transformers import AutoConfig, AutoModel, AutoModelForVisualQuestionAnswering


def register_model(model_class: type[Any]) -> None:
    config_class = model_class.config_class
    AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
    for auto_class in (AutoModel, AutoModelForVisualQuestionAnswering):
        auto_class.register(config_class, model_class, exist_ok=True)

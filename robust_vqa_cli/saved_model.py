"""Open a saved model for `evaluate`, `ask` and `export`."""

import argparse
from typing import Any

from robust_vqa.errors import InputError


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="A run's output folder, or a model on the Hub.")
    parser.add_argument(
        "--load_in_4bit",
        action=argparse.BooleanOptionalAction,
        help="Load a vision-language model's base in 4 bits, or not (default: as it was trained).",
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def load_model(name: str, load_in_4bit: bool | None = None, **options: Any) -> tuple[Any, Any]:
    """Return the model, on the best device, and its processor. No code in the checkpoint is run."""
    # Imported here, so that `--help` and a mistyped flag do not wait for torch.
    from accelerate import PartialState
    from transformers import AutoConfig, AutoModel, AutoProcessor

    import modeling_mscg  # noqa: F401
    import modeling_pdgh  # noqa: F401
    from robust_vqa.backbones.configuration_vqa import VQAConfig
    from robust_vqa.hardware import prepare_cpu
    from robust_vqa.hub.loading_errors import loading

    prepare_cpu()
    device = PartialState().device
    with loading("model", name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not isinstance(config, VQAConfig):
            raise InputError(f"{name} is a {config.model_type} model. Give a folder that `robust-vqa train` wrote.")
        if config.adapter_only:
            options["device_map"] = {"": device}
            if load_in_4bit is not None:
                options["load_in_4bit"] = load_in_4bit
        elif load_in_4bit:
            raise InputError(f"--load_in_4bit is for vision-language models, and {name} is not one. Drop it.")
        model = AutoModel.from_pretrained(name, config=config, trust_remote_code=False, **options)
        return model.to(device), AutoProcessor.from_pretrained(name, trust_remote_code=False)

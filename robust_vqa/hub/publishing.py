"""Share a checkpoint. It is written afresh into an empty folder, so nothing else of a run can leave with it."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import HfApi, ModelCard
from safetensors import safe_open
from transformers import AutoProcessor
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from robust_vqa.backbones.configuration_vqa import VQAConfig
from robust_vqa.errors import InputError
from robust_vqa.hub.card_basics import is_hub_name, unscored_card, with_name

CARD_NAME = "README.md"
WIDGET_FOLDER = "widget"
PUBLIC_FILES = (
    *("config.json", "model*.safetensors", "model.safetensors.index.json", "*.py", "requirements.txt", CARD_NAME),
    *("processor_config.json", "tokenizer*", "chat_template.jinja", "vocab.*", "merges.txt", "*.model"),
    f"{WIDGET_FOLDER}/example-*.png",
)
WIDGET_PICTURE = re.compile(rf"{WIDGET_FOLDER}/example-\d+\.png")
NAMES_A_MODEL = re.compile(r".*name_or_path|vision_encoder|(text|label|keyword)_model|captioner")
USER_TEXT = ("id2label", "label2id")


def without_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the local files and folders that a model was built from, which it no longer needs."""

    def public(key: str, value: Any) -> Any:
        if isinstance(value, dict) and key not in USER_TEXT:
            return without_paths(value)
        if not (value and isinstance(value, str)):
            return value
        local = key.endswith("_file") or (NAMES_A_MODEL.fullmatch(key) and not is_hub_name(value))
        return "local" if local else value

    return {key: public(key, value) for key, value in settings.items()}


def require_public_base(config: VQAConfig) -> None:
    if config.adapter_only and Path(base := config.innermost.model_name_or_path).is_absolute():
        raise InputError(
            f"This model holds only adapters for {base}, a folder that nobody else has. Train from the base model's "
            "Hub name, or put that name in place of the path in config.json and processor_config.json."
        )


def is_as_saved(model: Any) -> bool:
    """Whether a model's weights and options are still those of the checkpoint that it came from."""
    name, where = model.origin

    def options(config: VQAConfig) -> list[Any]:
        return [getattr(part, option) for part in config.parts for option in part.options()]

    weights = cached_file(name, SAFE_WEIGHTS_NAME, _raise_exceptions_for_missing_entries=False, **where)
    if not weights or options(model.config) != options(type(model.config).from_pretrained(name, **where)):
        return False
    state = model.state_dict()
    with safe_open(weights, "pt") as saved:
        return all(key in state and torch.equal(saved.get_tensor(key), state[key].cpu()) for key in saved.keys())  # noqa: SIM118


def write_public_card(model: Any, folder: Path, name: str) -> None:
    """Keep the checkpoint's card, and the pictures that it shows, only while its scores hold."""
    source, where = model.origin or (None, {})
    path = source and cached_file(source, CARD_NAME, _raise_exceptions_for_missing_entries=False, **where)
    card = with_name(Path(path).read_text(encoding="utf-8"), name) if path and is_as_saved(model) else None
    for entry in (ModelCard(card).data.get("widget") or ()) if card else ():
        if WIDGET_PICTURE.fullmatch(picture := str(entry.get("src"))):
            (folder / WIDGET_FOLDER).mkdir(exist_ok=True)
            shutil.copyfile(cached_file(source, picture, **where), folder / picture)
    (folder / CARD_NAME).write_text(card or unscored_card(model.config, name), encoding="utf-8")


def own_processor(model: Any) -> Any:
    if model.processor is not None:
        return model.processor
    if not model.origin:
        raise InputError("A model is of no use without its processor: pass it as `processor=`.")
    name, where = model.origin
    # Its code is trusted only if this module is that code.
    return AutoProcessor.from_pretrained(name, trust_remote_code=not __name__.startswith("robust_vqa."), **where)


def write_public_copy(model: Any, processor: Any, folder: Path, name: str) -> None:
    """Write what answering needs, and the card, into an empty folder."""
    require_public_base(model.config)
    with model.inference_state():
        model.save_pretrained(folder)
    processor.save_pretrained(folder)
    for path in folder.glob("*config.json"):
        settings = without_paths(json.loads(path.read_text(encoding="utf-8")))
        path.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    write_public_card(model, folder, name)


@contextmanager
def uploading(repo_id: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The client passes on its HTTP library's errors, which share no base with its own.
        raise InputError(
            f"Cannot push to {repo_id}: {error}\nCheck the name, the connection and `hf auth whoami`."
        ) from error


def push(
    model: Any,
    repo_id: str,
    *,
    processor: Any = None,
    private: bool | None = True,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
    commit_description: str | None = None,
    create_pr: bool = False,
) -> Any:
    processor, api = processor or own_processor(model), HfApi(token=token)
    with TemporaryDirectory() as temporary:
        card = Path(temporary, CARD_NAME)
        write_public_copy(model, processor, card.parent, repo_id)
        with uploading(repo_id):
            repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
            card.write_text(with_name(card.read_text(encoding="utf-8"), repo_id), encoding="utf-8")
            if revision and not revision.startswith("refs/pr"):
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            return api.upload_folder(
                repo_id=repo_id,
                folder_path=temporary,
                allow_patterns=list(PUBLIC_FILES),
                delete_patterns=[f"{WIDGET_FOLDER}/example-*.png"],
                commit_message=commit_message or "Upload model",
                commit_description=commit_description,
                revision=revision,
                create_pr=create_pr,
            )

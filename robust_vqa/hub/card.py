"""The model card that a run leaves beside its weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from robust_vqa.backbones.configuration_vqa import VQAConfig

USAGE = """\
```python
from transformers import AutoModel, AutoProcessor

model = AutoModel.from_pretrained(FOLDER, trust_remote_code=True)
processor = AutoProcessor.from_pretrained(FOLDER, trust_remote_code=True)
inputs = processor(images="picture.jpg", text="What is this?", return_tensors="pt")
{answer}
```"""
PICK = "print(model.config.id2label[model(**inputs).logits.argmax().item()])"
GENERATE = "print(processor.tokenizer.batch_decode(model.generate(**inputs).sequences))"


def as_text(text: str) -> str:
    """Keep a user's text from being read as Markdown or HTML."""
    return "".join(char if char.isalnum() or char in " -" else f"&#{ord(char)};" for char in text)


def write_card(folder: Path, config: VQAConfig, dataset: str, scores: Mapping[str, Mapping[str, Any]]) -> None:
    """Write `README.md` from the model's config and the scores that the run measured."""
    parts = [config]
    while parts[-1] is not config.innermost:
        parts.append(parts[-1].backbone_config)
    names = [part.model_type for part in parts]
    metadata = ModelCardData(
        library_name="transformers", pipeline_tag="visual-question-answering", tags=["robust-vqa", *names]
    )
    rows = [
        f"| {as_text(split)} | {result['metric']} | {result['accuracy']:.2f} | {result['balanced_accuracy']:.2f} |"
        for split, result in scores.items()
    ]
    table = ["| Split | Metric | Accuracy | Answer-balanced |", "|---|---|---|---|", *rows]
    sections = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {' + '.join(reversed(names))} on {as_text(Path(dataset).name)}",
        "A visual question answering model trained with robust-vqa.",
        "## Scores",
        "\n".join(table) + "\n\nPercentages from one run." if rows else "No labelled held-out split was scored.",
        "## Use",
        USAGE.format(answer=GENERATE if config.generative else PICK),
        "With robust-vqa installed, `import modeling_mscg, modeling_pdgh` takes the place of `trust_remote_code`.",
    ]
    (folder / "README.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")

"""Time a PDGH training step at the paper's shape, beside a plain fp32 UpDn with two heads.

    python benchmarks/pdgh_step.py

Both sides get the same 512 questions of 14 words, five an image, 36 x 2048 random region features and 2,274 answers,
and have a width of 1,024. Ours has every geometric loss, and the plain one none. Prints one JSON object.
"""

import argparse
import json

import torch
from timing import DEVICE, hardware, take_turns, training_step
from torch import nn
from torch.nn import functional as F

from modeling_pdgh import PDGHForVQA
from robust_vqa.backbones import UpDnConfig, UpDnForVQA
from robust_vqa.backbones.configuration_vqa import answer_list_fields
from robust_vqa.backbones.layers_vqa import answer_classifier, projection
from robust_vqa.hardware import has_fast_bf16, prepare_cpu

QUESTIONS, PER_IMAGE, WORDS, CAPTION_WORDS = 512, 5, 14, 20
REGIONS, CHANNELS, WIDTH, ANSWERS, VOCABULARY, EMBEDDING = 36, 2048, 1024, 2274, 20_000, 300


class PlainUpDn(nn.Module):
    """UpDn as it is usually written: every question brings its own copy of the regions."""

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = nn.Embedding(VOCABULARY, EMBEDDING).requires_grad_(False)
        self.gru = nn.GRU(EMBEDDING, WIDTH, batch_first=True)
        self.attention_regions, self.attention_question = projection(CHANNELS, WIDTH), projection(WIDTH, WIDTH)
        self.attention = nn.Linear(WIDTH, 1)
        self.joint_regions, self.joint_question = projection(CHANNELS, WIDTH), projection(WIDTH, WIDTH)
        self.mlp_head, self.cosine_head = answer_classifier(WIDTH, ANSWERS, 0.5), nn.Linear(WIDTH, ANSWERS, bias=False)

    def forward(self, ids, regions, labels):
        question = self.gru(self.embeddings(ids))[0][:, -1]
        attention = self.attention(self.attention_regions(regions) * self.attention_question(question)[:, None])
        joint = self.joint_question(question) * self.joint_regions((attention.softmax(1) * regions).sum(1))
        cosines = F.linear(F.normalize(joint), F.normalize(self.cosine_head.weight))
        return F.cross_entropy(self.mlp_head(joint), labels) + F.cross_entropy(16 * cosines, labels)


def make_batch() -> dict:
    index = torch.arange(QUESTIONS) // PER_IMAGE
    images, ids = int(index[-1]) + 1, torch.randint(VOCABULARY, (QUESTIONS, WORDS))
    return {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "word_mask": torch.ones_like(ids),
        "image_features": torch.rand(images, REGIONS, CHANNELS + 4).half(),
        "image_grid": torch.tensor([[1, REGIONS]] * images),
        "image_index": index,
        "labels": (ANSWERS * torch.rand(QUESTIONS, 1) ** 4).long(),
        "answer_scores": torch.ones(QUESTIONS, 1),
        "answer_frequencies": torch.rand(QUESTIONS, ANSWERS).softmax(-1),
    }


def with_captions(batch: dict) -> dict:
    ids = batch["input_ids"]
    prompts = torch.cat([torch.randint(VOCABULARY, (QUESTIONS, CAPTION_WORDS)), ids], 1)
    mask = torch.cat([F.pad(torch.ones_like(ids), (0, CAPTION_WORDS)), torch.ones_like(prompts)])
    return batch | {
        "input_ids": torch.cat([F.pad(ids, (0, CAPTION_WORDS)), prompts]),
        "attention_mask": mask,
        "word_mask": mask,
        "image_index": batch["image_index"].repeat(2),
        "captioned_rows": torch.arange(QUESTIONS),
    }


def make_steps() -> dict:
    sizes = {"feature_size": CHANNELS, "hidden_size": WIDTH, "vocabulary_size": VOCABULARY, "embedding_size": EMBEDDING}
    config = UpDnConfig(**sizes, **answer_list_fields([str(number) for number in range(ANSWERS)]))
    ours, plain, batch = PDGHForVQA.wrap(UpDnForVQA(config)).to(DEVICE), PlainUpDn().to(DEVICE), make_batch()
    batch, captioned = ({name: value.to(DEVICE) for name, value in b.items()} for b in (batch, with_captions(batch)))
    copies = batch["image_features"][batch["image_index"], :, :CHANNELS].float()
    step = training_step(ours, lambda inputs: ours(**inputs).loss, has_fast_bf16())
    return {
        "plain": training_step(plain, lambda: plain(batch["input_ids"], copies, batch["labels"][:, 0]), bf16=False),
        "pdgh": lambda: step(batch),
        "pdgh_with_captions": lambda: step(captioned),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    prepare_cpu()
    torch.manual_seed(0)
    seconds = take_turns(make_steps(), args.turns)
    results = {
        "questions_per_second": {name: round(QUESTIONS / value) for name, value in seconds.items()},
        "ratio": round(seconds["plain"] / seconds["pdgh"], 2),
        "caption_branch_seconds": round(seconds["pdgh_with_captions"] - seconds["pdgh"], 3),
    }
    print(json.dumps(hardware() | results, indent=2))


if __name__ == "__main__":
    main()

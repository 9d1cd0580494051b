"""Fill MSCG's bank: the databases, passed through the model's current encoders."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from transformers import TrainerCallback

from modeling_mscg.databases import RegionContext, WordContext, region_database, word_database
from modeling_mscg.modeling_mscg import MAX_WORD_TOKENS, RetrievalAugmentedVQA
from robust_vqa.backbones.label_embeddings import has_text_tower
from robust_vqa.backbones.region_encoder import cell_boxes
from robust_vqa.errors import InputError
from robust_vqa.hub.answering import to_device, with_features
from robust_vqa.training.images import IMAGES_PER_PASS
from robust_vqa.training.labelling import label_pictures
from robust_vqa.training.prediction import evaluating
from robust_vqa.training.trainer import VQATrainer

logger = logging.getLogger(__name__)

QUESTIONS_PER_PASS = 512
MATCH_SAMPLE = 256


def passes(sources: Sequence[str], size: int) -> Iterator[tuple[list[str], Tensor, Tensor]]:
    """Cut entries, sorted by source, into passes: the distinct sources, the entries' rows, and each one's source."""
    numbers: dict[str, int] = {}
    source_of = torch.tensor([numbers.setdefault(source, len(numbers)) for source in sources], dtype=torch.long)
    distinct = list(numbers)
    for start in range(0, len(distinct), size):
        rows = torch.arange(*torch.searchsorted(source_of, torch.tensor([start, start + size])).tolist())
        yield distinct[start : start + size], rows, source_of[rows] - start


def box_weights(boxes: Tensor, grids: Tensor, regions: int) -> Tensor:
    """How much of each box lies in each region of its grid: `[boxes, regions]`, each row summing to 1."""
    cells = cell_boxes(grids, regions)
    # A box with no extent, or past the edge, still falls into the nearest cell.
    low = boxes[:, None, :2].clamp(0, 1 - 1e-4)
    high = boxes[:, None, 2:].clamp(max=1).maximum(low + 1e-4)
    areas = (high.minimum(cells[..., 2:]) - low.maximum(cells[..., :2])).clamp(min=0).prod(-1)
    return areas / areas.sum(-1, keepdim=True)


def detection_weights(boxes: Tensor, detections: Tensor) -> Tensor:
    """The same for a detector's regions, `[boxes, regions, 4]`: by intersection over union, else all alike."""

    def area(corners: Tensor) -> Tensor:
        return (corners[..., 2:] - corners[..., :2]).clamp(min=0).prod(-1)

    boxes = boxes[:, None]
    shared = area(torch.cat([boxes.maximum(detections)[..., :2], boxes.minimum(detections)[..., 2:]], -1))
    weights = shared / (area(boxes) + area(detections) - shared).clamp(min=1e-12) + 1e-9 * detections.any(-1)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-30)


def pool(features: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
    """`weights[i] @ features[sources[i]]` for every entry i, with no copy of the features per entry."""
    places = sources[:, None] * features.shape[1] + torch.arange(features.shape[1], device=features.device)
    table = features.flatten(0, 1).float()
    return torch.nn.functional.embedding_bag(places, table, per_sample_weights=weights.float(), mode="sum")


class BankRefreshCallback(TrainerCallback):
    """Builds the databases from a trainer's training split, and refreshes its model's bank on a schedule."""

    def __init__(self, trainer: VQATrainer) -> None:
        found = [module for module in trainer.model.modules() if isinstance(module, RetrievalAugmentedVQA)]
        if not found:
            raise InputError("The model has no bank to refresh: pass `RetrievalAugmentedVQA.wrap(model)`.")
        self.trainer, self.model = trainer, found[0]
        config, args, questions = self.model.config, trainer.args, trainer.train_dataset
        self.words: list[WordContext] = []
        self.regions: list[RegionContext] = []
        if config.word_weight:
            size = 1 if self.model.has_adapters else config.word_contexts
            self.words = word_database(questions, size, config.primitives, args.seed)
            if not self.words:
                raise InputError("The training questions have no English content words. Pass --word_weight 0.")
        if config.region_weight:
            self.regions = region_database(questions, trainer.data.images, config.region_contexts, args.seed)
            if not self.regions:
                self.regions = region_database(questions, self.label_from_pixels(), config.region_contexts, args.seed)
        self.word_passes = list(self.plan_word_passes())
        self.region_passes = list(passes([context.image_id for context in self.regions], IMAGES_PER_PASS))
        self.model.allocate_banks(len(self.words), len(self.regions), self.model.device)

        sources = len({context.question for context in self.words}) + len({c.image_id for c in self.regions})
        per_step = args.per_device_train_batch_size * args.gradient_accumulation_steps
        self.interval = config.refresh_steps or max(1, math.ceil(4 * sources / per_step))
        logger.info(
            f"MSCG's bank holds {len(self.words):,} word and {len(self.regions):,} region vectors, "
            f"refreshed every {self.interval:,} steps."
        )
        self.refresh()

    def label_from_pixels(self) -> Dataset:
        """Label the training pictures, with the backbone's own encoder and cached features where it can."""
        config, args, encoder = self.model.config, self.trainer.args, {}
        backbone = config.innermost
        if config.label_model:
            encoder = {"vision_encoder": config.label_model}
        elif getattr(backbone, "vision_encoder_config", None) and has_text_tower(backbone.vision_encoder):
            encoder = {name: getattr(backbone, name) for name in ("vision_encoder", "image_size", "grid_size")}
        settings = {"device": self.model.device, "cache": args.feature_cache, "bf16": bool(args.bf16)}
        return label_pictures(self.trainer.data, **settings, **encoder)

    def plan_word_passes(self) -> Iterator[tuple[dict[str, Tensor], Tensor, Tensor, Tensor]]:
        """Tokenize the database once: each pass's inputs, its entries' rows and questions, and their tokens."""
        for questions, rows, sources in passes([context.question for context in self.words], QUESTIONS_PER_PASS):
            inputs = self.trainer.processing_class.encode_questions(questions, return_spans=True)
            start, end = torch.tensor([self.words[row][2:] for row in rows.tolist()])[:, :, None].unbind(1)
            in_word = (inputs.pop("span_starts")[sources] < end) & (inputs.pop("span_ends")[sources] > start)
            yield inputs, rows, sources, in_word

    def refresh(self) -> None:
        model, device = self.model, self.model.device
        with evaluating(model), self.trainer.accelerator.autocast():
            for inputs, rows, sources, in_word in self.word_passes:
                weights = in_word / in_word.sum(-1, keepdim=True).clamp(min=1)
                words = model.encode_words(to_device(inputs, model))
                model.word_bank.write(rows, pool(words, sources.to(device), weights.to(device)))
                if model.has_adapters:
                    ids = inputs["input_ids"][sources].masked_fill(~in_word, -1)
                    ids = torch.nn.functional.pad(ids, (0, MAX_WORD_TOKENS), value=-1).topk(MAX_WORD_TOKENS).values
                    model.word_token_ids[rows] = ids.to(device)
            for image_ids, rows, sources in self.region_passes:
                inputs = with_features(model, self.trainer.train_images.batch(image_ids))
                regions, sources = model.encode_regions(inputs), sources.to(device)
                boxes = torch.tensor([self.regions[row].box for row in rows.tolist()], device=device)
                if model.config.innermost.precomputed:
                    weights = detection_weights(boxes, inputs["image_features"][..., -4:][sources].float())
                else:
                    weights = box_weights(boxes, inputs["image_grid"][sources], regions.shape[1])
                model.region_bank.write(rows, pool(regions, sources, weights))
            self.record_cross_modal_match()

    def record_cross_modal_match(self) -> None:
        """Log how often a word that names a visual label retrieves regions with that label."""
        labels = {context.primitive for context in self.regions}
        rows = [row for row, context in enumerate(self.words) if context.primitive in labels]
        if not rows:
            return
        rows = rows[:: math.ceil(len(rows) / MATCH_SAMPLE)]
        model = self.model
        _, neighbours = model.region_bank.search(model.word_bank.directions[rows], model.config.region_neighbours)
        matches = [
            self.regions[neighbour].primitive == self.words[row].primitive
            for row, found in zip(rows, neighbours.tolist(), strict=True)
            for neighbour in found
        ]
        self.trainer.record({"cross_modal_match": torch.tensor(sum(matches) / len(matches), device=model.device)})

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Before this step's checkpoint is written, so that a resumed run goes on with the same bank.
        if state.global_step % self.interval == 0 or state.global_step >= state.max_steps:
            self.refresh()

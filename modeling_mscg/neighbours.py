"""What a question's words retrieve, in terms that a person can read."""

import logging

import torch
from torch.nn import functional as F

from modeling_mscg.bank import pool, word_weights
from modeling_mscg.databases import RegionContext, WordContext, build_databases
from modeling_mscg.modeling_mscg import RetrievalAugmentedVQA
from modeling_mscg.retrieval_mscg import VectorBank
from robust_vqa.backbones.processing_vqa import VQAProcessor
from robust_vqa.data.primitives import linguistic_primitives
from robust_vqa.data.schema import VQAData
from robust_vqa.hub.answering import to_device

logger = logging.getLogger(__name__)

SHOWN = 3


class Neighbours:
    """A checkpoint holds only the bank's vectors, so their sources are sampled again from the run's data and seed."""

    def __init__(
        self, model: RetrievalAugmentedVQA, processor: VQAProcessor, data: VQAData, seed: int, **labelling: bool
    ) -> None:
        self.model, self.processor = model, processor
        self.words, self.regions, _ = build_databases(model.config, data, seed, device=model.device, **labelling)
        if (len(self.words), len(self.regions)) != (len(model.word_bank), len(model.region_bank)):
            logger.warning("MSCG's bank was made from other training data, so its neighbours are not shown.")
            self.words, self.regions = [], []

    @torch.no_grad()
    def of(self, question: str) -> dict[str, tuple[list[WordContext], list[RegionContext]]]:
        """For each content word, its nearest entries in the two banks."""
        model, words = self.model, linguistic_primitives(question, self.model.config.primitives)
        if not (words and (self.words or self.regions)):
            return {}
        inputs, sources = self.processor.encode_questions([question], return_spans=True), torch.zeros(len(words)).long()
        weights = word_weights(inputs, sources, [(word.start, word.end) for word in words])
        vectors = pool(model.encode_words(to_device(inputs, model)), sources.to(model.device), weights.to(model.device))

        def nearest(bank: VectorBank, entries: list) -> list[list]:
            rows = bank.search(F.normalize(vectors, dim=-1), SHOWN)[1].tolist() if entries else [[]] * len(words)
            return [[entries[row] for row in found] for found in rows]

        found = zip(nearest(model.word_bank, self.words), nearest(model.region_bank, self.regions), strict=True)
        return dict(zip((question[word.start : word.end] for word in words), found, strict=True))

"""PDGH around any backbone: an MLP head, a cosine head, and the losses that shape their representation."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from modeling_pdgh.configuration_pdgh import PDGHConfig
from modeling_pdgh.losses_pdgh import contrast_loss, cosines_between, entropy_loss, redundancy_loss, separation_loss
from modeling_pdgh.margins_pdgh import adaptive_margins, cosines_with_margin
from robust_vqa.backbones.configuration_vqa import answer_list_fields
from robust_vqa.backbones.layers_vqa import answer_classifier, soft_cross_entropy
from robust_vqa.backbones.modeling_vqa import Encoded, VQABackbone, VQAOutput, VQAWrapper
from robust_vqa.errors import InputError


class PDGHForVQA(VQAWrapper):
    """Its `logits` are the logarithms of the two heads' mixed probabilities.

    Training takes three more inputs, all optional. `answer_frequencies`, `[questions, answers]`, is the prior of each
    question's type, and `training_progress` runs from 0 to 1; both set the margins. `captioned_rows` lists the rows
    that have a caption: their prompts follow the questions in the batch, as further rows.
    """

    config_class = PDGHConfig

    def __init__(self, config: PDGHConfig, backbone: VQABackbone | None = None) -> None:
        super().__init__(config, backbone)
        self.backbone.drop_answer_head()
        width, answers = config.innermost.joint_size, config.num_labels
        self.mlp_head = answer_classifier(width, answers, config.head_dropout)
        self.answer_directions = nn.Parameter(nn.init.xavier_uniform_(torch.empty(answers, width)))
        if config.redundancy_weight:
            # No biases: L_HR standardises both sides.
            self.joint_projector = nn.Linear(width, config.redundancy_size, bias=False)
            self.answer_projector = nn.Sequential(
                nn.Embedding(answers, config.redundancy_size),
                nn.Linear(config.redundancy_size, config.redundancy_size, bias=False),
            )
        self.post_init()

    @classmethod
    def wrap(cls, backbone: VQABackbone, answers: Sequence[str] | None = None, **options: Any) -> Self:
        """Put PDGH's heads in place of the backbone's. A generative backbone needs the list of `answers`."""
        if answers is None and backbone.config.generative:
            raise InputError("PDGH picks from a list of answers: pass `answers=list_answers(data)`.")
        PDGHConfig.check_options(options)
        answer_list = answer_list_fields(answers) if answers else {}
        return cls(PDGHConfig(backbone_config=backbone.config, **answer_list, **options), backbone)

    def encode(self, inputs: Mapping[str, Any]) -> Encoded:
        return self.backbone.encode(inputs)

    def fuse(self, encoded: Encoded) -> VQAOutput:
        joint = self.backbone.fuse(encoded).joint.to(self.answer_directions.dtype)
        mlp_logits = self.mlp_head(joint)
        dtype = torch.bfloat16 if mlp_logits.dtype == torch.bfloat16 else torch.float32
        mlp_logits = mlp_logits.float()
        with torch.autocast(joint.device.type, enabled=False):
            cosines = cosines_between(joint, self.answer_directions, dtype)
            terms = None
            if encoded.inputs.get("labels") is not None:
                terms = self.loss_terms(joint, mlp_logits, cosines, encoded.inputs, dtype)
            questions = len(joint) - len(encoded.inputs.get("captioned_rows", ()))
            logits = self.mix_heads(mlp_logits[:questions], cosines[:questions])
        return VQAOutput(logits=logits, joint=joint[:questions], loss_terms=terms)

    def mix_heads(self, mlp_logits: Tensor, cosines: Tensor) -> Tensor:
        # At unit length neither head can drown the other.
        from_cosines = F.normalize(cosines, dim=-1).softmax(-1)
        from_mlp = (F.normalize(mlp_logits, dim=-1) / self.config.mlp_temperature).softmax(-1)
        return torch.lerp(from_mlp, from_cosines, float(self.config.head_mix)).clamp(min=1e-30).log()

    def margin_logits(self, cosines: Tensor, mlp_logits: Tensor, rows: Tensor, inputs: Mapping[str, Any]) -> Tensor:
        config = self.config
        if config.margins and self.training and "answer_frequencies" in inputs:
            is_answer = torch.zeros_like(cosines).scatter_add(-1, inputs["labels"][rows], inputs["answer_scores"][rows])
            margins = adaptive_margins(
                frequencies=inputs["answer_frequencies"][rows],
                noise=config.margin_noise * torch.randn_like(cosines),
                mlp_logits=mlp_logits,
                is_answer=is_answer > 0,
                beta=config.margin_beta if inputs.get("training_progress", 0.0) >= config.margin_beta_start else 1.0,
                temperature=config.mlp_temperature,
            )
            cosines = cosines_with_margin(cosines, margins)
        return config.cosine_scale * cosines

    def loss_terms(
        self,
        joint: Tensor,
        mlp_logits: Tensor,
        cosines: Tensor,
        inputs: Mapping[str, Any],
        dtype: torch.dtype = torch.float32,
    ) -> dict[str, Tensor]:
        config, labels, scores = self.config, inputs["labels"], inputs["answer_scores"]
        count = len(labels)
        captioned = inputs.get("captioned_rows", labels.new_empty(0))
        rows = torch.cat([torch.arange(count, device=labels.device), captioned])
        heads = {"margin": self.margin_logits(cosines, mlp_logits, rows, inputs), "mlp": mlp_logits}
        terms = {name: soft_cross_entropy(logits[:count], labels, scores) for name, logits in heads.items()}

        plain = prompted = joint[:count]
        if "captioned_rows" in inputs:
            # Weighted by the share of rows with a caption, so a caption counts as much as a question.
            terms["prompt"] = joint.new_zeros(())
            if len(captioned):
                losses = (soft_cross_entropy(z[count:], labels[captioned], scores[captioned]) for z in heads.values())
                terms["prompt"] = sum(losses, terms["prompt"]) * len(captioned) / count
            prompted = plain.index_copy(0, captioned, joint[count:])
            if config.entropy_weight:
                terms["entropy"] = config.entropy_weight * entropy_loss(plain[captioned], joint[count:])
        if config.separation_weight:
            energy = separation_loss(self.answer_directions, config.separation_power, config.separation_epsilon, dtype)
            terms["separation"] = config.separation_weight * energy

        best_scores, best = scores.max(-1)
        known = best_scores > 0  # Not so where every reference is outside the answer list.
        answers, plain, prompted = labels.gather(-1, best[:, None])[known, 0], plain[known], prompted[known]
        if config.contrast_weight:
            contrast = contrast_loss(plain, prompted, answers, config.contrast_temperature, dtype)
            terms["contrast"] = config.contrast_weight * contrast
        if config.redundancy_weight:
            projected = self.joint_projector(plain), self.answer_projector(answers)
            terms["redundancy"] = config.redundancy_weight * redundancy_loss(*projected, config.redundancy_lambda)
        return terms

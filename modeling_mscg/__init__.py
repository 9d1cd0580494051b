"""MSCG: retrieval-augmented training for unseen combinations. Importing it registers its model and the backbones."""

from modeling_mscg.bank import BankRefreshCallback
from modeling_mscg.configuration_mscg import MSCGConfig
from modeling_mscg.modeling_mscg import RetrievalAugmentedVQA
from modeling_mscg.trainer import MSCGTrainer
from robust_vqa.hub.registration import register_model

register_model(RetrievalAugmentedVQA)

__all__ = ["BankRefreshCallback", "MSCGConfig", "MSCGTrainer", "RetrievalAugmentedVQA"]

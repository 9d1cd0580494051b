"""Training MSCG."""

from typing import Any

from modeling_mscg.bank import BankRefreshCallback
from robust_vqa.training.trainer import VQATrainer


class MSCGTrainer(VQATrainer):
    """Trains a `RetrievalAugmentedVQA` on its backbone's own loss, keeping the bank fresh."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.add_callback(BankRefreshCallback(self))

"""Training MSCG."""

from typing import Any

from modeling_mscg.bank import BankRefreshCallback
from robust_vqa.training.trainer import VQATrainer


class MSCGTrainer(VQATrainer):
    """Trains a `RetrievalAugmentedVQA` on its backbone's own loss, keeping the bank fresh."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.add_callback(BankRefreshCallback(self))

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Also log how far retrieval moves words and regions, as a share of their length."""
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True)
        self.record(outputs.get("statistics") or {})
        return (loss, outputs) if return_outputs else loss

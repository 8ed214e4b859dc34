"""The `training` section of a config. This module does not import torch."""

from dataclasses import dataclass

from simulflow.base.settings import Settings
from simulflow.errors import require


@dataclass(frozen=True)
class TrainingSettings(Settings):
    steps: int = 3000  # Number of optimiser updates.
    batch_pieces: int = 2500  # Batch size in tokens, counted on the longer side of each pair.
    batches_per_step: int = 1  # Number of batches per update. They are divided among the GPUs.
    learning_rate: float = 0.02  # Peak learning rate.
    weight_decay: float = 0.05  # Decoupled weight decay, which is multiplied by the learning rate.
    dropout: float = 0.1  # Dropout probability.
    label_smoothing: float = 0.1  # Probability mass that is spread over the whole vocabulary.
    prefix_share: float = 0.5  # Share of the training pairs that are cut to a source prefix.
    edit_share: float = 0.5  # Share of each batch on which a Levenshtein Transformer learns edits.
    lag_rate: float = 1.0  # For `gsimt`: rate of the Poisson prior on the lag, in words.
    lag_cap: int = 4  # For `gsimt`: maximum lag in training, in words.
    lag_weight: float = 1.0  # For `gsimt`: weight of the lag prior in the loss.
    lora: int = 0  # For a pretrained model: rank of the LoRA adapters, or 0 to train all weights.
    validations: int = 4  # Number of evaluations on the dev set during training.
    seed: int = 1  # Random seed for the initial weights, the batches and dropout.

    def __post_init__(self) -> None:
        self.require_at_least(1, "steps", "batch_pieces", "batches_per_step", "validations")
        self.require_at_least(
            0, "lora", "learning_rate", "weight_decay", "seed", "lag_rate", "lag_cap", "lag_weight"
        )
        self.require_fractions("dropout", "label_smoothing", "prefix_share", "edit_share")
        require(self.dropout < 1, "dropout must be under 1")


def get_fine_tuning_defaults(trains_all_weights: bool) -> dict[str, float]:
    """Return the values that replace the defaults of `TrainingSettings` for a pretrained model."""
    return {
        "steps": 500,
        "batch_pieces": 400,
        "batches_per_step": 2,
        "learning_rate": 0.0001 if trains_all_weights else 0.0003,
        "weight_decay": 0,
        "dropout": 0,
        "label_smoothing": 0,
        "lora": 16,
        "validations": 1,
    }

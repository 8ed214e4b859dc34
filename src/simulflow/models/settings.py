"""A network's architecture, and the constants of the model format. This does not import torch."""

from dataclasses import dataclass
from typing import Any, Literal

from simulflow.base.settings import Settings
from simulflow.errors import require
from simulflow.models.kinds import get_family

MODEL_CONFIG_FILENAME = "model.json"
WEIGHTS_FILENAME = "model.safetensors"
SENTENCEPIECE_FILENAME = "sentencepiece.model"
SEGMENTER_FILENAME = "segmenter.safetensors"
RESCORERS_FILENAME = "rescorers.safetensors"
STYLE_FILENAME = "style.safetensors"
EXTRA_FILENAMES = SEGMENTER_FILENAME, RESCORERS_FILENAME, STYLE_FILENAME
IMAGE_PROJECTION_KEY = "seeing.matrix.weight"
SIZE_FIELDS = "width", "heads", "feed_forward", "encoder_layers", "decoder_layers"

PAD, UNKNOWN, BOS, EOS = range(4)  # The ids of the special tokens.
MAX_RELATIVE_DISTANCE = 16  # The attention bias clips relative positions to this many tokens.
GAP_CLASS_COUNT = 8  # The LevT's placeholder head predicts 0 to 6 missing tokens, or "7 or more".
MAX_PLACEHOLDERS = 31  # Per gap and round, in the parallel LevT.
SURPRISAL_FEATURE_COUNT = 4  # Per position, from the token head to the LevT's edit layer.


@dataclass(frozen=True)
class Architecture(Settings):
    """The `model` section of a config. A user's network receives it as `shape`."""

    width: int = 128  # Hidden size of each layer.
    heads: int = 4  # Number of attention heads. `width` / `heads` must be a multiple of 16.
    feed_forward: int = 512  # Inner size of each feed-forward block.
    encoder_layers: int = 3  # Number of encoder layers.
    decoder_layers: int = 3  # Number of decoder layers. `levt` adds one edit layer to them.
    family: str = "transformer"  # Network type: `transformer`, `lstm`, or your `file.py:Class`.
    # Position of the image features in the encoder's input. Without it, the model is text-only.
    image: Literal["first", "last", "regions", "threads"] | None = None

    def __post_init__(self) -> None:
        self.require_at_least(1, *SIZE_FIELDS)
        family = get_family(self.family)
        require(
            self.image is None or self.image in family.image_modes,
            f"a {self.family} model cannot have image: {self.image}",
        )
        multiple = family.width_multiple
        factor = f"{multiple} times " if multiple > 1 else ""
        require(
            self.width % (multiple * self.heads) == 0, f"width must be a multiple of {factor}heads"
        )
        require(self.feed_forward % multiple == 0, f"feed_forward must be a multiple of {multiple}")


def compute_gate_logit(head_outputs: Any, best_log_prob: Any) -> Any:
    """Return GSiMT's logit of WRITE, an affine function of the best token's log-probability.

    `head_outputs[0]` is the learned intercept, and `head_outputs[1]` adjusts the slope. With both
    at 0, the gate is undecided at a log-probability of -0.5. It takes tensors or arrays.
    """
    return head_outputs[0] + (head_outputs[1] + 4) * (best_log_prob + 0.5)

"""The traits of each network kind and of each family. This module does not import torch.

A kind is a training objective, and determines which policies can run the network. A family is an
implementation, such as a Transformer or an LSTM. `models.build` maps families to torch classes,
and `training.objectives` maps kinds to losses.
"""

from dataclasses import dataclass
from typing import Literal

from simulflow.base.plugins import is_plugin
from simulflow.errors import require

NetworkKind = Literal[
    "autoregressive", "waitk", "gsimt", "levt", "parallel-levt", "fairseq-levt", "pretrained"
]


@dataclass(frozen=True)
class KindTraits:
    has_causal_encoder: bool = False
    has_end_head: bool = False  # Predicts how many tokens to append. It is also GSiMT's gate.
    has_edit_layer: bool = False  # A bidirectional layer that predicts deletions and insertions.
    has_placeholders: bool = False  # A bidirectional decoder fills all placeholders in one pass.
    compatible_kinds: tuple[NetworkKind, ...] = ()  # Other kinds whose policies it can run.
    # Its architecture, tokeniser and initial weights come from a transformers checkpoint.
    is_pretrained: bool = False
    copies_rare_words: bool = False  # It copies source words that it has not seen in training.


KINDS: dict[NetworkKind, KindTraits] = {
    "autoregressive": KindTraits(),
    "waitk": KindTraits(has_causal_encoder=True),
    "gsimt": KindTraits(has_causal_encoder=True, has_end_head=True),
    "levt": KindTraits(has_end_head=True, has_edit_layer=True),
    "parallel-levt": KindTraits(has_placeholders=True),
    "fairseq-levt": KindTraits(has_placeholders=True),
    "pretrained": KindTraits(
        compatible_kinds=("autoregressive", "waitk"), is_pretrained=True, copies_rare_words=True
    ),
}


def can_run_policy(kind: str, policy_kind: str) -> bool:
    """Whether a network of `kind` can run a policy that was written for `policy_kind`."""
    return kind == policy_kind or any(
        kind == name and policy_kind in traits.compatible_kinds for name, traits in KINDS.items()
    )


@dataclass(frozen=True)
class NetworkFamily:
    kinds: tuple[NetworkKind, ...] = ("autoregressive",)
    image_modes: tuple[str, ...] = ()  # The valid values of `Architecture.image`.
    width_multiple: int = 1  # The CPU kernels need it to divide the head and feed-forward sizes.
    has_fast_runtime: bool = False
    # Trained by another toolkit, whose vocabulary, weight names and search limits it keeps.
    is_imported: bool = False
    max_output_length: int | None = None  # In tokens. With None, the source length sets the limit.
    has_configurable_size: bool = True  # If false, the sizes in `Architecture` are ignored.


FAMILIES = {
    "transformer": NetworkFamily(
        kinds=("autoregressive", "waitk", "gsimt", "levt", "parallel-levt"),
        image_modes=("first",),
        width_multiple=16,
        has_fast_runtime=True,
    ),
    "lstm": NetworkFamily(image_modes=("first", "last", "regions", "threads"), width_multiple=16),
    "fairseq": NetworkFamily(
        kinds=("autoregressive", "fairseq-levt"), is_imported=True, max_output_length=200
    ),
    "pretrained": NetworkFamily(kinds=("pretrained",), has_configurable_size=False),
}


def get_family(name: str) -> NetworkFamily:
    """`name` is a key of `FAMILIES`, or a user's `file.py:Class`."""
    if is_plugin(name):
        return NetworkFamily()
    require(
        name in FAMILIES, f"family must be {', '.join(FAMILIES)} or file.py:Class, not '{name}'"
    )
    return FAMILIES[name]

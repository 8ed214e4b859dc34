"""Checks the weights of a fairseq model against its model.json."""

import re
from collections.abc import Mapping
from typing import Any

from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.models.kinds import KINDS, NetworkKind
from simulflow.models.settings import Architecture

DELETION_HEAD_KEY = "decoder.embed_word_del.weight"  # Only a Levenshtein Transformer has it.
_DETAIL_KEYS = ("activation", "scale_embedding", "positions", "early_exit", "encoder", "decoder")


def count_layers(weights: Mapping[str, Array], side: str) -> int:
    """`side` is "encoder" or "decoder"."""
    return sum(bool(re.fullmatch(rf"{side}\.layers\.\d+\.fc1\.weight", name)) for name in weights)


def check_layout(
    kind: NetworkKind,
    architecture: Architecture,
    details: dict[str, Any],
    weights: Mapping[str, Array],
    error_prefix: str,
) -> None:
    for key in _DETAIL_KEYS:
        require(key in details, f"{error_prefix}: 'details' has no '{key}'")
    require(
        (DELETION_HEAD_KEY in weights) == KINDS[kind].has_placeholders,
        f"{error_prefix}: the weights are not of the kind {kind}",
    )
    for side, expected in (
        ("encoder", architecture.encoder_layers),
        ("decoder", architecture.decoder_layers),
    ):
        count = count_layers(weights, side)
        require(count == expected, f"{error_prefix}: the {side} has {count} layers, not {expected}")
    feed_forward, width = weights["decoder.layers.0.fc1.weight"].shape
    require(
        (width, feed_forward) == (architecture.width, architecture.feed_forward),
        f"{error_prefix}: the weights have width {width} and feed_forward {feed_forward}",
    )

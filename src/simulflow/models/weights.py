"""The expected shapes of a built-in Transformer's stored weights, computed without torch.

The fast runtime does no bounds checks, so it must never get other shapes. A test compares these
shapes with those of the torch networks.
"""

from collections.abc import Mapping

from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.models.kinds import KINDS, NetworkKind
from simulflow.models.settings import (
    GAP_CLASS_COUNT,
    IMAGE_PROJECTION_KEY,
    MAX_PLACEHOLDERS,
    MAX_RELATIVE_DISTANCE,
    SURPRISAL_FEATURE_COUNT,
    Architecture,
)

WeightShapes = dict[str, tuple[int, ...]]


def check_shapes(weights: Mapping[str, Array], expected: WeightShapes, error_prefix: str) -> None:
    """Raise a `SimulflowError` unless `weights` has exactly the `expected` names and shapes."""
    for name in weights:
        require(name in expected, f"{error_prefix}: the weight {name} is unexpected")
    for name, shape in expected.items():
        require(name in weights, f"{error_prefix}: the weight {name} is missing")
        require(
            weights[name].shape == shape,
            f"{error_prefix}: the weight {name} has the shape {weights[name].shape}, not {shape}",
        )


def get_transformer_shapes(
    kind: NetworkKind, architecture: Architecture, vocabulary_size: int, image_size: int
) -> WeightShapes:
    width, traits = architecture.width, KINDS[kind]
    shapes: WeightShapes = {"embedding": (vocabulary_size, width)}
    for index in range(architecture.encoder_layers):
        shapes |= _get_layer_shapes(f"encoder.{index}", architecture)
    for index in range(architecture.decoder_layers):
        shapes |= _get_layer_shapes(f"decoder.{index}", architecture)
        for name, output_size in (("query", width), ("key_value", 2 * width), ("out", width)):
            shapes[f"decoder.{index}.source_{name}.weight"] = output_size, width
    if traits.has_end_head:
        shapes |= _get_linear_shapes("end_head", GAP_CLASS_COUNT, width)
    if traits.has_edit_layer:
        shapes |= _get_layer_shapes("editor", architecture)
        shapes |= _get_linear_shapes("edit_heads", 1 + 2 * GAP_CLASS_COUNT, width)
        shapes["doubt_embedding"] = SURPRISAL_FEATURE_COUNT, width
    if traits.has_placeholders:
        shapes |= _get_linear_shapes("deletion_head", 1, width)
        shapes |= _get_linear_shapes("placeholder_head", MAX_PLACEHOLDERS + 1, 2 * width)
        shapes["placeholder_embedding"] = MAX_PLACEHOLDERS, width
    if architecture.image:
        shapes[IMAGE_PROJECTION_KEY] = width, image_size
    return shapes


def _get_layer_shapes(prefix: str, architecture: Architecture) -> WeightShapes:
    width = architecture.width
    return {
        f"{prefix}.distance_bias": (architecture.heads, 2 * MAX_RELATIVE_DISTANCE + 1),
        f"{prefix}.query.weight": (width, width),
        f"{prefix}.key_value.weight": (2 * width, width),
        f"{prefix}.self_out.weight": (width, width),
        f"{prefix}.expand.weight": (architecture.feed_forward, width),
        f"{prefix}.contract.weight": (width, architecture.feed_forward),
    }


def _get_linear_shapes(prefix: str, output_size: int, input_size: int) -> WeightShapes:
    return {f"{prefix}.weight": (output_size, input_size), f"{prefix}.bias": (output_size,)}

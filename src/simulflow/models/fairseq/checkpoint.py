"""Converts a fairseq checkpoint to a `Model`, without executing any code that the pickle names.

The unpickler builds only tensors and plain containers. It replaces every other class or function
by a subclass of `_InertObject`, which only stores the pickled state.
"""

import json
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError, require
from simulflow.models.fairseq.layout import DELETION_HEAD_KEY, count_layers
from simulflow.models.fairseq.network import ACTIVATIONS
from simulflow.models.fairseq.vocabulary import (
    BPE_JOINER,
    SPECIAL_TOKENS,
    FairseqVocabulary,
    normalise_bpe_codes,
)
from simulflow.models.kinds import NetworkKind
from simulflow.models.model import Model
from simulflow.models.settings import Architecture
from simulflow.models.vocabulary import WORD_START_MARKER
from simulflow.text.lines import read_lines

MAX_SOURCE_LENGTH = 250  # In tokens, even if the checkpoint has more positions.
_FAIRSEQ_SPECIAL_TOKENS = ("<s>", "<pad>", "</s>", "<unk>")
_LAYER_PATTERN = (
    r"layers(_msk|_del)?\.\d+\.((self|encoder)_attn(\.(q|k|v|out)_proj|_layer_norm)|fc[12]"
    r"|final_layer_norm)"
)
_SUPPORTED_KEY = re.compile(
    rf"(en|de)coder\.({_LAYER_PATTERN}|embed_(tokens|positions|mask_ins|word_del)|layer_norm"
    r"|layernorm_embedding|output_projection)\.(weight|bias)"
)
_UNUSED_KEY = re.compile(r".*\.(version|_float_tensor|embed_length\.weight)")
_NUMBERED_NORM_NAMES = {
    "encoder": ("self_attn_layer_norm", "final_layer_norm"),
    "decoder": ("self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"),
}


class _InertObject:
    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state if isinstance(state, dict) else {})

    def __call__(self, *_: Any, **__: Any) -> "_InertObject":
        return self

    __setitem__ = append = extend = __call__


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: torch._utils._rebuild_tensor_v2(*arguments)
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type(name, (_InertObject,), {})


def _create_pickle_module() -> ModuleType:
    """Return the `pickle_module` argument for `torch.load`."""
    module = ModuleType("restricted_pickle")
    vars(module).update(
        Unpickler=_RestrictedUnpickler, load=lambda file, **_: _RestrictedUnpickler(file).load()
    )
    return module


def _convert_to_builtins(value: Any) -> Any:
    """Convert an unpickled argparse namespace or OmegaConf node to dictionaries and values."""
    if isinstance(value, _InertObject):
        state = vars(value)
        value = state["_content"] if "_content" in state else state.get("_val", state)
    if isinstance(value, dict):
        return {key: _convert_to_builtins(item) for key, item in value.items() if key != "_parent"}
    return value


def read_checkpoint(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the float32 weights and the model's hyperparameters."""
    with path.open("rb") as file:
        try:
            # `torch.load` would pass a TorchScript archive to the TorchScript interpreter.
            names = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
            is_torchscript = any(name.lower().endswith("constants.pkl") for name in names)
            require(not is_torchscript, "it is TorchScript")
            file.seek(0)
            state = torch.load(file, "cpu", _create_pickle_module(), weights_only=False)
            weights = {name: tensor.float().numpy() for name, tensor in state["model"].items()}
            arguments = _convert_to_builtins(state.get("args"))
            settings = dict(arguments or _convert_to_builtins(state["cfg"])["model"])
        except Exception as error:
            cause = str(error).partition("\n")[0][:200]
            raise SimulflowError(f"{path} is not a fairseq checkpoint: {cause}") from None
    for side in ("encoder", "decoder"):
        if isinstance(nested := settings.get(side), dict):
            settings |= {f"{side}_{key}": value for key, value in nested.items()}
    return weights, settings


def read_dictionary(path: Path) -> list[str]:
    symbols = []
    for line_number, line in enumerate(read_lines(path), 1):
        if line.strip():
            symbol, _, count = line.rstrip().removesuffix(" #fairseq:overwrite").rpartition(" ")
            require(
                symbol and count.isdecimal(),
                f"{path}, line {line_number}: expected a symbol and a count",
            )
            symbols.append(symbol)
    return symbols


def import_checkpoint(
    checkpoint: Path,
    dictionaries: Sequence[Path],
    sentencepiece_path: Path | None = None,
    bpe_codes_path: Path | None = None,
    moses_languages: Sequence[str] | None = None,
) -> Model:
    """Convert a checkpoint of fairseq's `transformer` or `levenshtein_transformer`.

    Args:
        checkpoint: The .pt file.
        dictionaries: The source and target dictionaries, or one joined dictionary.
        sentencepiece_path: The SentencePiece model that segmented the training data, if any.
        bpe_codes_path: The subword-nmt or fastBPE codes that segmented it, if any.
        moses_languages: The source and target codes, if the Moses tokeniser preprocessed it.
    """
    weights, settings = read_checkpoint(checkpoint)
    weights = _upgrade_weights(weights)
    _check_supported(checkpoint, weights, settings)
    is_levenshtein = DELETION_HEAD_KEY in weights
    if is_levenshtein and settings.get("share_discriminator_maskpredictor"):
        weights |= {
            name.replace("_del.", "_msk."): weight
            for name, weight in weights.items()
            if ".layers_del." in name
        }
    weights.setdefault("decoder.output_projection.weight", weights["decoder.embed_tokens.weight"])

    symbols = [read_dictionary(dictionaries[index]) for index in (0, -1)]
    _reorder_special_tokens(weights, symbols, dictionaries)
    vocabulary = _create_vocabulary(symbols, sentencepiece_path, bpe_codes_path, moses_languages)
    for marker, option, path in (
        (WORD_START_MARKER, "--sentencepiece", sentencepiece_path),
        (BPE_JOINER, "--bpe-codes", bpe_codes_path),
    ):
        has_subwords = sum(marker in symbol for symbol in symbols[0]) > 0.02 * len(symbols[0])
        require(
            path or not has_subwords,
            f"{dictionaries[0]} contains subwords with {marker}, so give {option}",
        )

    details = _extract_details(settings)
    feed_forward, width = weights["decoder.layers.0.fc1.weight"].shape
    layer_counts = count_layers(weights, "encoder"), count_layers(weights, "decoder")
    architecture = Architecture(
        width, details["decoder"]["heads"], feed_forward, *layer_counts, "fairseq"
    )
    max_length = min(int(settings.get("max_source_positions") or 1024) - 2, MAX_SOURCE_LENGTH)
    # A fairseq dictionary is sorted by frequency.
    common_ids = [
        token_id
        for token_id, symbol in enumerate(symbols[0], len(SPECIAL_TOKENS))
        if symbol.lstrip(WORD_START_MARKER).isalpha()
    ][:8]
    weights = {name: np.ascontiguousarray(weight) for name, weight in weights.items()}
    kind: NetworkKind = "fairseq-levt" if is_levenshtein else "autoregressive"
    return Model(kind, architecture, vocabulary, weights, max_length, common_ids, details=details)


def _upgrade_weights(weights: dict[str, Array]) -> dict[str, Array]:
    """Drop unused weights, and convert those of older fairseq releases, which fused the attention
    projections and numbered the layer norms."""
    upgraded = {}
    for name, weight in weights.items():
        if match := re.fullmatch(r"((\w+)\..*)\.layer_norms\.(\d)\.(\w+)", name):
            name = f"{match[1]}.{_NUMBERED_NORM_NAMES[match[2]][int(match[3])]}.{match[4]}"
        if match := re.fullmatch(r"(.*)\.in_proj_(weight|bias)", name):
            for projection, rows in zip("qkv", np.split(weight, 3), strict=True):
                upgraded[f"{match[1]}.{projection}_proj.{match[2]}"] = rows
        elif not _UNUSED_KEY.fullmatch(name):
            upgraded[name.replace(".embed_out", ".output_projection.weight")] = weight
    return upgraded


def _check_supported(path: Path, weights: dict[str, Array], settings: dict[str, Any]) -> None:
    architecture_name = str(settings.get("arch") or settings.get("_name"))
    unsupported = [name for name in weights if not _SUPPORTED_KEY.fullmatch(name)]
    unsupported += filter(settings.get, ("cross_self_attention", "no_cross_attention"))
    unsupported += {settings.get("activation_fn") or "relu"} - ACTIVATIONS.keys()
    require(
        not unsupported
        and architecture_name.startswith(("transformer", "levenshtein_transformer"))
        and "encoder.layers.0.fc1.weight" in weights,
        f"{path} is not a standard transformer or levenshtein_transformer: it has "
        f"{', '.join(unsupported[:3]) or architecture_name}",
    )


def _reorder_special_tokens(
    weights: dict[str, Array], symbols: list[list[str]], dictionaries: Sequence[Path]
) -> None:
    """Check the embeddings' sizes, and put their first rows in the order of `SPECIAL_TOKENS`."""
    order = list(map(_FAIRSEQ_SPECIAL_TOKENS.index, SPECIAL_TOKENS))
    for name, index in (
        ("encoder.embed_tokens.weight", 0),
        ("decoder.embed_tokens.weight", -1),
        ("decoder.output_projection.weight", -1),
    ):
        expected_count = len(weights[name]) - len(order)
        require(
            len(symbols[index]) == expected_count,
            f"{dictionaries[index]} has {len(symbols[index])} symbols, and the checkpoint's "
            f"{name.partition('.')[0]} expects {expected_count}",
        )
        weights[name] = weights[name][[*order, *range(len(order), len(weights[name]))]]


def _create_vocabulary(
    symbols: list[list[str]],
    sentencepiece_path: Path | None,
    codes_path: Path | None,
    moses_languages: Sequence[str] | None,
) -> FairseqVocabulary:
    codes = None
    if codes_path:
        codes = normalise_bpe_codes(list(read_lines(codes_path)), str(codes_path))
    content = {"source": symbols[0], "target": symbols[1], "moses": moses_languages, "codes": codes}
    sentencepiece_bytes = sentencepiece_path.read_bytes() if sentencepiece_path else b""
    try:
        return FairseqVocabulary(json.dumps(content).encode(), sentencepiece_bytes)
    except RuntimeError:
        raise SimulflowError(f"{sentencepiece_path} is not a SentencePiece model") from None


def _extract_details(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the hyperparameters that inference needs, for `Model.details`."""
    details: dict[str, Any] = {
        "activation": settings.get("activation_fn") or "relu",
        "scale_embedding": not settings.get("no_scale_embedding"),
        "positions": not settings.get("no_token_positional_embeddings"),
        "early_exit": [int(n) for n in str(settings.get("early_exit") or "6,6,6").split(",")],
    }
    for side in ("encoder", "decoder"):
        details[side] = {
            "normalize_before": bool(settings.get(f"{side}_normalize_before")),
            "heads": int(settings.get(f"{side}_attention_heads") or 8),
        }
    return details

"""Language identification with py3langid's naive Bayes model, evaluated by a Numba kernel."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from py3langid.langid import MODEL_DIR, MODEL_FILE
from py3langid.modelio import load_model

from simulflow.base.arrays import read_arrays, write_arrays
from simulflow.base.files import get_cache_directory
from simulflow.base.fingerprint import compute_fingerprint
from simulflow.base.jit import int64, kernel
from simulflow.base.ragged import Array, Ragged
from simulflow.base.tables import view_utf8_bytes
from simulflow.errors import SimulflowError, require
from simulflow.text.languages import (
    get_base_language,
    get_macrolanguage,
    get_scripts,
    has_script_subtag,
)

# A line is in the wrong language if `_compute_margins` exceeds this. Closely related languages
# rarely differ this much on one sentence.
MIN_WRONG_LANGUAGE_MARGIN = 4.0
# A Japanese line may be all kanji, and "Sotho" is the name of two languages.
_CONFUSABLE_LANGUAGES = {"ja": "zh", "nso": "st", "st": "nso"}
_MULTI_SCRIPT_LANGUAGES = ("az", "crh", "ha", "kk", "ku", "mn", "pa", "tk", "tt", "ug")
_COST_SCALE = 16  # Quantisation steps per nat. The model's lowest log-probability is -15.
_PREFIX_BYTES, _MAX_LINE_BYTES = 48, 4096  # Bytes read per line in the first and second pass.
_SAMPLE_LINES = 500
_NO_LANGUAGE = "zxx"


class NaiveBayesModel(NamedTuple):
    """Feature costs, and the finite automaton that matches the byte n-gram features."""

    costs: Array  # [feature, language]: negative log-probabilities, as uint8 to fit the CPU cache
    transitions: Array  # [row, byte], flat
    rows: Array  # [state]
    features: Array  # [state]; -1 if no feature ends there


@cache
def load_language_identifier() -> tuple[list[str], NaiveBayesModel]:
    """Return the base language of each column of `costs`, and the model."""
    cache_key = f"{version('py3langid')}-{compute_fingerprint(f'{__name__}:_unpack_model')}"
    # Unpacking the model takes about a second, so the result is cached on disk.
    cache_path = get_cache_directory() / f"languages-{cache_key}.safetensors"
    try:
        arrays = read_arrays(cache_path)
    except (OSError, SimulflowError):
        arrays = _unpack_model()
        with suppress(OSError):  # The cache directory may be read-only.
            write_arrays(cache_path, arrays)
    labels = arrays.pop("labels").tobytes().decode().split()
    return list(map(get_base_language, labels)), NaiveBayesModel(**arrays)


def _unpack_model() -> dict[str, Array]:
    log_probs, _, labels, *automaton = load_model(MODEL_DIR / MODEL_FILE)
    costs = np.empty(log_probs.shape, np.uint8)
    np.multiply(log_probs, -_COST_SCALE, out=costs, dtype=np.float32, casting="unsafe")
    model = NaiveBayesModel(costs, *map(np.asarray, automaton))
    return model._asdict() | {"labels": np.frombuffer(" ".join(labels).encode(), np.uint8)}


def detect_wrong_language(lines: pa.Array, language: str) -> Array:
    """Return, per line, whether it is confidently identified as another language."""
    accepted_mask = _get_accepted_language_mask(language)
    is_wrong_language = np.zeros(len(lines), bool)
    if accepted_mask.any():
        # A line whose prefix is identified as `language` needs no second pass.
        uncertain_indices = np.flatnonzero(
            _compute_margins(lines, accepted_mask, _PREFIX_BYTES) > 0
        )
        is_wrong_language[uncertain_indices] = (
            _compute_margins(lines.take(uncertain_indices), accepted_mask, _MAX_LINE_BYTES)
            > MIN_WRONG_LANGUAGE_MARGIN
        )
    return is_wrong_language


def can_use_other_script(language: str) -> bool:
    """Whether a corpus in `language` may use a script other than the language's default.

    This includes languages unknown to the model, which often have no standard script.
    """
    if has_script_subtag(language):
        return False
    return (
        get_base_language(language) in _MULTI_SCRIPT_LANGUAGES
        or not _get_accepted_language_mask(language).any()
    )


def identify_language(text: str) -> str:
    labels, model = load_language_identifier()
    return labels[
        _compute_costs(view_utf8_bytes(pa.array([text])), model, _MAX_LINE_BYTES).argmin()
    ]


def has_swapped_languages(sides: Sequence[Sequence[str]], languages: Sequence[str]) -> bool:
    """Whether reversing `languages` lowers the wrong-language rate of `sides` by over 25 points."""
    samples = [pa.array(side[:: len(side) // _SAMPLE_LINES + 1], pa.string()) for side in sides]

    def count_wrong_language(codes: Sequence[str]) -> int:
        return sum(int(mask.sum()) for mask in map(detect_wrong_language, samples, codes))

    return (
        count_wrong_language(languages) - count_wrong_language(languages[::-1])
        > sum(map(len, samples)) / 4
    )


def check_language_order(
    sides: Sequence[Sequence[str]], languages: Sequence[str], location: str
) -> None:
    require(
        not has_swapped_languages(sides, languages),
        f"{location}: the languages seem to be swapped. The text looks like "
        f"{' to '.join(languages[::-1])}, not {' to '.join(languages)}",
    )


def _compute_margins(lines: pa.Array, accepted_mask: Array, max_bytes: int) -> Array:
    """Return, per line, the log-likelihood ratio of the best language to the best accepted one.

    The ratio is divided by the square root of the line's length in bytes.
    """
    labels, model = load_language_identifier()
    encoded_lines = view_utf8_bytes(
        pc.if_else(pc.utf8_is_upper(lines), pc.utf8_lower(lines), lines)
    )
    costs = _compute_costs(encoded_lines, model, max_bytes)
    costs[:, labels.index(_NO_LANGUAGE)] = np.iinfo(costs.dtype).max
    cost_differences = costs[:, accepted_mask].min(1) - costs.min(1)
    margins: Array = (
        cost_differences / _COST_SCALE / np.sqrt(encoded_lines.lengths.clip(1, max_bytes))
    )
    return margins


@cache
def _get_accepted_language_mask(language: str) -> Array:
    """Mark the model's columns that count as `language`, including its macrolanguage's members.

    All entries are false if the model does not support `language` in its script.
    """
    labels, family = load_language_identifier()[0], get_macrolanguage(language)
    is_supported = any(
        # A label with two columns was trained on both of the language's scripts.
        get_scripts(label) == get_scripts(language) or labels.count(label) > 1
        for label in {get_base_language(language), family}.intersection(labels)
    )
    families = {family, _CONFUSABLE_LANGUAGES.get(family)}
    return np.array([is_supported and get_macrolanguage(label) in families for label in labels])


@kernel
def _compute_costs(lines: Ragged, model: NaiveBayesModel, max_bytes: int) -> Array:
    """Return scaled negative log-likelihoods with shape [line, language].

    Each feature counts once per line, so that a repeated word cannot dominate the score.
    """
    line_costs = np.zeros((len(lines.starts) - 1, model.costs.shape[1]), np.int32)
    last_line_of_feature = np.full(len(model.costs) + 1, -1, np.int32)
    features = np.empty(max_bytes, np.int32)
    for line_index in range(len(line_costs)):
        state = feature_count = 0
        for byte in lines.values[lines.starts[line_index] : lines.starts[line_index + 1]][
            :max_bytes
        ]:
            state = int64(model.transitions[256 * int64(model.rows[state]) + byte])
            features[feature_count] = feature = model.features[state]
            feature_count += (feature >= 0) & (last_line_of_feature[feature] != line_index)
            last_line_of_feature[feature] = line_index
        line_cost = line_costs[line_index]
        for feature in features[:feature_count]:
            feature_costs = model.costs[feature]
            for language_index in range(len(line_cost)):
                line_cost[language_index] += feature_costs[language_index]
    return line_costs

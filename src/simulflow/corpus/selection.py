"""Applies the rule-based filters to scored pairs, and assigns each pair its id."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from simulflow.base.progress import log
from simulflow.base.ragged import Array
from simulflow.base.tables import open_table_writer, read_row_groups
from simulflow.corpus.scoring import SCORE_COLUMNS, SIDE_SCORES, SIDES
from simulflow.corpus.settings import Filters
from simulflow.corpus.statistics import (
    check_rejection_rate,
    collect_statistics,
    find_duplicate_corpora,
)
from simulflow.errors import require

PAIR_SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "source": pa.string(),
        "target": pa.string(),
        "corpus": pa.string(),
        "line": pa.int64(),
    }
)
REJECTED_SCHEMA = PAIR_SCHEMA.insert(3, pa.field("reason", pa.string()))
# A pair gets the first reason that applies.
REJECTION_REASONS = (
    "empty",
    "overlap",
    "length",
    "copy",
    "script",
    "language",
    "markup",
    "long_word",
    "ratio",
    "numbers",
    "duplicate",
    "near_duplicate",
)
KEPT = len(REJECTION_REASONS)
# Characters added to both lengths, because the length ratio of short sentences varies more.
_RATIO_SMOOTHING = 12


def select_pairs(
    scored_shards: Mapping[str, Sequence[Path]],
    held_out_keys: Array,
    languages: Sequence[str],
    filters: Filters,
    candidates_path: Path,
    rejected_path: Path,
) -> None:
    """Split scored pairs into a table of candidates and a table of rejected pairs.

    `scored_shards` maps each corpus to its shards, in order. The first of a set of duplicates is
    kept.
    """
    reason_codes = _compute_reason_codes(
        [path for paths in scored_shards.values() for path in paths], held_out_keys, filters
    )
    next_id = 0
    with (
        open_table_writer(candidates_path, PAIR_SCHEMA) as candidate_writer,
        open_table_writer(rejected_path, REJECTED_SCHEMA) as rejected_writer,
    ):
        for corpus, paths in scored_shards.items():
            last_line = 0
            for group in read_row_groups(
                paths, ["source", "target", "line"], label="writing pairs"
            ):
                require(
                    group["line"][0].as_py() >= last_line, f"shards of {corpus} are out of order"
                )
                last_line = group["line"][-1].as_py()
                ids = np.arange(next_id, next_id := next_id + len(group))
                group_codes, corpus_column = reason_codes[ids], pa.repeat(corpus, len(group))
                pairs = group.add_column(0, "id", [ids]).add_column(3, "corpus", corpus_column)
                reasons = pa.array(REJECTION_REASONS).take(group_codes[group_codes != KEPT])
                candidate_writer.write_table(pairs.filter(group_codes == KEPT))
                rejected_writer.write_table(
                    pairs.filter(group_codes != KEPT).add_column(3, "reason", reasons)
                )
    statistics = collect_statistics(candidates_path, rejected_path)
    corpus_names = list(scored_shards)
    for corpus, duplicate_count in find_duplicate_corpora(statistics).items():
        if earlier_corpora := corpus_names[: corpus_names.index(corpus)]:
            log.warning(
                f"the corpus {corpus} adds mostly duplicates: {duplicate_count:,} of its accepted "
                f"pairs occur in {', '.join(earlier_corpora)} or earlier in the same corpus"
            )
    check_rejection_rate(statistics, languages, filters.max_rejected)


def _compute_reason_codes(paths: Sequence[Path], held_out_keys: Array, filters: Filters) -> Array:
    """Return, per pair, the index of its reason in `REJECTION_REASONS`, or `KEPT`."""
    group_codes, hashes = [], {"duplicate": list[Array](), "near_duplicate": list[Array]()}
    for group in read_row_groups(paths, list(SCORE_COLUMNS)):
        scores = {
            name: np.stack([group[f"{side}_{name}"].to_numpy() for side in SIDES])
            for name in SIDE_SCORES
        }
        scores["shared_numbers"] = group["shared_numbers"].to_numpy()
        failure_masks = _evaluate_filters(scores, held_out_keys, filters)
        conditions = [
            failure_masks[reason] for reason in REJECTION_REASONS if reason in failure_masks
        ]
        group_codes.append(np.select(conditions, range(len(conditions)), KEPT).astype(np.uint8))
        for reason, name in (("duplicate", "exact"), ("near_duplicate", "key")):
            hashes[reason].append(scores[name][0] * np.uint64(0x9E3779B97F4A7C15) + scores[name][1])
    reason_codes = np.concatenate(group_codes)
    for reason in list(hashes)[: ("keep", "exact", "near").index(filters.duplicates)]:
        accepted_indices = np.flatnonzero(reason_codes == KEPT)
        first_occurrences = np.unique(
            np.concatenate(hashes.pop(reason))[accepted_indices], return_index=True
        )[1]
        reason_codes[np.delete(accepted_indices, first_occurrences)] = REJECTION_REASONS.index(
            reason
        )
    return reason_codes


def _evaluate_filters(
    scores: dict[str, Array], held_out_keys: Array, filters: Filters
) -> dict[str, Array]:
    """Return a failure mask per reason. All scores except `shared_numbers` are [side, pair]."""
    words, characters, key = scores["words"], scores["characters"], scores["key"]
    min_characters = (
        np.inf if filters.language_min_characters is None else filters.language_min_characters
    )
    return {
        "empty": (key == 0).any(0),
        "overlap": np.isin(key, held_out_keys).any(0),
        "length": (np.ceil(words).min(0) < filters.min_words) | (words.max(0) > filters.max_words),
        "copy": (key[0] == key[1]) & (words.min(0) >= (filters.copy_min_words or np.inf)),
        "script": scores["script_share"].min(0) < filters.min_script_share,
        "language": (scores["foreign"] & (characters >= min_characters)).any(0),
        "markup": scores["markup"].any(0) & filters.markup,
        "long_word": scores["longest_word"].max(0) > filters.max_word_length,
        "ratio": characters.max(0) + _RATIO_SMOOTHING
        > filters.max_ratio * (characters.min(0) + _RATIO_SMOOTHING),
        "numbers": scores["shared_numbers"] < filters.min_shared_numbers,
    }

"""Computing the rows of a paraphrase table: p(e2|e1) = the sum over pivots f of p(f|e1) p(e2|f).

With several phrase tables, the probability is their mean (Bannard and Callison-Burch 2005).
"""

import threading
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.parallel import map_in_order
from simulflow.base.progress import track_progress
from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.paraphrase import ranking
from simulflow.paraphrase.features import FEATURE_NAMES, compute_features, select_candidates
from simulflow.paraphrase.graph import PivotGraph
from simulflow.paraphrase.settings import PivotSettings

PHRASES_PER_ROW_GROUP = 1000  # A lookup reads one row group.
# A phrase gets ROW_BUDGET / (edge count) rows per occurrence, but at least MIN_ROWS_PER_OCCURRENCE.
# So a small table keeps all candidates, and in a large one a rare phrase keeps few.
ROW_BUDGET, MIN_ROWS_PER_OCCURRENCE = 4_000_000, 2
SHORT_ROW_FACTOR = 4  # A short phrase gets this many times as many rows again for short candidates.
_thread_buffers = threading.local()
PARAPHRASE_SCHEMA = pa.schema(
    {
        "phrase": pa.string(),
        "paraphrase": pa.string(),
        "probability": pa.float64(),
        "score": pa.float32(),
        "reverse_probability": pa.float32(),
        "pivots": pa.int32(),
    }
)
PIVOT_SCHEMA = pa.schema(
    {
        "phrase": pa.string(),
        "pivot": pa.string(),
        "table": pa.int16(),
        "p_pivot": pa.float32(),
        "p_phrase": pa.float32(),
    }
)


def generate_paraphrases(
    graph: PivotGraph, settings: PivotSettings, weights: ranking.RankingWeights, threads: int = 1
) -> Iterator[pa.Table]:
    """Yield row groups with PARAPHRASE_SCHEMA, sorted by phrase and then by descending score."""
    blocks = [np.arange(*bounds) for bounds in _list_group_bounds(graph)]
    groups = map_in_order(partial(_build_row_group, graph, settings, weights), blocks, threads)
    return track_progress(groups, "pivoting", len(blocks))


def generate_pivot_rows(graph: PivotGraph) -> Iterator[pa.Table]:
    """Yield the edges of the graph as row groups with PIVOT_SCHEMA, sorted by phrase."""
    arrays = graph.arrays
    for bounds in _list_group_bounds(graph):
        edges = slice(*arrays.phrase_offsets[list(bounds)])
        phrases = graph.phrases.take(arrays.phrase_ids[edges])
        probs = arrays.p_pivot[edges], arrays.p_phrase[edges]
        columns = [phrases, *graph.pivots[edges].columns, *probs]
        yield pa.table(columns, PIVOT_SCHEMA.names).cast(PIVOT_SCHEMA)


def fit_ranking(
    graph: PivotGraph,
    settings: PivotSettings,
    ratings: dict[tuple[str, str], float],
    prior: ranking.RankingWeights,
) -> tuple[ranking.RankingWeights, dict[str, float]]:
    """Fit the ranking to the rated (phrase, paraphrase) pairs that the graph yields.

    Returns:
        The weights, and statistics: the number of those pairs, and the correlation of their
        ratings with the probability, with the `prior` scores and with cross-validated scores.
    """
    rated_phrases = pa.array([phrase for phrase, _ in ratings], graph.phrases.type)
    is_rated_phrase = pc.is_in(graph.phrases, rated_phrases).to_numpy(zero_copy_only=False)
    phrase_ids, candidate_ids, features = _find_candidates(
        graph, settings, np.flatnonzero(is_rated_phrase)
    )
    phrases, candidates = (
        graph.phrases.take(ids).to_pylist() for ids in (phrase_ids, candidate_ids)
    )
    targets = np.array(
        [ratings.get(pair, np.nan) for pair in zip(phrases, candidates, strict=True)]
    )
    is_rated = ~np.isnan(targets)
    require(
        is_rated.sum() >= ranking.MIN_RATING_COUNT and np.ptp(targets[is_rated]) > 0,
        f"{is_rated.sum()} of the {len(ratings)} rated pairs are in the table, and fitting needs "
        f"{ranking.MIN_RATING_COUNT} with differing ratings. Rated pairs must have the table's "
        "letter case and tokenisation",
    )
    prior_scores = ranking.score_candidates(features, phrase_ids, prior)
    return ranking.fit_weights(features[is_rated], targets[is_rated], prior), {
        "covered_pairs": int(is_rated.sum()),
        "spearman_probability": ranking.compute_spearman(features[is_rated, 0], targets[is_rated]),
        "spearman_default": ranking.compute_spearman(prior_scores[is_rated], targets[is_rated]),
        "spearman_cross_validated": ranking.cross_validate(
            features, phrase_ids, phrases, targets, prior
        ),
    }


def _list_group_bounds(graph: PivotGraph) -> list[tuple[int, int]]:
    phrase_count = len(graph.phrases)
    return list(pairwise([*range(0, phrase_count, PHRASES_PER_ROW_GROUP), phrase_count]))


def _find_candidates(
    graph: PivotGraph, settings: PivotSettings, query_ids: Array
) -> tuple[Array, Array, Array]:
    """Return the phrase id, candidate id and features of each candidate for `query_ids`."""
    arrays, buffer_size = graph.arrays, max(1, len(graph.phrases))
    counts = arrays.phrase_counts[query_ids]
    rows_per_occurrence = max(MIN_ROWS_PER_OCCURRENCE, ROW_BUDGET // max(1, len(arrays.phrase_ids)))
    budgets = counts.astype(np.int64) * rows_per_occurrence
    is_short = arrays.token_offsets[query_ids + 1] - arrays.token_offsets[query_ids] <= 2
    short_limits = np.minimum(SHORT_ROW_FACTOR * budgets, settings.max_short) * (
        is_short & (counts > 1)
    )
    limits = np.stack([np.minimum(budgets, settings.max_paraphrases), short_limits], 1)
    if len(getattr(_thread_buffers, "probs", ())) < buffer_size:
        _thread_buffers.probs = np.zeros(buffer_size, np.float32)
    phrase_ids, candidate_ids = select_candidates(
        arrays, query_ids, limits, settings.max_per_pivot, _thread_buffers.probs
    )
    features = np.zeros((len(phrase_ids), len(FEATURE_NAMES)))
    compute_features(arrays, phrase_ids, candidate_ids, features)
    return phrase_ids, candidate_ids, features


def _build_row_group(
    graph: PivotGraph, settings: PivotSettings, weights: ranking.RankingWeights, query_ids: Array
) -> pa.Table:
    phrase_ids, candidate_ids, features = _find_candidates(graph, settings, query_ids)
    scores = ranking.score_candidates(features, phrase_ids, weights)
    order = np.lexsort((-scores, phrase_ids))
    texts = graph.phrases.take(phrase_ids[order]), graph.phrases.take(candidate_ids[order])
    probs, reverse_probs, pivot_counts = (
        features[order, FEATURE_NAMES.index(name)]
        for name in ("probability", "reverse_probability", "pivots")
    )
    columns = [*texts, probs, scores[order], reverse_probs, pivot_counts]
    return pa.table(columns, PARAPHRASE_SCHEMA.names).cast(PARAPHRASE_SCHEMA)

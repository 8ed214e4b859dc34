"""The report's summaries of the style and paraphrase stages."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.files import read_json
from simulflow.base.tables import open_table, read_row_groups, read_table
from simulflow.errors import SimulflowError
from simulflow.paraphrase.settings import SLOT
from simulflow.style.profile import INTERPRETATION, TRANSLATION, StyleTrait, compute_style_profile
from simulflow.style.rewriter import Rewriter
from simulflow.text.words import join_words

SAMPLE_SIZE = 8


def summarise_restyling(statistics_paths: Sequence[Path]) -> dict[str, dict[str, Any]]:
    """Merge the outcome counts and the examples of each restyled corpus over its shards."""
    summaries: dict[str, dict[str, Any]] = {}
    for path in statistics_paths:
        corpus, statistics = path.parents[1].name, read_json(path)
        summary = summaries.setdefault(corpus, {"outcomes": Counter(), "examples": []})
        summary["outcomes"] += Counter(statistics["outcomes"])
        summary["examples"] += statistics["examples"]
    return summaries


def compute_style_profiles(
    test_set_paths: Sequence[Path], rewriter: Rewriter | None
) -> dict[str, list[StyleTrait]]:
    """Profile each test set, which must have a translation and an interpretation as references."""
    profiles = {}
    for path in test_set_paths:
        columns = read_table(path).select([TRANSLATION, INTERPRETATION, "source"]).to_pydict()
        rows = list(zip(*columns.values(), strict=True))
        with suppress(SimulflowError):  # The set has too few lines for a profile.
            profiles[path.stem] = compute_style_profile(rows, rewriter)
    return profiles


def sample_best_paraphrases(path: Path) -> tuple[int, list[dict[str, Any]]]:
    """Return the table's row count, and a sample of its highest-scoring rows.

    The sample prefers substitutions, in which each side has a word that the other lacks.
    """
    columns = ["phrase", "paraphrase", "probability", "score", "pivots"]
    order = [("score", "descending"), ("phrase", "ascending")]
    groups = read_row_groups([path], columns)
    top_rows = [group.take(pc.select_k_unstable(group, 5, order)) for group in groups]
    best = pa.concat_tables(top_rows).sort_by(order[:1])[:2000].to_pylist() if top_rows else []
    substitutions: dict[frozenset[str], dict[str, Any]] = {}
    for row in best:
        a, b = (set(row[side].split()) - {SLOT} for side in columns[:2])
        if a - b and b - a and all(map(str.isalpha, a | b)):
            substitutions.setdefault(frozenset(a ^ b), row)
    sample = (list(substitutions.values()) or best)[:SAMPLE_SIZE]
    sample = [row | {side: join_words(row[side].split()) for side in columns[:2]} for row in sample]
    return open_table(path).metadata.num_rows, sample

"""Data augmentation: additional training pairs with one source phrase paraphrased."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from simulflow.base.tables import Shard, read_row_groups
from simulflow.corpus.casing import find_most_frequent_spellings
from simulflow.corpus.rewriting import rewrite_shard
from simulflow.corpus.token_edits import TokenisedText

MAX_PHRASE_TOKENS = 3
# The context is not checked, so a paraphrase must be probable in both directions.
_RELIABLE_FILTER = (
    (pc.field("probability") > 0.03)
    & (pc.field("reverse_probability") > 0.03)
    & (pc.field("score") > 4)
)


def augment_shard(
    corpus_path: Path, table_path: Path, fraction: float, shard: Shard, output_path: Path
) -> None:
    """Write the pairs of a shard, each with one source phrase paraphrased.

    A pair is selected with probability `fraction`, seeded by its id. A pair that is not selected,
    or has no phrase in the table, gets an empty source.
    """
    paraphrases: dict[tuple[str, ...], list[list[str]]] = {}
    column_names = ["phrase", "paraphrase", "probability", "reverse_probability", "score"]
    for group in read_row_groups([table_path], column_names):
        for row in group.filter(_RELIABLE_FILTER).to_pylist():
            old, new = row["phrase"].split(), row["paraphrase"].split()
            is_eligible = all(map(str.isalpha, old + new)) and len(old) <= MAX_PHRASE_TOKENS
            if is_eligible and not (set(old) <= set(new) or set(new) <= set(old)):
                paraphrases.setdefault(tuple(old), []).append(new)

    def paraphrase_sources(columns: dict[str, list[Any]]) -> Iterator[str]:
        spellings = find_most_frequent_spellings(columns["source"])
        for pair_id, source in zip(columns["id"], columns["source"], strict=True):
            rng, sentence = random.Random(pair_id), TokenisedText(source)
            tokens = sentence.tokens
            edits = [
                (start, stop, rng.choice(paraphrases[phrase]))
                for start in range(len(tokens))
                for stop in range(start + 1, min(start + MAX_PHRASE_TOKENS, len(tokens)) + 1)
                if (phrase := tuple(tokens[start:stop])) in paraphrases
            ]
            is_selected = edits and rng.random() < fraction
            yield sentence.apply_edits([rng.choice(edits)], spellings) if is_selected else ""

    label = "paraphrasing sources"
    rewrite_shard(corpus_path, shard, "source", paraphrase_sources, label, output_path)

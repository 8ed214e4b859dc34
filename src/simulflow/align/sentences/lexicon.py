"""Word translation probabilities for sentence alignment: cognates, and a learned lexicon."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.align.sentences.documents import Documents
from simulflow.align.settings import Alignment
from simulflow.align.training import train_aligner
from simulflow.base.ragged import Array, Ragged, compute_offsets

# `forward` is p(target | source), and `reverse` is p(source | target).
LEXICON_SCHEMA = pa.schema(
    {"source": pa.string(), "target": pa.string(), "forward": pa.float32(), "reverse": pa.float32()}
)
# Subtracted from each link count, so that a sentence pair is no evidence for itself.
COUNT_DISCOUNT = 1.0
MIN_PROBABILITY = 0.01
LEXICON_WEIGHT = 0.7  # The probability that a word's translation comes from the lexicon.
COGNATE_PREFIX_LENGTH = 4  # Simard, Foster and Isabelle (1992).
# The probability that a word with a cognate in the other language is translated by one.
COGNATE_PROBABILITY = 0.3
MAX_COGNATE_CLASS_SIZE = 50  # Stems. A larger class of one prefix is no evidence.


class TranslationTable(NamedTuple):
    """One direction of translation, by the stem ids of a batch."""

    translation_ids: Ragged  # A row for each stem e.
    ratios: Array  # p(f | e) / p(f) for each f in `translation_ids.values`.
    masses: Array  # The sum of p(f | e) for each e. The remainder follows the unigram p(f).


def learn_lexicon(token_tables: Iterable[pa.Table], threads: int) -> pa.Table:
    """Train the word aligner on sentence pairs, and return a table with `LEXICON_SCHEMA`."""
    aligner = train_aligner(token_tables, Alignment(), threads)
    pairs = aligner.word_pairs
    stem_ids = np.repeat(np.arange(pairs.row_count), pairs.lengths), pairs.values
    counts = aligner.link_counts[: len(pairs.values)] - COUNT_DISCOUNT
    probabilities = [
        counts / np.maximum(frequencies[ids], 1)
        for frequencies, ids in zip(aligner.frequencies, stem_ids, strict=True)
    ]
    is_kept = np.maximum(*probabilities) >= MIN_PROBABILITY
    stems = [v.take(ids[is_kept]) for v, ids in zip(aligner.vocabularies, stem_ids, strict=True)]
    columns = [*stems, *(values[is_kept] for values in probabilities)]
    return pa.table(columns, LEXICON_SCHEMA.names).cast(LEXICON_SCHEMA)


def build_translation_tables(
    source: Documents, target: Documents, lexicon: pa.Table
) -> list[TranslationTable]:
    """Return the forward and the reverse table of the cognates and `lexicon` entries in a batch."""
    sides = source, target
    counts = [np.bincount(side.sentences.stem_ids.values) for side in sides]
    entries = pa.table(
        [pc.index_in(lexicon[index], side.stems) for index, side in enumerate(sides)]
        + lexicon.columns[2:],
        LEXICON_SCHEMA.names,
    ).drop_null()
    entry_columns = [column.to_numpy() for column in entries.columns]
    cognate_ids, tables = _find_cognates(source.stems, target.stems), []
    for side, other in ((0, 1), (1, 0)):
        stem_count = len(counts[side])
        entry_probs = LEXICON_WEIGHT * entry_columns[2 + side]
        entry_masses = np.bincount(entry_columns[side], entry_probs, stem_count)
        cognate_counts = counts[other][cognate_ids[other]]
        class_counts = np.bincount(cognate_ids[side], cognate_counts, stem_count)
        cognate_masses = COGNATE_PROBABILITY * (1 - entry_masses) / np.maximum(class_counts, 1)
        probs = np.append(entry_probs, cognate_masses[cognate_ids[side]] * cognate_counts)
        ids, translation_ids = (np.append(entry_columns[s], cognate_ids[s]) for s in (side, other))
        ratios = probs * counts[other].sum() / counts[other][translation_ids]
        order = np.lexsort((translation_ids, ids))
        rows = Ragged(translation_ids[order], compute_offsets(np.bincount(ids, None, stem_count)))
        tables.append(TranslationTable(rows, ratios[order], np.bincount(ids, probs, stem_count)))
    return tables


def _find_cognates(source_stems: pa.Array, target_stems: pa.Array) -> list[Array]:
    """Return the source and target ids of the pairs of stems that have equal cognate keys."""
    source, target = (
        pa.table({"key": _compute_cognate_keys(stems), name: np.arange(len(stems))})
        for name, stems in (("source", source_stems), ("target", target_stems))
    )
    class_sizes = source["key"].value_counts()
    is_large = pc.greater(class_sizes.field("counts"), MAX_COGNATE_CLASS_SIZE)
    is_excluded = pc.is_in(source["key"], class_sizes.field("values").filter(is_large))
    pairs = source.filter(pc.invert(is_excluded)).join(
        target, "key", join_type="inner", use_threads=False
    )
    return [pairs["source"].to_numpy(), pairs["target"].to_numpy()]


def _compute_cognate_keys(stems: pa.Array) -> pa.Array:
    """A word's first letters without accents, and with `k` and `z` as `c`. Numbers stay whole."""
    keys = pc.replace_substring_regex(pc.utf8_normalize(stems, "NFKD"), r"\p{Mn}", "")
    keys = pc.replace_substring_regex(keys, "[kz]", "c")
    prefixes = pc.utf8_slice_codeunits(keys, 0, COGNATE_PREFIX_LENGTH)
    return pc.if_else(pc.utf8_is_alpha(keys), prefixes, pc.replace_substring(keys, ",", "."))

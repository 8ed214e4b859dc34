"""Statistics of BLEU (Papineni et al. 2002) and chrF (Popović 2015), as in sacreBLEU.

The texts are passed as one sequence: `sentence_count` outputs, then as many first references, as
many second references, and so on. An empty reference counts as missing.
"""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from simulflow.base.ragged import Array, Ragged, compute_offsets
from simulflow.errors import require
from simulflow.metrics.tokenisers import MECAB_REQUIREMENTS, encode_texts, get_default_tokeniser
from simulflow.text.overlap import BLEU_MAX_ORDER, CHRF_MAX_ORDER, compute_bleu, compute_chrf

BLOCK_SENTENCES = 1024  # Sentences per sort. Their index takes the top 10 bits of a key.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _count_clipped_matches(texts: Ragged, sentence_count: int, max_order: int) -> Array:
    """Return [sentence, order]: the output's n-gram counts, clipped by the references' maximum.

    Each n-gram becomes a 64-bit key (sentence, hash, side), where side 0 is the output. After a
    sort, the output's run of an n-gram directly precedes the references' runs of it.
    """
    side_count = texts.row_count // sentence_count
    side_bits = np.uint64((side_count - 1).bit_length())
    matches = np.zeros((sentence_count, max_order))
    for start in range(0, sentence_count, BLOCK_SENTENCES):
        size = min(sentence_count - start, BLOCK_SENTENCES)
        first_rows = range(start, texts.row_count, sentence_count)
        block = Ragged.concatenate([texts.slice_rows(row, row + size) for row in first_rows])
        rows = np.repeat(np.arange(block.row_count), block.lengths)
        remaining_lengths = block.starts[1:][rows] - np.arange(len(rows))
        sides, sentences = np.divmod(rows.astype(np.uint64), np.uint64(size))
        tags = sentences << np.uint64(54) | sides
        symbols = block.values.astype(np.uint64) + np.uint64(1)
        hashes = np.zeros(len(symbols), np.uint64)
        for n in range(max_order):
            hashes[: len(symbols[n:])] += symbols[n:]
            hashes *= _HASH_MULTIPLIER
            hashes ^= hashes >> np.uint64(29)
            keys = hashes >> (np.uint64(10) + side_bits) << side_bits | tags
            keys = np.sort(keys[remaining_lengths > n])
            bounds = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])
            keys, counts = keys[bounds[:-1]] if len(keys) else keys, np.diff(bounds)
            # The keys of side 0 whose next key differs only in its side.
            matched = np.flatnonzero(keys[1:] ^ keys[:-1] < 1 << side_bits)
            matched = matched[keys[matched] & ((1 << side_bits) - 1) == 0]
            max_counts = counts[matched + 1]
            for offset in range(2, side_count):
                other = (matched + offset).clip(max=len(keys) - 1)
                is_same_ngram = keys[other] ^ keys[matched] < side_count
                max_counts = np.maximum(max_counts, np.where(is_same_ngram, counts[other], 0))
            sentence_ids = (keys[matched] >> np.uint64(54)).astype(np.int64)
            clipped_counts = np.minimum(counts[matched], max_counts)
            matches[start : start + size, n] = np.bincount(sentence_ids, clipped_counts, size)
    return matches


def _count_ngrams(lengths: Array, max_order: int) -> Array:
    counts: Array = (lengths[:, None] - np.arange(max_order)).clip(0)
    return counts


def select_best_reference(table: Array, scores: Array) -> Array:
    """Reduce `table` [reference, sentence, ...] to each sentence's entry with the highest score."""
    best: Array = table[np.nan_to_num(scores, nan=-np.inf).argmax(0), np.arange(table.shape[1])]
    return best


def compute_bleu_lengths(tokens: Ragged, sentence_count: int) -> Array:
    """Return [sentence, 2]: the output's length, and the closest reference length.

    Of two equally close references, the shorter one is taken.
    """
    output_lengths = tokens.lengths[:sentence_count]
    reference_lengths = tokens.lengths[sentence_count:].reshape(-1, sentence_count)
    differences = reference_lengths - output_lengths
    distances = np.where(reference_lengths > 0, 2 * abs(differences) + (differences > 0), np.nan)
    return np.stack([output_lengths, select_best_reference(reference_lengths, -distances)], 1)


def compute_bleu_statistics(tokens: Ragged, sentence_count: int) -> Array:
    """Return [sentence, 3 * order]: the matched, output and reference n-gram counts."""
    lengths = compute_bleu_lengths(tokens, sentence_count).T
    totals = (_count_ngrams(side_lengths, BLEU_MAX_ORDER) for side_lengths in lengths)
    return np.hstack([_count_clipped_matches(tokens, sentence_count, BLEU_MAX_ORDER), *totals])


def compute_chrf_statistics(texts: Sequence[str], sentence_count: int) -> Array:
    """Return the counts of `compute_bleu_statistics` for characters, against the best reference."""
    tables, outputs = [], texts[:sentence_count]
    for references in batched(texts[sentence_count:], sentence_count):
        rows = ["".join(text.split()) for text in (*outputs, *references)]
        values = np.frombuffer("".join(rows).encode("utf-32-le", "surrogatepass"), np.uint32)
        characters = Ragged(values, compute_offsets(np.fromiter(map(len, rows), np.int64)))
        totals, reference_totals = np.split(_count_ngrams(characters.lengths, CHRF_MAX_ORDER), 2)
        totals = np.where(reference_totals > 0, totals, 0)
        matches = _count_clipped_matches(characters, sentence_count, CHRF_MAX_ORDER)
        tables.append(np.hstack([matches, totals, reference_totals]))
    return select_best_reference(np.array(tables), compute_chrf(np.array(tables)))


def compute_corpus_bleu(
    hypotheses: Sequence[str], references: Sequence[str], language: str
) -> float:
    """Return BLEU for validation during training. Characters replace MeCab, which is optional."""
    require(
        len(hypotheses) == len(references) > 0,
        f"cannot score {len(hypotheses)} outputs against {len(references)} references",
    )
    tokeniser = get_default_tokeniser(language)
    tokens, _ = encode_texts(
        [*hypotheses, *references], "char" if tokeniser in MECAB_REQUIREMENTS else tokeniser
    )
    return float(compute_bleu(compute_bleu_statistics(tokens, len(hypotheses)).sum(0)))

"""METEOR (Lavie and Agarwal 2007), and a variant that also matches paraphrases from a table.

Lower-cased tokens are matched exactly, and then by their stems. With precision P and recall R,
METEOR = P R / (ALPHA P + (1 - ALPHA) R) * (1 - GAMMA (chunks / matches) ^ BETA), where a chunk is a
run of matches that is contiguous on both sides. All counts are summed over the corpus.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, pairwise

import numpy as np
from Stemmer import Stemmer

from simulflow.base.ragged import Array, Ragged
from simulflow.metrics.quality import select_best_reference
from simulflow.text.languages import get_base_language

ALPHA, BETA, GAMMA = 0.9, 3, 0.5
PARAPHRASE_WEIGHT, MAX_PHRASE_LENGTH = 0.6, 3
ParaphraseSets = Mapping[str, set[str]]  # From a reference phrase to its paraphrases.
_Span = tuple[int, int, int, int]  # A match's start and stop in the output, then in the reference.
_UNMATCHED = -2  # Not -1, whose successor would be a valid index.
# Snowball names its stemmers in English.
_STEMMERS = {
    **{"ar": "arabic", "ca": "catalan", "da": "danish", "de": "german", "el": "greek"},
    **{"en": "english", "es": "spanish", "fi": "finnish", "fr": "french", "hi": "hindi"},
    **{"hu": "hungarian", "id": "indonesian", "it": "italian", "lt": "lithuanian", "nl": "dutch"},
    **{"no": "norwegian", "nb": "norwegian", "pt": "portuguese", "ro": "romanian"},
    **{"ru": "russian", "sv": "swedish", "tr": "turkish"},
}


def format_signature(language: str) -> str:
    stemmer = _STEMMERS.get(get_base_language(language), "none")
    return (
        f"case:lc|stem:{stemmer}|alpha:{ALPHA}|beta:{BETA}|gamma:{GAMMA}|para:{PARAPHRASE_WEIGHT}"
    )


def compute_statistics(
    tokens: Ragged,
    sentence_count: int,
    vocabulary: Sequence[str],
    language: str,
    paraphrases: ParaphraseSets | None,
) -> list[Array]:
    """Match each output with its references, and keep the statistics of the best one.

    Args:
        tokens: Token ids of all outputs, then of all first references, all second ones and so on.
        sentence_count: The number of outputs.
        vocabulary: The text of each token id.
        language: Selects the stemmer.
        paraphrases: The paraphrases that may match, or None.

    Returns:
        An array [sentence, 6] of the parameters of `compute_meteor`. If `paraphrases` is given, a
        second array follows, which includes paraphrase matches.
    """
    lowercase = np.array([token.lower() for token in vocabulary], object)
    stemmer = _STEMMERS.get(get_base_language(language))
    stemmed = np.array(Stemmer(stemmer, 0).stemWords(lowercase), object) if stemmer else lowercase
    rows = [slice(*bounds) for bounds in pairwise(tokens.starts.tolist())]
    words, stems = (table[tokens.values].tolist() for table in (lowercase, stemmed))
    exact_statistics, paraphrased = [], []
    for output_row, reference_row in zip(cycle(rows[:sentence_count]), rows[sentence_count:]):
        output, reference = words[output_row], words[reference_row]
        links = [_UNMATCHED] * len(output)
        _match_tokens(output, reference, links)
        if stemmer and _UNMATCHED in links:
            _match_tokens(stems[output_row], stems[reference_row], links)
        spans = [(i, i + 1, j, j + 1) for i, j in enumerate(links) if j >= 0]
        lengths, count = (len(output), len(reference)), len(spans)
        exact_statistics.append((count, count, *lengths, _count_chunks(spans), count))
        if paraphrases is not None:
            phrases = list(_match_paraphrases(output, reference, links, paraphrases))
            extra_counts = [sum(span[k + 1] - span[k] for span in phrases) for k in (0, 2)]
            weights = (count + PARAPHRASE_WEIGHT * extra for extra in extra_counts)
            chunk_count = _count_chunks(spans + phrases)
            paraphrased.append((*weights, *lengths, chunk_count, count + sum(extra_counts) / 2))
    tables = [
        np.array(statistics, float).reshape(-1, sentence_count, 6)
        for statistics in filter(None, (exact_statistics, paraphrased))
    ]
    return [
        select_best_reference(table, compute_meteor(*np.moveaxis(table, -1, 0))) for table in tables
    ]


def _match_tokens(output: list[str], reference: list[str], links: list[int]) -> None:
    """Link unmatched tokens that are equal, by setting `links[i]` to the reference index.

    Among several candidates, prefer one that continues a chunk, and then one that starts a chunk.
    """
    unmatched: dict[str, list[int]] = {}
    matched = set(links)
    for j, word in enumerate(reference):
        if j not in matched:
            unmatched.setdefault(word, []).append(j)
    for i, word in enumerate(output):
        if links[i] < 0 and (indices := unmatched.get(word)):
            j = indices[0]
            if len(indices) > 1:
                continuing = [k for k in indices if i and k == links[i - 1] + 1]
                starting = (k for k in indices if reference[k + 1 : k + 2] == output[i + 1 : i + 2])
                j = continuing[0] if continuing else next(starting, j)
            indices.remove(j)
            links[i] = j


def _match_paraphrases(
    output: list[str], reference: list[str], links: list[int], paraphrases: ParaphraseSets
) -> Iterator[_Span]:
    """Yield paraphrase matches among the unmatched tokens, taking the longest phrases first."""
    free_output = {i for i, j in enumerate(links) if j < 0}
    free_reference = set(range(len(reference))) - set(links)
    output_spans: dict[str, list[tuple[int, int]]] = {}
    for i, i_stop, phrase in _list_phrases(output, free_output):
        output_spans.setdefault(phrase, []).append((i, i_stop))
    for j, j_stop, phrase in _list_phrases(reference, free_reference):
        candidates = paraphrases.get(phrase)
        if not candidates or not free_reference.issuperset(range(j, j_stop)):
            continue
        spans = [span for text in candidates & output_spans.keys() for span in output_spans[text]]
        for i, i_stop in sorted(spans, key=lambda span: (span[0] - span[1], span[0])):
            if free_output.issuperset(range(i, i_stop)):
                free_output.difference_update(range(i, i_stop))
                free_reference.difference_update(range(j, j_stop))
                yield i, i_stop, j, j_stop
                break


def _list_phrases(words: list[str], indices: set[int]) -> list[tuple[int, int, str]]:
    """Return (start, stop, text) of each phrase that lies within `indices`, longest first."""
    return [
        (start, start + length, " ".join(words[start : start + length]))
        for length in range(MAX_PHRASE_LENGTH, 0, -1)
        for start in sorted(indices)
        if indices.issuperset(range(start, start + length))
    ]


def _count_chunks(spans: list[_Span]) -> int:
    stops = {(i_stop, j_stop) for _, i_stop, _, j_stop in spans}
    return sum((i, j) not in stops for i, _, j, _ in spans)


def compute_meteor(
    output_weight: Array,
    reference_weight: Array,
    output_length: Array,
    reference_length: Array,
    chunk_count: Array,
    match_count: Array,
) -> Array:
    """Return METEOR in percent.

    A side's weight is the weighted number of its matched tokens. `match_count` is the mean of the
    two unweighted numbers.
    """
    precision = output_weight / output_length.clip(1)
    recall = reference_weight / reference_length.clip(1)
    f_mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall).clip(1e-30)
    penalty = GAMMA * (chunk_count / match_count.clip(1)) ** BETA
    return np.where(reference_length > 0, 100 * f_mean * (1 - penalty), np.nan)

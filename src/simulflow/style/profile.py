"""The style profile: corpus statistics of a translation, its rewrite and an interpretation.

Only lower-cased words are counted, since the transcriber chooses punctuation and letter case.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, compress, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simulflow.align.bitext import TOKEN_COLUMNS
from simulflow.align.settings import Alignment
from simulflow.align.training import train_aligner
from simulflow.errors import require
from simulflow.style.classifier import TokenisedLines, predict_interpreted_probs
from simulflow.style.pairs import sample_evenly
from simulflow.style.rewriter import Rewriter
from simulflow.style.transcripts import clean_transcripts, detokenise_texts
from simulflow.text.words import tokenise_text

TRANSLATION, REWRITTEN, INTERPRETATION = "translation", "rewritten", "interpretation"
MIN_LINE_COUNT, MAX_LINE_COUNT = 20, 20_000
TRAIT_TITLES = {
    "length": "Words per source word",
    "sentence_length": "Words per line",
    "frequency": "Word frequency (Zipf)",
    "contractions": "Contractions per 100 words",
    "source_order": "Source order kept, %",
    "interpreted": "Probability of interpreted, %",
}
# The HMM aligner would suppress non-monotonic links, which are what "source_order" measures.
_ALIGNER_SETTINGS = Alignment(engine="diagonal", symmetrise="intersection")


class StyleTrait(NamedTuple):
    name: str  # A key of TRAIT_TITLES.
    values: dict[str, float]  # Keyed by TRANSLATION, INTERPRETATION and optionally REWRITTEN.

    @property
    def title(self) -> str:
        return TRAIT_TITLES[self.name]

    @property
    def gap_closed(self) -> float | None:
        """The fraction of the distance to the interpretation's value that rewriting removes."""
        target = self.values[INTERPRETATION]
        gap = abs(target - self.values[TRANSLATION])
        if REWRITTEN not in self.values or gap < 1e-9:
            return None
        return 1 - abs(target - self.values[REWRITTEN]) / gap


def compute_style_profile(
    rows: Sequence[Sequence[str]], rewriter: Rewriter | None = None
) -> list[StyleTrait]:
    """Measure each trait on the translations, their rewrites and the interpretations.

    Args:
        rows: [translation, interpretation, source] rows. The source may be empty.
        rewriter: The style model that gives the REWRITTEN values, if any.

    Returns:
        The traits in the order of TRAIT_TITLES, without those that need a missing source.
    """
    rows = [row for row in rows if _split_words(row[0]) and _split_words(row[1])]
    require(
        len(rows) >= MIN_LINE_COUNT,
        f"a style profile needs {MIN_LINE_COUNT} pairs with words on both sides, not {len(rows)}",
    )
    written, spoken, sources = zip(*sample_evenly(rows, MAX_LINE_COUNT), strict=True)
    texts = {TRANSLATION: detokenise_texts(written)}
    if rewriter:
        texts[REWRITTEN] = [result.text for result in rewriter.rewrite(texts[TRANSLATION])]
    vocabulary = {token for text in texts[TRANSLATION] for token in tokenise_text(text)}
    texts[INTERPRETATION] = clean_transcripts(spoken, vocabulary)
    tokenised = {name: list(map(_split_words, lines)) for name, lines in texts.items()}

    counts = Counter(chain(*tokenised[TRANSLATION], *tokenised[INTERPRETATION]))
    traits: dict[str, dict[str, float]] = {name: {} for name in TRAIT_TITLES}
    for name, lines in tokenised.items():
        words = list(chain(*lines))
        frequencies = np.array([max(1, counts[word]) for word in words]) / counts.total()
        traits["sentence_length"][name] = len(words) / len(lines)
        traits["frequency"][name] = float(9 + np.log10(frequencies).mean())  # The Zipf scale.
        traits["contractions"][name] = 100 * sum("'" in word for word in words) / len(words)
    probs = predict_interpreted_probs(
        tokenised[TRANSLATION], tokenised[INTERPRETATION], list(tokenised.values())
    )
    traits["interpreted"] = dict(zip(tokenised, (100 * probs.mean(1)).tolist(), strict=True))
    if any(source_lines := list(map(_split_words, sources))):
        source_word_count = sum(map(len, source_lines))
        for name, lines in tokenised.items():
            traits["length"][name] = (
                sum(map(len, compress(lines, source_lines))) / source_word_count
            )
        traits["source_order"] = _measure_monotonicity(source_lines, tokenised)
    return [StyleTrait(name, values) for name, values in traits.items() if values]


def _split_words(text: str) -> list[str]:
    return [token for token in tokenise_text(text.replace("’", "'")) if token[0].isalnum()]


def _measure_monotonicity(
    sources: TokenisedLines, texts: Mapping[str, TokenisedLines]
) -> dict[str, float]:
    """Return, per text, the percentage of consecutive links whose source index does not decrease.

    The aligner is trained on the translation and the interpretation, but not on the rewrite.
    """
    list_type = pa.list_(pa.string())
    tables = {
        name: pa.table(
            [pa.array(sources, list_type), pa.array(lines, list_type)], list(TOKEN_COLUMNS)
        )
        for name, lines in texts.items()
    }
    aligner = train_aligner([tables[TRANSLATION], tables[INTERPRETATION]], _ALIGNER_SETTINGS, 1)
    percentages = {}
    for name, table in tables.items():
        is_monotonic = []
        for links in aligner.predict_links(*aligner.encode_pairs(table)).to_pylist():
            links_by_target = sorted(zip(links[1::2], links[::2], strict=True))
            is_monotonic += [second[1] >= first[1] for first, second in pairwise(links_by_target)]
        percentages[name] = 100 * sum(is_monotonic) / max(1, len(is_monotonic))
    return percentages

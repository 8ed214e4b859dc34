"""Removing transcription artefacts and disfluencies, so that the style model does not learn them.

Fillers and detached clitics are detected from spelling and corpus statistics, not from word lists.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from simulflow.text.normalise import normalise_text
from simulflow.text.words import tokenise_text

MIN_FILLER_FREQUENCY = 0.002  # As a fraction of all tokens.
# How often a filler's two neighbours must be a known bigram, relative to the rate of all bigrams.
MIN_FILLER_BIGRAM_RATIO = 0.6
# Bracketed notes, pauses, symbols for inaudible speech, and truncated words ("wor-", "worCUT").
_ANNOTATION_PATTERN = re.compile(
    r"\[[^\]]*\]|<[^>]*>|\.{2,}|…|(?<!\S)[#*+~=/]+(?!\S)|\w+-(?!\S)|\b\w*[^\W\dA-Z][A-Z]{3,}\b"
)
HESITATION_PATTERN = re.compile(r"[aeiouäöø]+h+m*|h?m{2,}|hm|[eu]r?m+")  # ehm, euh, äh, um
_DETACHED_APOSTROPHE_PATTERN = re.compile(r"(?<=\w) ' (?=[^\W\d_A-Z]{1,2}\b)")
_DETACHED_CLITIC_PATTERN = re.compile(r"(\w+) (\w?'[^\W\d]{1,2})\b(?!')")
# Spaces left by tokenisation, and leading or doubled punctuation left by deleted words.
_PUNCTUATION_ARTEFACT_PATTERN = re.compile(
    r" (?=[,.;:!?)%](?:\s|$))|(?<=\() |^[ ,;:]+|,\s*(?=[,.])"
)
_REPEATED_WORD_PATTERN = re.compile(r"\b([^\W\d]+)(?: \1\b(?!['-]))+", re.IGNORECASE)


def detokenise_texts(texts: Sequence[str]) -> list[str]:
    """Reattach apostrophes, clitics and punctuation to their words."""
    texts = [
        _DETACHED_APOSTROPHE_PATTERN.sub("'", text.replace("’", "'"))
        for text in map(normalise_text, texts)
    ]
    vocabulary = {token for text in texts for token in tokenise_text(text)}
    # "n't" counts as a clitic because it also occurs attached. French "n'y" never does.
    clitics = {
        suffix
        for text in texts
        for word, suffix in _DETACHED_CLITIC_PATTERN.findall(text)
        if suffix[0] == "'" or (word + suffix).lower() in vocabulary
    }

    def attach_clitic(match: re.Match[str]) -> str:
        return match[1] + match[2] if match[2] in clitics and match[0].count("'") == 1 else match[0]

    texts = [_DETACHED_CLITIC_PATTERN.sub(attach_clitic, text) for text in texts]
    return [_PUNCTUATION_ARTEFACT_PATTERN.sub("", text) for text in texts]


def clean_transcripts(texts: Sequence[str], written_vocabulary: Collection[str]) -> list[str]:
    """Detokenise `texts`, and remove annotations, fillers and repeated words.

    No token in `written_vocabulary` is treated as a filler.
    """
    texts = detokenise_texts([_ANNOTATION_PATTERN.sub(" ", text) for text in texts])
    if fillers := find_fillers(list(map(tokenise_text, texts)), written_vocabulary):
        pattern = re.compile(rf"\b(?:{'|'.join(fillers)})\b(?!['-]),?", re.IGNORECASE)
        texts = [_copy_initial_case(text, pattern.sub(" ", text).strip()) for text in texts]
    texts = [_REPEATED_WORD_PATTERN.sub(r"\1", " ".join(text.split())) for text in texts]
    return [_PUNCTUATION_ARTEFACT_PATTERN.sub("", text) for text in texts]


def _copy_initial_case(original: str, text: str) -> str:
    return text[:1].upper() + text[1:] if original[:1].isupper() else text


def find_fillers(sentences: Sequence[list[str]], written_vocabulary: Collection[str]) -> list[str]:
    """Return the fillers: words outside `written_vocabulary` that match HESITATION_PATTERN, or that
    are frequent and whose two neighbours often occur as a bigram elsewhere."""
    counts = Counter(token for sentence in sentences for token in sentence)
    min_count = max(5, MIN_FILLER_FREQUENCY * counts.total())
    unwritten = {token for token in counts if token not in written_vocabulary}
    candidates = {token for token in unwritten if counts[token] >= min_count and token.isalpha()}
    bigrams = Counter(bigram for sentence in sentences for bigram in pairwise(["", *sentence, ""]))
    repeat_rate = sum(count for count in bigrams.values() if count > 1) / max(1, bigrams.total())
    removable_counts: Counter[str] = Counter()
    for sentence in sentences:
        for left, token, right in zip(["", *sentence], sentence, [*sentence[1:], ""], strict=False):
            removable_counts[token] += token in candidates and (left, right) in bigrams
    fillers = {
        token
        for token in candidates
        if removable_counts[token] >= MIN_FILLER_BIGRAM_RATIO * repeat_rate * counts[token]
    }
    return sorted(fillers.union(filter(HESITATION_PATTERN.fullmatch, unwritten)))

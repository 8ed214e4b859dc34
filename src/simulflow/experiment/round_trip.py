"""Creates (translation, interpretation) pairs from transcripts alone, after Zhao et al. (2021).

A transcript that is translated to the source language and back takes on the style of a translation.
"""

from collections.abc import Sequence
from itertools import compress, filterfalse
from pathlib import Path

from simulflow.base.progress import track_progress
from simulflow.experiment.distil import build_offline_translator
from simulflow.models.model import Model
from simulflow.models.vocabulary import WORD_START_MARKER
from simulflow.runtimes.factory import create_network_backend
from simulflow.style.transcripts import HESITATION_PATTERN, clean_transcripts

_BEAM_SIZE = 4


def translate_round_trip(
    transcripts: Sequence[Sequence[str]],
    outward_directory: Path,
    back_directory: Path,
    threads: int,
) -> list[list[str]]:
    """Convert (interpretation, speech id) rows to (translation, interpretation, speech id) rows."""
    models = Model.load(outward_directory), Model.load(back_directory)
    vocabulary, texts = models[0].vocabulary, [row[0] for row in transcripts]
    # A word that is as frequent in writing as a filler is in speech is a single token.
    word_tokens = compress(vocabulary.tokens, vocabulary.starts_word)
    written_words = {token.removeprefix(WORD_START_MARKER).strip().lower() for token in word_tokens}
    interpretations = clean_transcripts(texts, written_words)
    # The vocabulary covers both languages, so "um" may be a word or a filler. It is removed before
    # the round trip, and later counts as a word only if the round trip generates it.
    texts = clean_transcripts(texts, set(filterfalse(HESITATION_PATTERN.fullmatch, written_words)))
    for model in models:
        backend = create_network_backend(model, "fast", threads)
        translations = build_offline_translator(backend, _BEAM_SIZE).translate_lines(texts)
        texts = list(track_progress(translations, "round trip", len(interpretations)))
    return [[*pair, row[1]] for *pair, row in zip(texts, interpretations, transcripts, strict=True)]

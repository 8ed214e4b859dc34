"""This project's reconstruction of the three n-best re-scorers of Huang et al. (2016)."""

from collections.abc import Sequence

import numpy as np

from simulflow.base.ragged import Array
from simulflow.models.lexicon import hash_token_pairs
from simulflow.models.settings import EOS, RESCORERS_FILENAME
from simulflow.runtimes.backend import Backend
from simulflow.text.ngrams import SENTENCE_BOUNDARY, TrigramModel
from simulflow.text.words import join_words, tokenise_text


class Rescorers:
    def __init__(self, backend: Backend) -> None:
        self.tokeniser, self.arrays = backend.tokeniser, backend.extras[RESCORERS_FILENAME]

    def score_hypotheses(self, source: Sequence[int], hypotheses: Sequence[Sequence[int]]) -> Array:
        """Return the scores [hypothesis, re-scorer], in the order of `RESCORERS`."""
        rows = [[token_id for token_id in row if token_id != EOS] for row in (source, *hypotheses)]
        source_words, *texts = (
            tokenise_text(join_words(self.tokeniser.decode(row))) for row in rows
        )
        columns = (
            self._score_language_model(texts),
            self._score_autoencoder(rows[0], rows[1:]),
            self._score_dictionary(source_words, texts),
        )
        return np.stack(columns, 1)

    def _score_language_model(self, texts: list[list[str]]) -> Array:
        """Return each text's mean log-probability per token."""
        log_probs = TrigramModel(self.arrays["ngrams"]).score_continuations(
            [[SENTENCE_BOUNDARY, *text, SENTENCE_BOUNDARY] for text in texts]
        )
        return np.divide(log_probs, [len(text) + 1 for text in texts])

    def _score_autoencoder(self, source: list[int], hypotheses: list[list[int]]) -> Array:
        """Return the cosine similarity of the bilingual autoencoder's source and target codes."""
        source_embeddings, target_embeddings = self.arrays["encoders"]
        codes = np.stack(
            [
                source_embeddings[source].sum(0),
                *(target_embeddings[row].sum(0) for row in hypotheses),
            ]
        )
        codes /= np.linalg.norm(codes, axis=1, keepdims=True).clip(1e-9)
        return np.asarray(codes[1:] @ codes[0])

    def _score_dictionary(self, source_words: list[str], texts: list[list[str]]) -> Array:
        """Return the fraction of `source_words` that have a translation in each text."""
        dictionary_keys, coverages = self.arrays["dictionary"], []
        for text in texts:
            keys = hash_token_pairs(source_words, text)
            is_translation = (
                dictionary_keys[
                    np.searchsorted(dictionary_keys, keys).clip(0, len(dictionary_keys) - 1)
                ]
                == keys
            )
            coverages.append(is_translation.any(1).sum() / max(1, len(source_words)))
        return np.array(coverages)

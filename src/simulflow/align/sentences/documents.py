"""One language's side of a batch of documents, as the arrays that sentence alignment scores."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.align.aligner import stem_tokens
from simulflow.align.bitext import encode_tokens, tokenise_lines
from simulflow.align.settings import Alignment
from simulflow.base.ragged import Array, Ragged, compute_offsets
from simulflow.base.tables import build_list_array

# The classes of a sentence's last mark. Any other ending has the class 0.
_FINAL_MARK_CLASSES = (".。।", "?？؟", "!！", ":：", ";；")
_STRONG_CLASS_COUNT = 3


class Sentences(NamedTuple):
    """The arrays that kernels read, with an entry for each sentence of all documents."""

    stem_ids: Ragged
    character_offsets: Array  # Cumulative lengths, starting at 0.
    document_ids: Array
    mark_classes: Array
    is_continued: Array  # It lacks a strong final mark, or the next one starts in lower case.

    def merge_sentences(self, starts: Array) -> "Sentences":
        """Return one sentence for each run from `starts[k]` up to `starts[k + 1]`."""
        last_indices = starts[1:] - 1
        return Sentences(
            Ragged(self.stem_ids.values, self.stem_ids.starts[starts]),
            self.character_offsets[starts],
            self.document_ids[last_indices],
            self.mark_classes[last_indices],
            self.is_continued[last_indices],
        )


class Documents(NamedTuple):
    texts: pa.Array  # Of all sentences.
    tokens: pa.Array  # A list of strings per sentence.
    stems: pa.Array  # The vocabulary of `sentences.stem_ids`.
    sentences: Sentences

    @staticmethod
    def from_sentences(documents: Sequence[Sequence[str]]) -> "Documents":
        """Each document is a list of normalised, non-empty sentences."""
        texts = pa.array(list(chain.from_iterable(documents)), pa.string())
        tokens = tokenise_lines(texts)
        token_ids, spellings = encode_tokens(tokens)
        stems = stem_tokens(spellings, Alignment()).dictionary_encode()
        stem_ids = Ragged(stems.indices.to_numpy()[token_ids.values], token_ids.starts)
        mark_classes = np.zeros(len(texts), np.int64)
        for index, marks in enumerate(_FINAL_MARK_CLASSES, 1):
            mark_classes[_match_texts(texts, rf"[{marks}][\s\p{{Pe}}\p{{Pi}}\p{{Pf}}\"']*$")] = (
                index
            )
        is_continued = (mark_classes == 0) | (mark_classes > _STRONG_CLASS_COUNT)
        is_continued[:-1] |= _match_texts(texts, r"^\PL*\p{Ll}")[1:]
        lengths = pc.utf8_length(pc.replace_substring(texts, " ", "")).to_numpy()
        document_ids = np.repeat(np.arange(len(documents)), list(map(len, documents)))
        sentences = Sentences(
            stem_ids, compute_offsets(lengths), document_ids, mark_classes, is_continued
        )
        return Documents(texts, tokens, stems.dictionary, sentences)

    def join_tokens(self, starts: Array) -> pa.Array:
        """Return the tokens of each run of sentences from `starts[k]` up to `starts[k + 1]`."""
        return build_list_array(self.tokens.values, self.tokens.offsets.to_numpy()[starts])


def _match_texts(texts: pa.Array, pattern: str) -> Array:
    matches: Array = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return matches

"""Training pairs as token ids, with the source prefix that each target token depends on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from simulflow.base.files import write_atomically
from simulflow.base.ragged import Array, Ragged
from simulflow.models.vocabulary import Vocabulary
from simulflow.text.words import map_tokens_to_words

AlignmentLinks = Iterable[Sequence[int]]  # Pairs of indices into the aligner's tokens.
COMMON_TOKEN_COUNT = 8
# The tensor names of a stored file, in the order of the fields.
_FIELDS_BY_KEY = {
    "source": "source",
    "target": "target",
    "needs": "required_source_lengths",
    "images": "images",
}


@dataclass(frozen=True)
class Examples:
    """Each field has one row per sentence pair."""

    source: Ragged
    target: Ragged
    # Per target token, how many source tokens must be read before it. It never decreases in a row.
    required_source_lengths: Ragged
    images: Ragged  # One value per row: the pair's index into the image features, or 0.

    @staticmethod
    def from_pairs(
        pairs: Iterable[tuple[str, str, AlignmentLinks]],
        vocabulary: Vocabulary,
        images: Array | None = None,
    ) -> "Examples":
        """Encode (source, target, links) triples. `images` has each pair's feature index."""
        sources, targets, required_lengths = [], [], []
        starts_word = vocabulary.starts_word
        for source_text, target_text, links in pairs:
            source_words, target_words = map(vocabulary.split_words, (source_text, target_text))
            source, target = vocabulary.encode(source_words), vocabulary.encode_target(target_words)
            # Entry n is the number of tokens in the first n source words.
            offsets = [index for index, token_id in enumerate(source) if starts_word[token_id]]
            offsets.append(len(source))
            word_counts = iter(count_required_source_words(source_words, target_words, links))
            length = 0
            lengths = [
                length := offsets[next(word_counts)] if starts_word[token_id] else length
                for token_id in target
            ]
            sources.append(source)
            targets.append(target)
            required_lengths.append(lengths)
        image_indices = np.zeros(len(sources)) if images is None else images
        return Examples(
            Ragged.from_rows(sources),
            Ragged.from_rows(targets),
            Ragged.from_rows(required_lengths),
            Ragged(image_indices.astype(np.int32), np.arange(len(image_indices) + 1)),
        )

    @staticmethod
    def concatenate(parts: Sequence["Examples"]) -> "Examples":
        columns = ([getattr(part, name) for part in parts] for name in _FIELDS_BY_KEY.values())
        return Examples(*map(Ragged.concatenate, columns))

    def find_common_token_ids(self, vocabulary: Vocabulary) -> list[int]:
        """Return the most frequent source tokens that are alphabetic and start a word."""
        counts = np.bincount(self.source.values, minlength=vocabulary.size)
        is_alphabetic = np.array([token[1:].isalpha() for token in vocabulary.tokens])
        order = np.argsort(-counts * (is_alphabetic & vocabulary.starts_word), kind="stable")
        return [int(token_id) for token_id in order[:COMMON_TOKEN_COUNT]]

    def save(self, path: Path) -> None:
        arrays: dict[str, Array] = {}
        for key, name in _FIELDS_BY_KEY.items():
            arrays[key], arrays[f"{key}_starts"] = getattr(self, name)
        with write_atomically(path) as temporary_path:
            save_file(arrays, temporary_path)

    @staticmethod
    def load(path: Path) -> "Examples":
        arrays = load_file(path)
        return Examples(*(Ragged(arrays[key], arrays[f"{key}_starts"]) for key in _FIELDS_BY_KEY))


def count_required_source_words(
    source: list[str], target: list[str], links: AlignmentLinks
) -> list[int]:
    """For each target word, return the length in words of the shortest source prefix that covers
    its links and those of the earlier target words.

    An unaligned word gets the count of the next aligned word, or the length of the source.
    """
    source_word_indices, target_word_indices = map(map_tokens_to_words, (source, target))
    counts = [0] * len(target)
    for source_index, target_index in links:
        index = target_word_indices[target_index]
        counts[index] = max(counts[index], source_word_indices[source_index] + 1)
    next_count = len(source)
    for index in reversed(range(len(target))):
        next_count = counts[index] = counts[index] or next_count
    return list(accumulate(counts, max))

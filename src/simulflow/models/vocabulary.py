"""A SentencePiece vocabulary that the source and target languages share."""

import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import sentencepiece

from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError
from simulflow.models.settings import BOS, EOS, PAD, SENTENCEPIECE_FILENAME, UNKNOWN
from simulflow.text.normalise import ZERO_WIDTH_SPACE
from simulflow.text.words import (
    WORD_SEPARATORS,
    has_unspaced_script,
    split_legacy_words,
    split_words,
)

WORD_START_MARKER = "▁"
# Encodes a real space before a word in an unspaced script. Normalised text has no no-break spaces.
LEADING_SPACE_MARKER = "\xa0"
_SPACE_TOKEN = WORD_START_MARKER + LEADING_SPACE_MARKER


class Vocabulary:
    """Converts between words and token ids.

    No token spans two words, so the encoding of a prefix of words is a prefix of the token ids.

    Attributes:
        size: The number of token ids.
        tokens: The text of each token id.
        starts_word: For each token id, whether it begins a word.
        space_id: The id of the token that is only a word boundary.
        preserves_spaces: Whether it encodes the spaces in scripts such as Chinese and Thai.
            Vocabularies of releases up to 0.2.0 have no token for them.
    """

    preserves_spaces = True

    def __init__(self, sentencepiece_bytes: bytes) -> None:
        self.sentencepiece_bytes = sentencepiece_bytes
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_bytes)
        self.size: int = self.processor.get_piece_size()
        self.tokens: list[str] = self.processor.id_to_piece(list(range(self.size)))
        self.starts_word = [token.startswith(WORD_START_MARKER) for token in self.tokens]
        self.space_id: int = self.processor.piece_to_id(WORD_START_MARKER)
        self.preserves_spaces = _SPACE_TOKEN in self.tokens or not has_unspaced_script(
            "".join(self.tokens)
        )

    @staticmethod
    def train(lines: Iterable[str], size: int) -> "Vocabulary":
        """Learn byte-pair encoding with byte fallback. A small corpus gives under `size` tokens."""
        buffer, texts = io.BytesIO(), [_format_words(split_words(line)) for line in lines]
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts),
                user_defined_symbols=[_SPACE_TOKEN] if any(map(has_unspaced_script, texts)) else [],
                model_writer=buffer,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                normalization_rule_name="identity",
                byte_fallback=True,
                character_coverage=0.9999,
                pad_id=PAD,
                unk_id=UNKNOWN,
                bos_id=BOS,
                eos_id=EOS,
                num_threads=1,
                minloglevel=2,
            )
        except RuntimeError as error:
            if match := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
                raise SimulflowError(
                    f"vocabulary.size is {size}, but the characters of this corpus and the 256 "
                    f"byte tokens need at least {match[1]}"
                ) from None
            raise
        return Vocabulary(buffer.getvalue())

    @property
    def files(self) -> dict[str, bytes]:
        """The content of its files in a model directory, by filename."""
        return {SENTENCEPIECE_FILENAME: self.sentencepiece_bytes}

    @property
    def digest(self) -> str:
        """The SHA-256 of `files`."""
        return hashlib.sha256(b"".join(self.files.values())).hexdigest()

    @cached_property
    def forbidden_ids(self) -> Array:
        """The ids that decoding never outputs: special tokens but EOS, and ASCII control bytes."""
        tokens = [f"<0x{byte:02X}>" for byte in [*range(33), 127]]
        return np.array([PAD, UNKNOWN, BOS, *map(self.processor.piece_to_id, tokens)])

    def split_words(self, text: str, preceding_text: str = "") -> list[str]:
        """Split `text`, which continues `preceding_text`, into the words that `encode` expects."""
        if self.preserves_spaces:
            return split_words(text, preceding_text)
        return split_legacy_words(text, preceding_text)

    def encode(self, words: Iterable[str]) -> list[int]:
        """Return the token ids of source words, with no BOS or EOS."""
        if not self.preserves_spaces:
            words = (word.lstrip(WORD_SEPARATORS) for word in words)
        token_ids: list[int] = self.processor.encode(_format_words(words))
        return token_ids

    def encode_target(self, words: Iterable[str]) -> list[int]:
        """Return the token ids of target words. A subclass may encode the two sides differently."""
        return self.encode(words)

    def is_in_vocabulary(self, character: str) -> bool:
        """Whether `character` has a token in either case, and needs no byte fallback."""
        return character in self._characters

    @cached_property
    def _characters(self) -> frozenset[str]:
        characters = "".join(token for token in self.tokens if len(token) == 1)
        return frozenset(characters + characters.upper() + characters.lower())

    def decode(self, token_ids: Sequence[int]) -> list[str]:
        """Return the target words that `token_ids` encode."""
        return self.split_decoded_text(self.processor.decode(token_ids))

    def split_decoded_text(self, text: str) -> list[str]:
        """Split SentencePiece's output, in which a space precedes every word of any script."""
        if not has_unspaced_script(text):
            return text.split()
        if not self.preserves_spaces:
            return split_legacy_words(text)
        return [word.replace(LEADING_SPACE_MARKER, " ") for word in text.split(" ") if word.strip()]


def _format_words(words: Iterable[str]) -> str:
    """Return the input of SentencePiece, with a space between all words."""
    text = " ".join(word.replace(" ", LEADING_SPACE_MARKER) for word in words)
    # Corpora use zero-width spaces too inconsistently for a model to learn them. SentencePiece
    # would read a literal WORD_START_MARKER as a space, and split the word there.
    return text.replace(ZERO_WIDTH_SPACE, "").replace(WORD_START_MARKER, "_")

"""The vocabulary of a fairseq model: its two dictionaries, and the preprocessing of its text."""

import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from simulflow.base.ragged import Array
from simulflow.errors import require, require_extra
from simulflow.models.settings import PAD, SENTENCEPIECE_FILENAME, UNKNOWN
from simulflow.models.vocabulary import WORD_START_MARKER, Vocabulary
from simulflow.text.normalise import normalise_text
from simulflow.text.words import split_legacy_words

DICTIONARIES_FILENAME = "dictionaries.json"
SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>")  # By simulflow's ids, which are not fairseq's.
BPE_JOINER = "@@"


def normalise_bpe_codes(lines: Sequence[str], source_name: str) -> str:
    """Return byte-pair encoding (BPE) merges in subword-nmt's format.

    fastBPE writes a count after each merge, and marks word ends as subword-nmt's version 0.2 does.
    `source_name` identifies the input in error messages.
    """
    header, merges = [], []
    for line_number, line in enumerate(lines, 1):
        fields = line.strip(" ").split(" ")
        if line_number == 1 and re.fullmatch(r"#version: 0\.[12] *", line):
            header = [line]
        elif line.strip(" "):
            has_count = len(fields) == 3 and fields[2].isdecimal()
            require(
                len(fields) == 2 or has_count,
                f"{source_name}, line {line_number}: expected two symbols and an optional count",
            )
            merges.append(" ".join(fields[:2]))
            if has_count and not header:
                header = ["#version: 0.2"]
    require(merges, f"{source_name} has no merges")
    return "\n".join([*header, *merges])


class FairseqVocabulary(Vocabulary):
    """`encode` returns ids of the source dictionary. All other ids are the target dictionary's.

    Args:
        content: JSON with the `source` and `target` symbols, the BPE `codes` or null, and the two
            languages of the `moses` tokeniser or null.
        sentencepiece_bytes: A SentencePiece model. Without it and `codes`, tokens are words.
    """

    def __init__(self, content: bytes, sentencepiece_bytes: bytes = b"") -> None:
        self.content, self.sentencepiece_bytes = content, sentencepiece_bytes
        self.settings = json.loads(content)
        self.subword_vocabulary = Vocabulary(sentencepiece_bytes) if sentencepiece_bytes else None
        self.source_token_ids = {
            token: token_id
            for token_id, token in enumerate(self.settings["source"], len(SPECIAL_TOKENS))
        }
        self.tokens = [*SPECIAL_TOKENS, *self.settings["target"]]
        self.size, self.space_id = len(self.tokens), UNKNOWN
        # BPE_JOINER marks the preceding token, so without SentencePiece each token starts a word.
        self.starts_word = [
            not sentencepiece_bytes or token.startswith(WORD_START_MARKER) for token in self.tokens
        ]

    @staticmethod
    def load(directory: Path) -> "FairseqVocabulary":
        path = directory / SENTENCEPIECE_FILENAME
        sentencepiece_bytes = path.read_bytes() if path.exists() else b""
        content = (directory / DICTIONARIES_FILENAME).read_bytes()
        return FairseqVocabulary(content, sentencepiece_bytes)

    @property
    def files(self) -> dict[str, bytes]:
        subword_files = self.subword_vocabulary.files if self.subword_vocabulary else {}
        return {DICTIONARIES_FILENAME: self.content} | subword_files

    @cached_property
    def forbidden_ids(self) -> Array:
        return np.array([PAD])

    def split_words(self, text: str, preceding_text: str = "") -> list[str]:
        if self.subword_vocabulary and not self.settings["moses"]:
            return self.subword_vocabulary.split_words(text, preceding_text)
        return split_legacy_words(text, preceding_text)

    def encode(self, words: Iterable[str]) -> list[int]:
        tokens, subwords = list(words), self.subword_vocabulary
        if self.settings["moses"] or not subwords:
            tokenise, _ = self._moses_functions
            tokens = tokenise(" ".join(tokens)).split()
        if subwords:
            tokens = subwords.processor.id_to_piece(subwords.encode(tokens))
        return [self.source_token_ids.get(token, UNKNOWN) for token in self._apply_bpe(tokens)]

    def decode(self, token_ids: Sequence[int]) -> list[str]:
        tokens = [
            self.tokens[token_id]
            for token_id in token_ids
            if token_id >= len(SPECIAL_TOKENS) or token_id == UNKNOWN
        ]
        if subwords := self.subword_vocabulary:
            tokens = [token.replace("<unk>", "⁇") for token in tokens]
            text = subwords.processor.decode_pieces(tokens)
            if not self.settings["moses"]:
                return subwords.split_decoded_text(text)
        else:
            text = " ".join([*tokens, ""]).replace(f"{BPE_JOINER} ", "")
        _, detokenise = self._moses_functions
        return split_legacy_words(detokenise(normalise_text(text)))

    @cached_property
    def _apply_bpe(self) -> Callable[[list[str]], list[str]]:
        if not self.settings["codes"]:
            return list
        with require_extra("fairseq"):
            from subword_nmt.apply_bpe import BPE

        codes = normalise_bpe_codes(self.settings["codes"].split("\n"), "the model's BPE codes")
        segment: Callable[[list[str]], list[str]] = BPE(io.StringIO(codes)).segment_tokens
        return segment

    @cached_property
    def _moses_functions(self) -> tuple[Callable[[str], str], Callable[[str], str]]:
        """The source's tokeniser and the target's detokeniser, or two identity functions."""
        languages = self.settings["moses"]
        if not languages:
            return str, str
        from sacremoses import MosesDetokenizer, MosesTokenizer

        tokeniser, detokeniser = MosesTokenizer(languages[0]), MosesDetokenizer(languages[1])
        return (
            lambda text: tokeniser.tokenize(text, aggressive_dash_splits=True, return_str=True),
            lambda text: detokeniser.detokenize(text.split()),
        )

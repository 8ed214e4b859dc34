"""A pretrained model's tokeniser behind the interface of `Vocabulary`.

A *native id* indexes the pretrained vocabulary. Our token ids list the four special tokens, then
the native tokens, and then the native tokens again with the opposite value of `starts_word`. So
the first token of a word is always recognisable, even where the model writes no space before it.
"""

import threading
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.models.pretrained.languages import resolve_languages
from simulflow.models.pretrained.preambles import is_preamble
from simulflow.models.pretrained.prompts import PromptTemplateBuilder
from simulflow.models.pretrained.reference import REFERENCE_FILENAME, PretrainedReference
from simulflow.models.settings import EOS
from simulflow.models.vocabulary import WORD_START_MARKER, Vocabulary
from simulflow.text.languages import get_scripts
from simulflow.text.normalise import normalise_text
from simulflow.text.words import WORD_SEPARATORS, has_unspaced_script, join_words, split_words

TOKEN_ID_OFFSET = EOS + 1
MAX_SOURCE_LENGTH = 200  # Tokens.
# Output tokens per source token. A byte-level tokeniser may spend three tokens on each character
# of the target's script, and one token on a whole word of the source's.
MAX_LENGTH_RATIO = 32
LENGTH_MARGIN = 20  # Tokens.
PREFIX_MARKER = " ..."  # A fine-tuned model reads this after an incomplete source.
_UNKNOWN_CHARACTER = "\U000f0000"  # For private use, and so in no vocabulary.
_HAN_BYTES = tuple("ãäåæçèé")  # How byte-level tokenisers spell the first byte of Han and kana.


class PretrainedVocabulary(Vocabulary):
    def __init__(self, reference: PretrainedReference) -> None:
        self.reference, self.config = reference, reference.load_component("AutoConfig")
        _check_architecture(reference.name, self.config)
        self.tokeniser = tokeniser = reference.load_component("AutoTokenizer")
        require(
            not getattr(tokeniser, "separate_vocabs", False),
            f"{reference.name} has a vocabulary for each language. Only a shared one is supported",
        )
        self.languages = resolve_languages(reference, tokeniser)
        builder = PromptTemplateBuilder(reference, self.languages, self.config, tokeniser)
        self.template = builder.build_template(self._load_generation_config())
        tokeniser.split_special_tokens = True  # So `</s>` in a source is ordinary text.
        decoder_config = self.config.get_text_config(decoder=True)
        self.native_size: int = decoder_config.vocab_size
        self.max_positions: int | None = getattr(decoder_config, "max_position_embeddings", None)
        native_tokens = tokeniser.convert_ids_to_tokens(
            range(min(self.native_size, len(tokeniser)))
        )
        self.native_texts = [
            _decode_token(token, tokeniser) if token else "" for token in native_tokens
        ]
        self.native_texts += [""] * (self.native_size - len(native_tokens))
        starts = [
            text[:1].isspace() or bool(has_unspaced_script(text[:1])) for text in self.native_texts
        ]
        if self.languages and get_scripts(self.languages[1])[:1] == ("Han",):
            for native_id, token in enumerate(native_tokens):
                is_partial_character = self.native_texts[native_id].startswith("\ufffd")
                if is_partial_character and token.startswith(_HAN_BYTES):
                    starts[native_id] = True
        self.starts_word = [False] * TOKEN_ID_OFFSET + starts + [not start for start in starts]
        self.tokens = [""] * TOKEN_ID_OFFSET + self.native_texts * 2
        require(
            " " in self.native_texts, f"the tokeniser of {reference.name} has no token for a space"
        )
        self.newline_ids = {i for i, text in enumerate(self.native_texts) if "\n" in text}
        self.size, self.space_id = len(self.tokens), TOKEN_ID_OFFSET + self.native_texts.index(" ")
        self._encode_word_cached = lru_cache(1 << 16)(self._encode_word)
        self._lock = threading.Lock()

    @property
    def files(self) -> dict[str, bytes]:
        return {REFERENCE_FILENAME: self.reference.serialized}

    @cached_property
    def max_source_length(self) -> int:
        """A decoder-only model has to fit in the prompt and a translation of twice the length."""
        if not self.max_positions:
            return MAX_SOURCE_LENGTH
        prompt_length = len(self.template.prefix_ids + self.template.suffix_ids)
        return min(MAX_SOURCE_LENGTH, (self.max_positions - prompt_length - LENGTH_MARGIN) // 3)

    def get_max_output_length(self, source_length: int) -> int:
        """The token limit for a source of `source_length` tokens, within the model's positions."""
        template, limit = self.template, MAX_LENGTH_RATIO * source_length + LENGTH_MARGIN
        if not self.max_positions:
            return limit
        prompt_length = (
            len(template.prefix_ids)
            + self.max_source_length
            + len(template.suffix_ids)
            + LENGTH_MARGIN
        )
        return min(limit, self.max_positions - (len(template.decoder_start_ids) or prompt_length))

    @cached_property
    def forbidden_ids(self) -> Array:
        """The native ids that are never generated: special tokens, and ids without a token."""
        added = self.tokeniser.added_tokens_decoder
        ids = {*self.tokeniser.all_special_ids, *(i for i in added if added[i].special)}
        ids.update(i for i, text in enumerate(self.native_texts) if not text)
        return np.array(sorted(i for i in ids - self.stop_ids if i < self.native_size), np.int64)

    @cached_property
    def stop_ids(self) -> set[int]:
        """The native ids that end a translation, which is one line."""
        line_ends = (i for i in self.newline_ids if self.native_texts[i].isspace())
        return {*self.template.stop_ids, *line_ends}

    def is_in_vocabulary(self, character: str) -> bool:
        return self.tokeniser.unk_token_id not in self._encode_word_cached(character, False)[1]

    def encode(self, words: Iterable[str]) -> list[int]:
        return [token_id for word in words for token_id in self._encode_word_cached(word, False)[0]]

    def encode_target(self, words: Iterable[str]) -> list[int]:
        return [token_id for word in words for token_id in self._encode_word_cached(word, True)[0]]

    def decode(self, token_ids: Sequence[int]) -> list[str]:
        """Return the words of the last line. Earlier lines can only be a chat model's preamble."""
        return split_words(normalise_text(self._detokenise(token_ids).strip().rpartition("\n")[2]))

    def convert_candidates(
        self, candidates: Sequence[Sequence[int]], output: list[int], source: list[int]
    ) -> list[list[int]]:
        """Convert native ids to token ids. A newline becomes `EOS`, except after a preamble.

        Args:
            candidates: A row of native ids for each of the last positions. The last row follows
                all of `output`.
            output: The native ids that were generated.
            source: The native ids of the source text.
        """
        rows = []
        for index, native_ids in enumerate(candidates, len(output) + 1 - len(candidates)):
            is_line_start = not index or output[index - 1] in self.newline_ids
            if index and is_line_start and not self._ends_in_preamble(output[:index], source):
                rows.append([EOS] * len(native_ids))  # The previous token had text and a newline.
                continue
            rows.append([])
            for native_id in native_ids:
                if native_id in self.template.stop_ids or (
                    native_id in self.stop_ids
                    and not self._ends_in_preamble([*output[:index], native_id], source)
                ):
                    rows[-1].append(EOS)
                elif is_line_start:
                    rows[-1].append(self._to_token_id(native_id, starts_word=True))
                else:
                    rows[-1].append(TOKEN_ID_OFFSET + native_id)
        return rows

    def to_native_id(self, token_id: int) -> int:
        if token_id == EOS:
            return self.template.stop_ids[0]
        return (token_id - TOKEN_ID_OFFSET) % self.native_size

    def to_native_source(self, token_ids: Sequence[int], marks_prefixes: bool) -> list[int]:
        """Tokenise the source again as one text, as in the model's training. With
        `marks_prefixes`, a source without `EOS` gets `PREFIX_MARKER`."""
        native_ids, unknown_id = self._to_native_ids(token_ids), self.tokeniser.unk_token_id
        if unknown_id in native_ids:  # `_detokenise` would drop it.
            text = "".join(
                _UNKNOWN_CHARACTER if i == unknown_id else self.native_texts[i] for i in native_ids
            )
        else:
            text = self._detokenise(token_ids)
        text = " " * self.template.has_leading_space + join_words(text.split())
        if marks_prefixes and token_ids[-1] != EOS:
            text += PREFIX_MARKER
        return self._tokenise(text, is_target=False)

    def to_native_target(self, token_ids: Sequence[int]) -> list[int]:
        continues_prompt = not (self.config.is_encoder_decoder or self.tokeniser.chat_template)
        text = join_words(self._detokenise(token_ids).split())
        return self._tokenise(" " * continues_prompt + text, is_target=True) if text else []

    def _ends_in_preamble(self, output: list[int], source: list[int]) -> bool:
        if not self.template.is_chat:
            return False
        line = self.tokeniser.decode(output).strip().rpartition("\n")[2]
        return is_preamble(line, self.tokeniser.decode(source))

    def _to_native_ids(self, token_ids: Sequence[int]) -> list[int]:
        return [self.to_native_id(i) for i in token_ids if i >= TOKEN_ID_OFFSET]

    def _detokenise(self, token_ids: Sequence[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.tokeniser.decode(self._to_native_ids(token_ids), **options))

    def _tokenise(self, text: str, is_target: bool) -> list[int]:
        side = "text_target" if is_target and self.config.model_type == "marian" else "text"
        with self._lock:  # Marian's tokeniser changes its state when it switches sides.
            return list(self.tokeniser(**{side: text}, add_special_tokens=False)["input_ids"])

    def _encode_word(self, word: str, is_target: bool) -> tuple[list[int], list[int]]:
        """Return the token ids and the native ids of `word`."""
        native_ids = self._tokenise(" " + word.lstrip(WORD_SEPARATORS), is_target)
        token_ids = [self._to_token_id(i, index == 0) for index, i in enumerate(native_ids)]
        return token_ids or [self.space_id], native_ids

    def _to_token_id(self, native_id: int, starts_word: bool) -> int:
        is_in_second_copy = self.starts_word[TOKEN_ID_OFFSET + native_id] != starts_word
        return TOKEN_ID_OFFSET + native_id + is_in_second_copy * self.native_size

    def _load_generation_config(self) -> Any:
        from transformers import GenerationConfig

        try:
            return GenerationConfig.from_pretrained(self.reference.directory)
        except OSError:
            return GenerationConfig.from_model_config(self.config)


def _check_architecture(name: str, config: Any) -> None:
    import transformers

    if config.is_encoder_decoder:
        generates_text = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    else:
        # An encoder such as BERT also has a class for causal decoding.
        generates_text = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and (
            type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
            or getattr(config, "is_decoder", False)
        )
    require(
        generates_text,
        f"cannot run {name}: its architecture, {config.model_type}, is no text-to-text model",
    )


def _decode_token(token: str, tokeniser: Any) -> str:
    if WORD_START_MARKER in token or (token.isascii() and token.isalnum()):
        return token.replace(WORD_START_MARKER, " ")
    return str(tokeniser.convert_tokens_to_string([token]))

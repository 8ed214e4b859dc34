"""Whisper's vocabulary: task prompts, suppressed tokens and word boundaries."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import regex
import torch
from torch import Tensor

from simulflow.errors import require
from simulflow.speech.recognisers.whisper.requests import TokenConstraint
from simulflow.text.languages import get_base_language, get_english_name, get_macrolanguage
from simulflow.text.words import has_unspaced_script

SUPPRESSED_LOGIT = -1e4
_PUNCTUATION = regex.compile(r"[\p{P}\s]*")
_LANGUAGE_TOKEN = regex.compile(r"<\|[a-z]{2,3}\|>")
_WHISPER_LANGUAGE_CODES = {"jv": "jw", "fil": "tl"}


class WhisperVocabulary:
    """A `SpeechVocabulary` with Whisper's special tokens. `name` is for error messages."""

    def __init__(
        self, name: str, tokeniser: Any, generation_config: Any, can_translate: bool
    ) -> None:
        self.name, self.tokeniser, self.generation_config = name, tokeniser, generation_config
        self.is_multilingual = getattr(generation_config, "is_multilingual", True)
        self.can_translate = can_translate
        self.backend = tokeniser.backend_tokenizer
        self.is_punctuation = cache(
            lambda token_id: bool(_PUNCTUATION.fullmatch(self.decode_tokens([token_id])))
        )
        self.eos_id = self._get_special_id("endoftext")
        self.context_start_id = self._get_special_id("startofprev")
        self.no_speech_id = self._get_special_id("notimestamps") - 1  # Its name varies by model.
        added_tokens = tokeniser.get_added_vocab().items() if self.is_multilingual else ()
        self.language_codes = {
            n: text[2:-2] for text, n in added_tokens if _LANGUAGE_TOKEN.fullmatch(text)
        }

    def build_task_prompt(self, language: str, is_translating: bool) -> list[int]:
        """Return the special tokens that select the language and the task."""
        start_id = self._get_special_id("startoftranscript")
        no_timestamps_id = self._get_special_id("notimestamps")
        base = get_base_language(language)
        if not self.is_multilingual:
            require(base == "en", f"{self.name} supports only English")
            return [start_id, no_timestamps_id]
        require(
            self.can_translate or not is_translating,
            f"{self.name} was trained only to transcribe. Translate its transcript with --model, "
            "or use a recogniser with a full decoder, such as openai/whisper-small",
        )
        special_ids = self.tokeniser.get_added_vocab()
        codes = _WHISPER_LANGUAGE_CODES.get(base, base), get_macrolanguage(language)
        language_ids = [
            special_ids[f"<|{code}|>"] for code in codes if f"<|{code}|>" in special_ids
        ]
        require(language_ids, f"{self.name} does not support {get_english_name(language)}")
        task_id = self._get_special_id("translate" if is_translating else "transcribe")
        return [start_id, language_ids[0], task_id, no_timestamps_id]

    def create_penalties(self, vocabulary_size: int) -> Tensor:
        """Return what is added to the logits under each `TokenConstraint`: [constraint, token]."""
        penalties = torch.zeros(len(TokenConstraint), vocabulary_size)
        # Suppress timestamps, and the brackets and musical notes that annotate non-speech.
        penalties[:, self.generation_config.suppress_tokens or []] = SUPPRESSED_LOGIT
        penalties[:, self.eos_id + 1 :] = SUPPRESSED_LOGIT
        texts = self.backend.decode_batch([[token_id] for token_id in range(self.eos_id)])
        suffix_ids = [
            n for n, text in enumerate(texts) if not _is_word_start(text) and text[0] != "�"
        ]
        penalties[TokenConstraint.WORD_START, suffix_ids] = SUPPRESSED_LOGIT
        penalties[TokenConstraint.LANGUAGE] = SUPPRESSED_LOGIT
        penalties[TokenConstraint.LANGUAGE, [*self.language_codes, self.no_speech_id]] = 0
        return penalties

    def decode_tokens(self, token_ids: Sequence[int]) -> str:
        return str(self.backend.decode(token_ids))

    def find_word_starts(self, token_ids: Sequence[int]) -> list[int]:
        """Return the indices at which words start: without spaces, at any whole character."""
        starts: list[int] = []
        for index in range(len(token_ids)):
            if starts and self.decode_tokens(token_ids[starts[-1] : index]).endswith("�"):
                continue
            if not starts or _is_word_start(self.decode_tokens(token_ids[index : index + 4])):
                starts.append(index)
        return starts

    def _get_special_id(self, name: str) -> int:
        return int(self.tokeniser.convert_tokens_to_ids(f"<|{name}|>"))


def _is_word_start(text: str) -> bool:
    return not text[:1].strip() or (text[0].isalpha() and bool(has_unspaced_script(text[0])))

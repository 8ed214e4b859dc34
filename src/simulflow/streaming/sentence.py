"""Translates one growing sentence through its text processors, a policy and a stabiliser."""

from collections.abc import Sequence

from simulflow.errors import SimulflowError
from simulflow.runtimes.requests import Task
from simulflow.streaming.policy import DecodingConfig
from simulflow.streaming.processors import TextProcessor
from simulflow.streaming.stabilisers import OutputStabiliser
from simulflow.streaming.state import StreamState
from simulflow.text.words import join_words

MAX_WORD_LENGTH = 200  # Characters. The model reads only this much of a word.
MAX_HIDDEN_WORDS = 200  # Per sentence, the source words that may yield no token, such as emoji.


class SentenceTranslator:
    """Holds all state that lasts for one sentence."""

    def __init__(
        self, state: StreamState, decoding: DecodingConfig, processors: Sequence[TextProcessor]
    ) -> None:
        self.state, self.decoding, self.processors = state, decoding, processors
        self.backend = state.backend
        self.stabiliser = OutputStabiliser(decoding.stabilisers, decoding.patience)
        self.words: list[str] = []  # The committed source words.
        self._token_cache: dict[str, list[int]] = {}
        self._encoded_words: list[str] = []  # The last input of `_encode_words`, and its result.
        self._encoded_ids: list[int] = []

    def try_add_word(self, word: str) -> bool:
        """Commit a source word, unless the sentence would get too long. Return whether it fits."""
        length = len(self._encode_words([*self.words, word]))
        if self.words and (
            length > self.backend.max_source_length or len(self.words) > length + MAX_HIDDEN_WORDS
        ):
            return False
        self.words.append(word)
        return True

    def translate_source(
        self, tentative_words: Sequence[str] = (), complete: bool = False
    ) -> Task[str]:
        """Return the text to display. The policy runs only if the model's input has changed.

        Args:
            tentative_words: Words after the committed ones, which a later call may replace.
            complete: Whether the source sentence has ended.
        """
        state, backend, words = self.state, self.backend, [*self.words, *tentative_words]
        source = self._encode_words(words, complete)[: backend.max_source_length]
        if source and complete:
            source.append(backend.eos)
        if source != state.source:
            state.source = source
            yield from self._update_output()
        if not words:
            return ""
        text = join_words(backend.tokeniser.decode(state.screen))
        for processor in reversed(self.processors):
            text = processor.postprocess(text, complete)
        return text

    def _encode_words(self, words: list[str], complete: bool = False) -> list[int]:
        """Preprocess `words`, and return their token ids without `eos`."""
        if complete or words != self._encoded_words:
            self._encoded_words, self._encoded_ids = words, []
            for processor in self.processors:
                words = processor.preprocess(words, complete)
            for word in words:
                if word not in self._token_cache:
                    token_ids = self.backend.tokeniser.encode([word[:MAX_WORD_LENGTH]])
                    self._token_cache[word] = token_ids
                self._encoded_ids += self._token_cache[word]
        return self._encoded_ids

    def _update_output(self) -> Task[None]:
        state = self.state
        if self.decoding.append_only:
            state.locked = len(state.screen)
        if not state.source:  # The processors have hidden every word from the model.
            state.screen = state.screen[: state.locked]
            return
        token_ids = yield from self.stabiliser.stabilise_translation(self._run_policy, state)
        state.waited = state.waited + 1 if token_ids == state.screen else 0
        state.screen = token_ids

    def _run_policy(self, state: StreamState) -> Task[list[int]]:
        policy, displayed = self.decoding.policy, state.screen
        state.screen = list(displayed)  # A policy may modify `state.screen` in place.
        token_ids = yield from policy.function(state, self.decoding.settings)
        state.screen, committed = displayed, displayed[: state.locked]
        if not isinstance(token_ids, list) or token_ids[: state.locked] != committed:
            raise SimulflowError(
                f"policy {policy.name} must return a list of token ids that begins with the first "
                "`state.locked` ids of `state.screen`"
            )
        return token_ids

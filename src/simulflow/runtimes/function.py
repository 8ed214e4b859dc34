"""The backend of a function that translates source prefixes. Its tokens are whole words."""

import inspect
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from simulflow.errors import require
from simulflow.runtimes.backend import Backend
from simulflow.runtimes.batching import run_in_batches
from simulflow.runtimes.requests import Task, Translate
from simulflow.text.normalise import normalise_text
from simulflow.text.words import join_words, split_words

MAX_SOURCE_WORDS = 200
_EOS = 0


class _WordTokeniser:
    """Assigns each word an id when it first occurs."""

    space_id, split_words = _EOS, staticmethod(split_words)

    def __init__(self) -> None:
        self.words, self.starts_word = [""], [False]
        self.word_ids, self.lock = dict[str, int](), threading.Lock()

    def encode(self, words: Iterable[str]) -> list[int]:
        with self.lock:
            return list(map(self._get_word_id, words))

    def decode(self, token_ids: Sequence[int]) -> list[str]:
        return [self.words[token_id] for token_id in token_ids if token_id != _EOS]

    def _get_word_id(self, word: str) -> int:
        if word not in self.word_ids:
            self.word_ids[word] = len(self.words)
            self.words.append(word)
            self.starts_word.append(True)
        return self.word_ids[word]


class _FunctionRuntime:
    clock = staticmethod(time.perf_counter)

    def __init__(self, translate: Callable[..., str]) -> None:
        self.translate, self.tokeniser = translate, _WordTokeniser()
        self.keywords = _get_keywords(translate) & {"committed", "last"}

    def run_tasks[T](self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        return run_in_batches(tasks, 1, type, lambda requests: map(self._answer_request, requests))

    def _answer_request(self, request: Translate) -> list[int]:
        source, committed = (join_words(self.tokeniser.decode(token_ids)) for token_ids in request)
        arguments = {"committed": committed, "last": request.source[-1] == _EOS}
        text = self.translate(source, **{name: arguments[name] for name in self.keywords})
        require(isinstance(text, str), f"the system returned {text!r:.60}, and not a string")
        return self.tokeniser.encode(split_words(normalise_text(text)))


def _get_keywords(function: Callable[..., str]) -> set[str]:
    """Return the names of the parameters of `function` after the first."""
    try:
        return set(list(inspect.signature(function).parameters)[1:])
    except ValueError:  # Some built-in functions have no signature.
        return set()


def create_function_backend(translate: Callable[..., str]) -> Backend:
    """Return a backend that passes whole lines to `translate`, with no handling of literals."""
    runtime = _FunctionRuntime(translate)
    # Dynamic masking guesses punctuation as the next word, which suits any language.
    common_word_ids = runtime.tokeniser.encode([",", ".", "?", "-"])
    return Backend(
        "function",
        runtime.tokeniser,
        runtime,
        _EOS,
        _EOS,
        MAX_SOURCE_WORDS,
        common_word_ids,
        is_sentence_level=False,
    )

"""The interface between a stream and any kind of translation system."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, runtime_checkable

from simulflow.base.ragged import Array
from simulflow.runtimes.requests import Task


class Tokeniser(Protocol):
    """Converts between words and token ids. No token spans two words, so the tokens of a prefix
    are a prefix of the sentence's tokens."""

    @property
    def starts_word(self) -> Sequence[bool]:
        """For each token id, whether it starts a word."""

    @property
    def space_id(self) -> int:
        """The id of a token that starts a word and has no text."""

    def split_words(self, text: str, previous_word: str = "", /) -> list[str]:
        """Split text into the words that the model reads.

        Args:
            text: Normalised text.
            previous_word: The word before `text`, if it continues a line.

        Returns:
            The words, as `simulflow.text.words` defines them.
        """

    def encode(self, words: Iterable[str], /) -> list[int]:
        """Return the token ids of the source `words`, without `eos`."""

    def decode(self, token_ids: Sequence[int], /) -> list[str]:
        """Return the words that `token_ids` spell."""


@runtime_checkable
class OutputLengthModel(Protocol):
    """A tokeniser that may need many more tokens for a translation than for its source."""

    def get_max_output_length(self, source_length: int) -> int:
        """Return the maximum number of tokens in the translation of `source_length` tokens."""


class Runtime(Protocol):
    """Computes the responses to the requests of policies."""

    @property
    def clock(self) -> Callable[[], float] | None:
        """A clock in seconds that times a single task, or None if tasks are batched."""

    def run_tasks[T](self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        """Run tasks to completion, perhaps concurrently.

        Args:
            tasks: Generators of requests. They are started lazily.

        Returns:
            Their return values, in the order of `tasks`.
        """


@dataclass(frozen=True)
class Backend:
    """A translation system, with the properties that decoding depends on.

    Attributes:
        network_kind: A key of `models.kinds.KINDS`, or "function". It determines the policies.
        tokeniser: The system's tokeniser.
        runtime: The runtime that answers its requests.
        bos: The id of the start token.
        eos: The id of the end token.
        max_source_length: In tokens. A stream splits a longer sentence.
        common_word_ids: Source tokens that dynamic masking tries as the next word.
        plain_search_limit: If set, a complete sentence is decoded as the system's own toolkit
            would decode it: up to this many tokens, and with no check for repetition.
        is_sentence_level: Whether lines must be split into sentences.
        is_in_vocabulary: Tests a character. If None, streams do not process literals.
        source_language: A language code, if known.
        target_language: A language code, if known.
        image_size: The number of image features, or 0 if the system reads no images.
        extras: The model directory's further arrays, by file name.
        is_compiled: Whether it runs Numba kernels, which need a warm-up and survive a fork.
        copies_rare_words: Whether it can copy a source word that it was not trained on.
    """

    network_kind: str
    tokeniser: Tokeniser
    runtime: Runtime
    bos: int
    eos: int
    max_source_length: int
    common_word_ids: Sequence[int]
    plain_search_limit: int | None = None
    is_sentence_level: bool = True
    is_in_vocabulary: Callable[[str], bool] | None = None
    source_language: str | None = None
    target_language: str | None = None
    image_size: int = 0
    extras: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    is_compiled: bool = False
    copies_rare_words: bool = False

    @cached_property
    def length_model(self) -> OutputLengthModel | None:
        return self.tokeniser if isinstance(self.tokeniser, OutputLengthModel) else None

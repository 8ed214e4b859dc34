"""The interface of the text processors that a stream holds around its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from simulflow.base.settings import Settings
from simulflow.errors import require

MIN_BREVITY = 0.7


@dataclass(frozen=True)
class ProcessorSettings(Settings):
    literals: bool = True  # False disables placeholders, truecasing and number repair.


@dataclass(frozen=True)
class StyleSettings(Settings):
    """The settings of the processor that applies a style model to the output."""

    rewrite: bool = False  # Whether to apply the style model's rewriting rules.
    brevity: float = 1.0  # The fraction of the words to keep.

    def __post_init__(self) -> None:
        require(MIN_BREVITY <= self.brevity <= 1, f"brevity must be from {MIN_BREVITY} to 1")

    @property
    def needs_model(self) -> bool:
        return self.rewrite or self.brevity < 1


class TextProcessor(Protocol):
    """Processes one sentence. A stream preprocesses in list order, and postprocesses in reverse."""

    def preprocess(self, words: list[str], complete: bool) -> list[str]:
        """Return the words that the model reads.

        Args:
            words: All source words so far. Tentative words may differ from the previous call's.
            complete: Whether the source sentence has ended.
        """

    def postprocess(self, text: str, complete: bool) -> str:
        """Return the text to display.

        Args:
            text: The whole translation of the most recently preprocessed words.
            complete: Whether the source sentence has ended.
        """


@dataclass(frozen=True)
class OutputProcessor:
    """Adapts a `postprocess` function to `TextProcessor`."""

    postprocess: Callable[[str, bool], str]

    def preprocess(self, words: list[str], complete: bool) -> list[str]:
        return words


class IncrementalProcessor(ABC):
    """Base class of processors that never change displayed text if `append_only` is set."""

    def __init__(self, append_only: bool) -> None:
        self.append_only = append_only
        self._previous_input = self._previous_output = ""

    def postprocess(self, text: str, complete: bool) -> str:
        if not (self.append_only and text.startswith(self._previous_input)):
            self._previous_input = self._previous_output = ""
        self._previous_output += self.process_suffix(text, len(self._previous_input), complete)
        self._previous_input = text
        return self._previous_output.strip()

    @abstractmethod
    def process_suffix(self, text: str, offset: int, complete: bool) -> str:
        """Return the processed form of `text[offset:]`. The text before `offset` is committed."""

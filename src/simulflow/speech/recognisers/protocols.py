"""The interfaces through which listeners, the server and experiments use any recogniser."""

from typing import Protocol

import torch

from simulflow.base.ragged import Array
from simulflow.speech.runtime import SpeechRuntime, SpeechTask
from simulflow.speech.settings import ListenerSettings
from simulflow.traces.updates import Update


class Transcriber(Protocol):
    """The state of one talk. It uses the network only by yielding requests to a `SpeechRuntime`."""

    def process_audio(self, samples: Array, last: bool = False) -> SpeechTask[Update]:
        """Append audio to the talk. The previous task must have finished.

        Args:
            samples: Mono float32 samples at SAMPLE_RATE.
            last: Whether the talk ends here, which commits all text and releases the caches.

        Returns:
            A task whose result has the newly committed words and the tentative text.
        """

    def release_caches(self) -> SpeechTask[None]:
        """Return a task that frees the talk's memory in the runtime. No audio may follow."""


class Recogniser(Protocol):
    """A loaded model. It holds no talk's state, so threads may share it."""

    device: torch.device

    @property
    def talk_cache_bytes(self) -> int:
        """The device memory that a runtime allocates for each talk."""

    def validate_task(self, language: str, is_translating: bool) -> None:
        """Raise SimulflowError unless `create_transcriber` accepts these arguments."""

    def create_transcriber(
        self, language: str, is_translating: bool, settings: ListenerSettings
    ) -> Transcriber:
        """Start a talk.

        Args:
            language: The code of the spoken language.
            is_translating: Whether the model itself translates the speech into English.
            settings: The settings for windowing and search.

        Returns:
            A transcriber whose tasks run on a runtime from `create_runtime`.
        """

    def create_runtime(self, talk_count: int = 1) -> SpeechRuntime:
        """Allocate caches.

        Args:
            talk_count: The most talks that may be in progress at a time.

        Returns:
            A runtime that answers the requests of those talks in shared passes.
        """

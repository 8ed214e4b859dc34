"""Audio to captions: a recogniser, the translators that follow it, and the timing of updates."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simulflow.base.progress import log
from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError, require
from simulflow.speech.recognisers.protocols import Recogniser
from simulflow.speech.runtime import SpeechRuntime, SpeechTask
from simulflow.speech.settings import MAX_STEP_SECONDS, SAMPLE_RATE, ListenerSettings
from simulflow.text.languages import get_english_name, get_macrolanguage
from simulflow.traces.updates import Update

if TYPE_CHECKING:
    from simulflow.translation.translator import Translator

AudioSource = str | os.PathLike[str] | Iterable[Array]


@dataclass(frozen=True)
class Captions:
    """One update of a talk. It unpacks as `transcript, output, behind`.

    Attributes:
        transcript: The recogniser's update, or None if the recogniser itself translates.
        output: The first translator's update, or without translators the recogniser's.
        behind: The lag in seconds that computation adds for a live speaker.
        translations: Each translator's update, by its target language.
    """

    transcript: Update | None
    output: Update
    behind: float
    translations: Mapping[str, Update] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.transcript, self.output, self.behind))


class Listener:
    """Creates the streams of talks. It holds no talk's state, so threads may share it.

    Args:
        recogniser: The speech recognition model.
        language: The code of the spoken language.
        translators: What translates the transcript, by target language. The key of a translator
            whose target language is unknown is the empty string.
        is_translating: Whether the recogniser itself translates the speech into English.
        settings: The recogniser's settings.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        language: str,
        translators: "Mapping[str, Translator] | None" = None,
        is_translating: bool = False,
        settings: ListenerSettings = ListenerSettings(),  # noqa: B008
    ) -> None:
        recogniser.validate_task(language, is_translating)
        self.recogniser, self.language, self.settings = recogniser, language, settings
        self.translators, self.is_translating = dict(translators or {}), is_translating
        for target, translator in self.translators.items():
            _require_language("translates", translator.backend.source_language, language)
            _require_language("translates into", translator.backend.target_language, target)

    def stream(self, merging: bool = True) -> "SpeechStream":
        """Start a talk.

        Args:
            merging: Whether updates merge when computation falls behind the speaker. Otherwise
                each step has one update, whatever the machine's speed.

        Returns:
            The stream to which the talk's audio is pushed.
        """
        return SpeechStream(self, merging)

    def listen(
        self, audio: AudioSource, merging: bool | None = None, track: int | None = None
    ) -> Iterator[Captions]:
        """Recognise a whole talk. If the audio is damaged, the error follows the last captions.

        Args:
            audio: A file, or blocks of mono samples at 16 kHz.
            merging: Whether updates merge when computation falls behind the speaker. By default
                those of a regular file do not, so its text is independent of the machine's load.
            track: The number of a file's audio track, from 1. By default it is the track in the
                listener's language, or else the file's default track.

        Yields:
            The captions of each update, as soon as it is computed.
        """
        from simulflow.speech.audio import read_audio

        if isinstance(audio, str | os.PathLike):
            blocks = read_audio(Path(audio), language=self.language, track=track)
            is_live = not Path(audio).is_file()
        else:
            blocks, is_live = iter(audio), True
        stream = self.stream(is_live if merging is None else merging)
        try:
            for block in blocks:
                yield from map(stream.run_update, stream.add_audio(block))
        except SimulflowError:
            yield from stream.push(np.empty(0), last=True)
            raise
        yield from stream.push(np.empty(0), last=True)


class SpeechStream:
    """One talk: its buffered audio, its transcriber, and a timed stream for each translator."""

    def __init__(self, listener: Listener, merging: bool) -> None:
        self.listener, self.should_merge = listener, merging
        self.transcriber = listener.recogniser.create_transcriber(
            listener.language, listener.is_translating, listener.settings
        )
        self.translation_streams = {
            language: translator.create_timed_stream()
            for language, translator in listener.translators.items()
        }
        self.step_samples = self.next_update_samples = round(listener.settings.step * SAMPLE_RATE)
        self.blocks: list[Array] = []
        self.buffered_samples = 0
        self.ready_seconds = 0.0  # When the last update would be ready if the audio were live.
        self.has_warned = self.has_ended = False

    @cached_property
    def runtime(self) -> SpeechRuntime:
        """The runtime of `run_update`. A talk in a batch runs its tasks on a shared one instead."""
        return self.listener.recogniser.create_runtime()

    def push(self, samples: Array, last: bool = False) -> Iterator[Captions]:
        """Add audio, and compute the updates that are then due, whether or not they are read.

        Args:
            samples: Mono floats from -1 to 1 at 16 kHz, of any length.
            last: Whether the talk ends here, which commits all text.

        Returns:
            An iterator over the captions of those updates.
        """
        return iter([self.run_update(task) for task in self.add_audio(samples, last)])

    def add_audio(self, samples: Array, last: bool = False) -> Iterator[SpeechTask[Update]]:
        """Buffer `samples`, and return the transcriber's tasks that are then due.

        Run each to its end, and pass its result to `create_captions`, before taking the next.
        """
        require(not self.has_ended, "this stream has ended")
        require(np.ndim(samples) == 1, "audio must be one channel of samples")
        require(np.asarray(samples).dtype.kind == "f", "samples must be floats from -1 to 1")
        self.blocks.append(np.nan_to_num(samples).clip(-4, 4).astype(np.float32))
        self.buffered_samples += len(samples)
        self.has_ended = last
        return self._iterate_tasks(last)

    def run_update(self, task: SpeechTask[Update]) -> Captions:
        """Run a task from `add_audio` on this stream's runtime, and return its captions."""
        return self.create_captions(next(self.runtime.run_tasks([task])))

    def create_captions(self, update: Update) -> Captions:
        """Translate the transcriber's `update`, and schedule the next update."""
        translations = {
            language: stream.push_update(update)
            for language, stream in self.translation_streams.items()
        }
        # A translation's time includes the transcriber's, which must count only once.
        seconds = update.computation_seconds
        seconds += sum(other.computation_seconds - seconds for other in translations.values())
        self.ready_seconds = max(self.ready_seconds, update.heard) + seconds
        lag_seconds = self.ready_seconds - update.heard
        if self.should_merge:
            lag_samples = min(lag_seconds, MAX_STEP_SECONDS) * SAMPLE_RATE
            step_count = max(1, int(lag_samples / self.step_samples))
            self.next_update_samples = step_count * self.step_samples
            if step_count > 1 and not self.has_warned:
                log.warning("this machine is falling behind the speaker, so updates are merged")
                self.has_warned = True
        transcript = None if self.listener.is_translating else update
        output = next(iter(translations.values()), update)
        return Captions(transcript, output, lag_seconds, translations)

    def _iterate_tasks(self, last: bool) -> Iterator[SpeechTask[Update]]:
        while self.buffered_samples >= self.next_update_samples + last:
            yield self.transcriber.process_audio(self._pop_samples(self.next_update_samples))
        if last:
            yield self.transcriber.process_audio(self._pop_samples(self.buffered_samples), True)

    def _pop_samples(self, count: int) -> Array:
        samples = np.concatenate(self.blocks) if len(self.blocks) > 1 else self.blocks[0]
        self.blocks, self.buffered_samples = [samples[count:]], self.buffered_samples - count
        return samples[:count]


def _require_language(relation: str, actual: str | None, expected: str) -> None:
    """Raise SimulflowError if both languages are known and they differ."""
    if actual and expected:
        require(
            get_macrolanguage(actual) == get_macrolanguage(expected),
            f"the model {relation} {get_english_name(actual)}, not {get_english_name(expected)}",
        )

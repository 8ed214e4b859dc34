"""The inputs of an evaluation job: a system, and a set to run it on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simulflow.base.arrays import read_arrays
from simulflow.base.plugins import load_plugin
from simulflow.base.ragged import Array
from simulflow.config.systems import CallableSystem, RecogniserSystem, RecordedSystem, System
from simulflow.corpus.keys import compute_sentence_keys
from simulflow.errors import SimulflowError, require
from simulflow.experiment.transcripts import RecognisedSpeech, UpdatesByTalk
from simulflow.models.model import Model
from simulflow.models.settings import EXTRA_FILENAMES, STYLE_FILENAME
from simulflow.runtimes.backend import Backend
from simulflow.runtimes.factory import create_network_backend
from simulflow.runtimes.function import create_function_backend
from simulflow.runtimes.options import RuntimeName
from simulflow.text.words import recover_source_words
from simulflow.traces.outputs import OutputHistory
from simulflow.traces.trace import Trace, read_traces
from simulflow.translation.translator import Translator

DecodingValues = dict[str, Any]  # One point of a sweep: decoding settings by name.


@dataclass(frozen=True)
class EvaluationSet:
    """A dev or test set. `sources`, `images` and each reference have one item per line."""

    name: str
    sources: list[str]
    references: dict[str, list[str]]
    images: list[Array | None]
    is_unsegmented: bool = False  # The lines are streamed as one text, without their boundaries.
    speech: RecognisedSpeech | None = None

    def select_lines(self, indices: Sequence[int]) -> "EvaluationSet":
        def select[T](items: list[T]) -> list[T]:
            return [items[index] for index in indices]

        references = {name: select(lines) for name, lines in self.references.items()}
        return replace(
            self, sources=select(self.sources), references=references, images=select(self.images)
        )

    @property
    def image_indices(self) -> list[int]:
        return [index for index, image in enumerate(self.images) if image is not None]


TextStreamer = Callable[[DecodingValues, EvaluationSet], Iterator[Trace]]
SpeechStreamer = Callable[[DecodingValues, UpdatesByTalk], UpdatesByTalk]


@dataclass(frozen=True)
class EvaluatedSystem:
    system: System
    paths: Sequence[Path]  # The arguments of `load_with_extras`, or a file of recorded traces.
    runtime: RuntimeName = "fast"

    @property
    def is_recorded(self) -> bool:
        return isinstance(self.system, RecordedSystem)

    def load_backend(self, batched: bool = False) -> Backend:
        if isinstance(self.system, CallableSystem):
            return create_function_backend(load_plugin(self.system.callable))
        return create_network_backend(load_with_extras(self.paths), self.runtime, 1, batched)

    def open_for_text(self) -> TextStreamer:
        """Load the system, and return a function that streams a set with the given settings."""
        if self.is_recorded:
            return partial(_replay_traces, self.paths[0])
        backend = self.load_backend()

        def stream_text(settings: DecodingValues, lines: EvaluationSet) -> Iterator[Trace]:
            translator = self._create_translator(backend, settings)
            if lines.is_unsegmented:
                return translator.generate_unsegmented_traces(
                    word for source in lines.sources for word in translator.split_words(source)
                )
            return translator.generate_traces(lines.sources, images=lines.images)

        return stream_text

    def open_for_speech(self) -> SpeechStreamer:
        """Load the system, and return a function from the recogniser's updates to captions."""
        if isinstance(self.system, RecogniserSystem):
            return lambda _, talks: talks
        backend = self.load_backend()

        def stream_speech(settings: DecodingValues, talks: UpdatesByTalk) -> UpdatesByTalk:
            translator = self._create_translator(backend, settings)
            return {
                name: list(map(translator.create_timed_stream().push_update, updates))
                for name, updates in talks.items()
            }

        return stream_speech

    def _create_translator(self, backend: Backend, settings: DecodingValues) -> Translator:
        translator = Translator.from_backend(backend, self.system.policy, **settings)
        translator.warm_up()
        return translator


def load_with_extras(paths: Sequence[Path]) -> Model:
    """Load the model in the directory of `paths[0]`, and add the extra files among `paths`."""
    model = Model.load(paths[0].parent)
    extras = {path.name: read_arrays(path) for path in paths if path.name in EXTRA_FILENAMES}
    for path in paths:
        if path.name == "style.json":
            extras[STYLE_FILENAME] = {"json": np.fromfile(path, np.uint8)}
    return replace(model, extras=model.extras | extras)


def _replay_traces(path: Path, settings: DecodingValues, lines: EvaluationSet) -> Iterator[Trace]:
    """Yield the traces that are recorded in `path`, with the stabilisers of `settings` applied."""
    traces = list(read_traces(path))
    require(
        len(traces) == len(lines.sources),
        f"{path} has {len(traces)} traces, and the set {lines.name} has {len(lines.sources)} lines",
    )
    expected_keys = compute_sentence_keys(pa.array(lines.sources))
    actual_keys = compute_sentence_keys(pa.array([trace.source for trace in traces]))
    for index, (trace, source) in enumerate(zip(traces, lines.sources, strict=True)):
        words = recover_source_words(source, len(trace.outputs))
        if words is None or expected_keys[index] != actual_keys[index]:
            raise SimulflowError(
                f"{path}, trace {index + 1}: its source is not that line of the set {lines.name}"
            )
        outputs = trace.outputs
        if any(settings.values()):
            outputs = OutputHistory(_stabilise_outputs(words, trace, settings))
        yield replace(trace, source=source, outputs=outputs, stream_offset=None)


def _stabilise_outputs(words: list[str], trace: Trace, settings: DecodingValues) -> Iterator[str]:
    """Stream `words` through a backend whose translation is always the recorded output."""
    recorded_output = ""
    backend = create_function_backend(lambda _: recorded_output)
    backend = replace(backend, max_source_length=len(words))
    stream = Translator.from_backend(backend, **settings).stream()
    for word_count, (word, output) in enumerate(zip(words, trace.outputs, strict=True), 1):
        recorded_output = output
        task = stream.read_words([word], last=word_count == len(words))
        yield next(backend.runtime.run_tasks([task]))

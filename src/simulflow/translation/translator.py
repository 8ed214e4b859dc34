"""The streaming interface to every policy and backend."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from simulflow.base.plugins import is_plugin, load_stored_plugin
from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError, require
from simulflow.images.settings import VECTORS_PER_IMAGE
from simulflow.models.kinds import can_run_policy
from simulflow.models.model import Model
from simulflow.models.settings import MODEL_CONFIG_FILENAME, RESCORERS_FILENAME
from simulflow.runtimes.backend import Backend
from simulflow.runtimes.factory import create_network_backend
from simulflow.runtimes.requests import Task, count_decoder_passes
from simulflow.streaming.policies import get_default_policy, get_policy, validate_policy
from simulflow.streaming.policy import DecodingConfig
from simulflow.streaming.sentence import SentenceTranslator
from simulflow.streaming.state import StreamState
from simulflow.streaming.stream import Stream
from simulflow.streaming.timed import TimedStream
from simulflow.text.normalise import normalise_text
from simulflow.text.words import join_sentences, join_words_reversibly
from simulflow.traces.outputs import OutputHistory
from simulflow.traces.trace import Trace
from simulflow.translation.processors import build_processor_factories

Images = Iterable[Array | None] | None  # The image features of each line.


class Translator:
    """A backend with a configured policy. It holds no stream's state, so threads may share it."""

    def __init__(self, backend: Backend, decoding: DecodingConfig) -> None:
        policy = decoding.policy
        require(
            can_run_policy(backend.network_kind, policy.network),
            f"policy {policy.name} cannot run a {backend.network_kind} model",
        )
        require(
            RESCORERS_FILENAME in backend.extras
            or not getattr(decoding.settings, "needs_rescorers", False),
            "this model has no re-scorers. Set its system's `rescore`",
        )
        self.backend, self.decoding = backend, decoding
        self.split_words = backend.tokeniser.split_words
        self.processor_factories = build_processor_factories(backend, decoding)

    @staticmethod
    def from_backend(
        backend: Backend, /, policy: str | None = None, **settings: Any
    ) -> "Translator":
        """Configure `policy` with `settings`. By default it is the backend's default policy."""
        definition = get_policy(policy) if policy else get_default_policy(backend.network_kind)
        return Translator(backend, definition.configure(**settings))

    @staticmethod
    def from_name(
        name: str | Path,
        runtime: str,
        threads: int,
        overrides: Mapping[str, Any],
        languages: Sequence[str] | None = None,
        prompt: str = "",
    ) -> "Translator":
        """Load a model as `simulflow.load` does.

        `overrides` replace the model's tuned settings. If they name another policy, the tuned
        settings are ignored.
        """
        model, directory = Model.from_name(str(name), languages, prompt), Path(name)
        backend = create_network_backend(model, runtime, threads)
        tuned, overrides = {**model.decoding}, {**overrides}
        stored_name, requested_name = tuned.pop("policy", None), overrides.pop("policy", None)
        if not requested_name and is_plugin(stored_name):
            policy = validate_policy(load_stored_plugin(stored_name, directory), stored_name)
        elif policy_name := requested_name or stored_name:
            policy = get_policy(policy_name)
        else:
            policy = get_default_policy(backend.network_kind)
        if stored_name and policy.name != stored_name:
            tuned = {}
        try:
            policy.configure(**tuned)
        except SimulflowError as error:
            raise SimulflowError(f"{directory / MODEL_CONFIG_FILENAME}: {error}") from None
        translator = Translator(backend, policy.configure(**tuned | overrides))
        translator.warm_up()
        return translator

    def warm_up(self) -> None:
        """Load the compiled kernels, so that they do not delay the first word."""
        if self.backend.is_compiled:
            list(self.generate_unsegmented_traces(["a", "b", "."]))

    def stream(self, unsegmented: bool = False, image: Array | None = None) -> Stream:
        """Create a stream of text.

        Args:
            unsegmented: Whether the source is one endless line, perhaps without punctuation.
            image: The features of an image. A model that reads no images ignores them.

        Returns:
            A stream, whose `push` takes source words and returns the translation so far.
        """
        create_sentence = partial(self._create_sentence, self._pad_image_features(image))
        return Stream(self.backend, create_sentence, unsegmented)

    def create_timed_stream(self) -> TimedStream:
        """Create a stream that translates a speech recogniser's updates."""
        return TimedStream(self.stream(unsegmented=True), self.decoding)

    def generate_traces(
        self, lines: Iterable[str], keep_outputs: bool = True, images: Images = None
    ) -> Iterator[Trace]:
        """Stream each line word by word.

        Args:
            lines: The source lines.
            keep_outputs: Whether a trace has the output after each word, or only the final one.
            images: The image features of each line, if any.

        Returns:
            The traces, in the order of `lines`.
        """
        images = repeat(None) if images is None else images
        tasks = map(self._trace_line, lines, repeat(keep_outputs), images)
        return self.backend.runtime.run_tasks(tasks)

    def translate_lines(self, lines: Iterable[str], images: Images = None) -> Iterator[str]:
        """Yield the offline translation of each line, for which the model reads whole sentences."""
        images = repeat(None) if images is None else images
        return self.backend.runtime.run_tasks(
            self.stream(image=image).read_words(self.split_words(normalise_text(line)), last=True)
            for line, image in zip(lines, images, strict=False)
        )

    def generate_unsegmented_traces(self, words: Iterable[str]) -> Iterator[Trace]:
        """Yield a trace for each committed sentence. The word that commits a sentence is both the
        last of its trace and the first of the next."""
        stream, offset = self.stream(unsegmented=True), 0
        source_words, outputs, times_ms = list[str](), list[str](), list[float]()
        for index, word in enumerate(chain(words, [""])):
            start_time = time.perf_counter()
            output = stream.push(word, last=not word)
            elapsed_ms = _convert_to_ms(time.perf_counter() - start_time)
            if word:
                source_words.append(word)
                outputs.append(output)
                times_ms.append(elapsed_ms)
            elif source_words:
                times_ms[-1] += elapsed_ms
            if finished := stream.finished:
                outputs[-1] = join_sentences(finished)
                source = join_words_reversibly(source_words)
                yield Trace(source, outputs, ms=times_ms, stream_offset=offset)
                source_words, outputs, times_ms, offset = [word], [output], [0.0], index

    def _trace_line(self, line: str, keep_outputs: bool, image: Array | None) -> Task[Trace]:
        source, stream = normalise_text(line), self.stream(image=image)
        words, clock = self.split_words(source), self.backend.runtime.clock
        outputs, times_ms, total_passes = OutputHistory(), [], 0
        for count, word in enumerate(words, 1):
            start_time, is_last = clock() if clock else 0, count == len(words)
            output, pass_count = yield from count_decoder_passes(stream.read_words([word], is_last))
            total_passes += pass_count
            if clock:
                times_ms.append(_convert_to_ms(clock() - start_time))
            if keep_outputs or is_last:
                outputs.append(output)
        return Trace(source, outputs, ms=times_ms if clock else None, passes=total_passes or None)

    def _create_sentence(self, image: Array | None) -> SentenceTranslator:
        processors = [create_processor() for create_processor in self.processor_factories]
        return SentenceTranslator(StreamState(self.backend, image), self.decoding, processors)

    def _pad_image_features(self, image: Array | None) -> Array | None:
        """Return [VECTORS_PER_IMAGE, size] features, with zeros for missing regions."""
        size = self.backend.image_size
        if not size or image is None:
            return None
        vectors = np.atleast_2d(image)
        require(
            vectors.shape in ((1, size), (VECTORS_PER_IMAGE, size)) and np.isfinite(vectors).all(),
            f"an image's features must be {size} or {VECTORS_PER_IMAGE} x {size} finite numbers",
        )
        return np.pad(vectors, ((VECTORS_PER_IMAGE - len(vectors), 0), (0, 0)))


def _convert_to_ms(seconds: float) -> float:
    return round(1000 * seconds, 3)

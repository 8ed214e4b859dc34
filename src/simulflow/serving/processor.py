"""Any system as a speech processor of simulstream, which IWSLT's simultaneous track runs.

Its config has `type: simulflow.serving.processor.Processor`, `speech_chunk_size` in seconds, and
any arguments of `simulflow.listener`. It may also hold the keys that simulstream's scorers read.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from simulstream.server.speech_processors import SpeechProcessor
from simulstream.server.speech_processors.incremental_output import IncrementalOutput

import simulflow
from simulflow.base.progress import log
from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.speech.listener import Captions, Listener, SpeechStream
from simulflow.speech.settings import SAMPLE_RATE
from simulflow.text.words import join_words
from simulflow.traces.updates import WordDiffer

SIMULSTREAM_KEYS = ("type", "speech_chunk_size", "detokenizer_type", "latency_unit")
DETOKENIZER_MODEL_KEYS = {"hf": "hf_model_name", "canary": "model_name"}


class Processor(SpeechProcessor):
    """Instances with equal arguments share one listener, so its models are loaded once."""

    listeners: ClassVar[dict[str, Listener]] = {}

    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__(config)
        self.clear()

    @classmethod
    def load_model(cls, config: SimpleNamespace) -> None:
        """Load the listener now if `config` has a `language`, and otherwise with the first talk."""
        detokenizer = getattr(config, "detokenizer_type", "simuleval")
        if detokenizer != "simuleval" or getattr(config, "latency_unit", None) == "spm":
            log.warning(
                "this processor's tokens are whole words: score its log with "
                "`detokenizer_type: simuleval` and a `latency_unit` of word or char"
            )
        if hasattr(config, "language"):
            cls._get_listener(vars(config))

    @classmethod
    def _get_listener(cls, config: dict[str, Any]) -> Listener:
        ignored_keys = (
            *SIMULSTREAM_KEYS,
            DETOKENIZER_MODEL_KEYS.get(config.get("detokenizer_type", "")),
        )
        arguments = {"step": config["speech_chunk_size"]}
        arguments |= {name: value for name, value in config.items() if name not in ignored_keys}
        require("language" in arguments, "give `language` in the config, or --src-lang")
        if (key := repr(sorted(arguments.items()))) not in cls.listeners:
            cls.listeners[key] = simulflow.listener(**arguments)
        return cls.listeners[key]

    def set_source_language(self, language: str) -> None:
        self.arguments["language"] = language

    def set_target_language(self, language: str) -> None:
        self.arguments["to"] = language

    def process_chunk(self, waveform: Array) -> IncrementalOutput:
        deleted, added = self._compute_edit(self._get_stream().push(waveform))
        if not added and len(waveform) < round(self.speech_chunk_size * SAMPLE_RATE):
            # simulstream merges the output of a final, short chunk with that of `end_of_stream`.
            # Version 1.0.0 loses the latter's deletions if the former adds no token, so the last
            # tentative word is deleted and added again.
            added = self.differ.tentative[-1:]
            deleted = added + deleted
        return _build_output(deleted, added)

    def end_of_stream(self) -> IncrementalOutput:
        return _build_output(*self._compute_edit(self._get_stream().push(np.empty(0), last=True)))

    def tokens_to_string(self, tokens: list[str]) -> str:
        return join_words(tokens)

    def clear(self) -> None:
        self.arguments, self.differ = {**vars(self.config)}, WordDiffer()
        self.stream: SpeechStream | None = None

    def _get_stream(self) -> SpeechStream:
        self.stream = self.stream or self._get_listener(self.arguments).stream(merging=False)
        return self.stream

    def _compute_edit(self, captions: Iterable[Captions]) -> tuple[list[str], list[str]]:
        """Return the words that all of `captions` together delete from the display, and add."""
        updates = [caption.output for caption in captions]
        if not updates:
            return [], []
        committed = [passage for update in updates for passage in update.committed]
        return self.differ.diff_update(updates[-1]._replace(committed=committed))


def _build_output(deleted: list[str], added: list[str]) -> IncrementalOutput:
    return IncrementalOutput(
        added, _join_with_leading_space(added), deleted, _join_with_leading_space(deleted)
    )


def _join_with_leading_space(words: list[str]) -> str:
    """Join `words` with the leading space that they need when appended to earlier text."""
    return join_words(["-", *words])[1:]

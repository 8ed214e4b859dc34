"""Chooses the text processors of a stream. A new processor is added to the list here."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from simulflow.errors import require
from simulflow.models.settings import STYLE_FILENAME
from simulflow.runtimes.backend import Backend
from simulflow.streaming.placeholders import PlaceholderProcessor
from simulflow.streaming.policy import DecodingConfig
from simulflow.streaming.processors import OutputProcessor, TextProcessor
from simulflow.streaming.repair import NumberRepairProcessor
from simulflow.streaming.truecasing import TruecasingProcessor

ProcessorFactory = Callable[[], TextProcessor]  # Called once for each sentence.


def build_processor_factories(backend: Backend, decoding: DecodingConfig) -> list[ProcessorFactory]:
    """Return the factories of the processors that `decoding` enables, in preprocessing order."""
    factories: list[ProcessorFactory] = []
    if decoding.style.needs_model:
        factories.append(_load_style_processor(backend, decoding))
    if backend.is_in_vocabulary and decoding.processing.literals:
        factories += [
            partial(PlaceholderProcessor, backend, decoding.append_only),
            partial(TruecasingProcessor, backend.tokeniser, decoding.append_only),
            partial(NumberRepairProcessor, backend, decoding.append_only),
        ]
    return factories


def _load_style_processor(backend: Backend, decoding: DecodingConfig) -> ProcessorFactory:
    from simulflow.style.incremental import IncrementalRewriter
    from simulflow.style.rewriter import Rewriter

    require(STYLE_FILENAME in backend.extras, "this model was made without `brevity` or `rewrite`")
    content = backend.extras[STYLE_FILENAME]["json"].tobytes()
    rewriter = Rewriter.from_bytes(content, Path(STYLE_FILENAME))
    return lambda: OutputProcessor(
        IncrementalRewriter(rewriter, decoding.style, decoding.append_only).rewrite_prefix
    )

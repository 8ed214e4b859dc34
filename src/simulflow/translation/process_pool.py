"""Streams a file's lines in several processes, since policies are Python and hold the GIL."""

from collections.abc import Iterator
from itertools import chain

from simulflow.base.parallel import iter_batches, map_in_order
from simulflow.traces.trace import Trace
from simulflow.translation.translator import Translator

BATCH_SIZE = 200
# Forked workers inherit this list, so that the model is not pickled.
_worker_arguments: list[tuple[Translator, bool]] = []


def generate_traces_in_processes(
    translator: Translator, lines: Iterator[str], keep_outputs: bool, process_count: int
) -> Iterator[Trace]:
    _worker_arguments[:] = [(translator, keep_outputs)]
    batches = iter_batches(lines, BATCH_SIZE)
    return chain.from_iterable(
        map_in_order(_trace_batch, batches, process_count, use_processes=True)
    )


def _trace_batch(lines: list[str]) -> list[Trace]:
    translator, keep_outputs = _worker_arguments[0]
    return list(translator.generate_traces(lines, keep_outputs))

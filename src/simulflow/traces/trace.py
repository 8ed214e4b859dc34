"""Traces: JSON Lines with one sentence each, and its output after each source word."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulflow.base.files import FORMAT_VERSION, check_version
from simulflow.errors import SimulflowError, require
from simulflow.text.lines import read_lines
from simulflow.text.words import recover_source_words, split_words
from simulflow.traces.outputs import OutputHistory

MAX_TRACE_CHARACTERS = 1 << 29  # With `outputs`, a trace's size is quadratic in its word count.
MAX_LISTED_OUTPUTS = 250  # A trace with more outputs stores edits instead.
EDITS_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Trace:
    source: str
    outputs: Sequence[str]  # A list, or an `OutputHistory` above MAX_LISTED_OUTPUTS.
    reference: str | None = None
    ms: list[float] | None = None  # The duration of each update.
    stream_offset: int | None = None  # In an unsegmented stream, the index of its first word.
    passes: int | None = None  # The number of decoder passes in all updates.

    def __post_init__(self) -> None:
        sequence_type = OutputHistory if len(self.outputs) > MAX_LISTED_OUTPUTS else list
        if not isinstance(self.outputs, sequence_type):
            object.__setattr__(self, "outputs", sequence_type(self.outputs))

    @property
    def final(self) -> str:
        return self.outputs[-1] if self.outputs else ""

    @property
    def source_words(self) -> list[str]:
        """The words of `source`, one for each output."""
        return recover_source_words(self.source, len(self.outputs)) or []

    def to_record(self) -> dict[str, Any]:
        record = {key: value for key, value in vars(self).items() if value is not None}
        if isinstance(self.outputs, OutputHistory):
            del record["outputs"]
            edits = {"final": self.final, "edits": self.outputs.edits}
            return record | edits | {"format_version": EDITS_FORMAT_VERSION}
        return record | {"format_version": FORMAT_VERSION}

    def to_json_line(self) -> str:
        return json.dumps(self.to_record(), ensure_ascii=False) + "\n"


def read_traces(path: Path) -> Iterator[Trace]:
    return parse_records(path, read_lines(path, max_length=MAX_TRACE_CHARACTERS), parse_trace)


def parse_records[T](
    path: Path, lines: Iterable[str], parse: Callable[[dict[str, Any]], T]
) -> Iterator[T]:
    """Yield `parse` of each JSON object in `lines`, with lower-case keys. Errors name the line."""
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            require(isinstance(record, dict), "each line must be one JSON object")
            record = {key.strip().lower(): value for key, value in record.items()}
            check_version(path, record.get("format_version", FORMAT_VERSION), EDITS_FORMAT_VERSION)
            parsed = parse(record)
        except (ValueError, RecursionError, OverflowError) as error:
            cause = f"not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            raise SimulflowError(f"{path}, line {line_number}: {cause}") from None
        yield parsed


def parse_trace(record: dict[str, Any]) -> Trace:
    source, outputs = record.get("source", 0), _parse_outputs(record)
    reference, ms, offset, passes = map(record.get, ("reference", "ms", "stream_offset", "passes"))
    require(isinstance(source, str), '"source" must be a string')
    require(reference is None or isinstance(reference, str), '"reference" must be a string')
    require(ms is None or is_non_negative_list(ms), '"ms" must be a list of numbers')
    require(passes is None or is_non_negative_list([passes]), '"passes" must be a count')
    if recover_source_words(source, len(outputs)) is None:
        counts = f"{len(outputs)} entries for {len(split_words(source))} source words"
        raise SimulflowError(f'"outputs" has {counts}; it needs one for each')
    if offset is not None:
        require(type(offset) is int and offset >= 0, '"stream_offset" must be a count of words')
        require(ms is None or len(ms) == len(outputs), '"ms" needs an entry for each output')
    return Trace(source, outputs, reference, ms, offset, passes)


def _parse_outputs(record: dict[str, Any]) -> Sequence[str]:
    if "outputs" in record or "edits" not in record:
        require(is_list_of(record.get("outputs"), str), '"outputs" must be a list of strings')
        return list(record["outputs"])
    edits, history = record["edits"], OutputHistory()
    require(
        is_list_of(edits, list) and all(list(map(type, edit)) == [int, str] for edit in edits),
        '"edits" must be a list of pairs, each a count and a string',
    )
    for erased_count, added in edits:
        history.apply_edit(erased_count, added)
    require(record.get("final", history.last) == history.last, '"edits" do not lead to "final"')
    return history


def is_list_of(value: Any, *types: type) -> bool:
    return isinstance(value, list) and set(map(type, value)).issubset(types)


def is_non_negative_list(value: Any) -> bool:
    """Return whether `value` is a list of finite, non-negative numbers."""
    return (
        is_list_of(value, int, float) and math.isfinite(sum(value)) and min(value, default=0) >= 0
    )

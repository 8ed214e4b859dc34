"""SimulEval's instances.log, which holds final outputs and their delays, but no revisions."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from simulflow.base.files import write_atomically, write_text
from simulflow.errors import SimulflowError, require
from simulflow.text.words import has_unspaced_script, split_bare_words
from simulflow.traces.trace import is_non_negative_list

LOG_FILENAME, CONFIG_FILENAME = "instances.log", "config.yaml"
# The unit that has one delay: a word of `text.words`, a run between spaces, or a character.
OutputUnit = Literal["word", "spaced", "char"]


@dataclass(frozen=True)
class Instance:
    prediction: str
    reference: str | None
    source: str  # Text, or the name of a recording.
    source_length: float
    delays: Sequence[float]
    elapsed: Sequence[float] = ()  # The computation-aware delays.
    unit: str = "word"  # The unit of `source_length` and `delays`: "word" or "ms".


def parse_instance(record: dict[str, Any]) -> Instance:
    """Parse one record of a log. Delays count words for a text source, and otherwise milliseconds.
    As in SimulEval, an end marker in the prediction is kept."""
    prediction, delays, length = (
        record.get(key, ...) for key in ("prediction", "delays", "source_length")
    )
    reference, source = record.get("reference"), record.get("source") or ""
    elapsed = record.get("elapsed") or []
    require(isinstance(prediction, str), '"prediction" must be a string')
    require(reference is None or isinstance(reference, str), '"reference" must be a string')
    require(is_non_negative_list(delays), '"delays" must be a list of numbers')
    require(is_non_negative_list([length]), '"source_length" must be a number')
    require(is_non_negative_list(elapsed), '"elapsed" must be a list of numbers')
    if not any(elapsed):
        elapsed = []
    require(len(elapsed) in (0, len(delays)), '"elapsed" must hold a number for each delay')
    matches_word_count = isinstance(source, str) and len(source.split()) == length
    is_text = not (isinstance(source, list) or elapsed) and (
        matches_word_count or isinstance(length, int)
    )
    source = str(source[0] if isinstance(source, list) else source)
    reference = reference and reference.strip()
    return Instance(
        prediction, reference, source, length, delays, elapsed, "word" if is_text else "ms"
    )


def get_recording_name(path: str) -> str:
    """Return `path` without its directory and suffix, which differ between machines."""
    return PureWindowsPath(path).stem


def detect_output_unit(instances: Sequence[Instance], path: Path) -> OutputUnit:
    """Infer the log's `--eval-latency-unit`, which it does not record, from its delay counts."""
    matches_spaces = [len(item.prediction.split()) == len(item.delays) for item in instances]
    if all(matches_spaces):
        # `write_log` puts a space after each Chinese character, which a reference may lack.
        has_unspaced = any(has_unspaced_script(item.prediction) for item in instances)
        is_own_export = has_unspaced and all(
            len(split_bare_words(item.prediction)) == len(item.delays) for item in instances
        )
        return "word" if is_own_export else "spaced"
    matches_characters = [
        len(item.prediction.replace(" ", "")) == len(item.delays) for item in instances
    ]
    if all(matches_characters):
        return "char"
    index = max(matches_spaces, matches_characters, key=sum).index(False)
    raise SimulflowError(
        f"{path}: instance {index + 1} has {len(instances[index].delays)} delays. A log needs "
        "one for each word of its predictions, or else one for each character"
    )


def count_output_units(text: str, unit: OutputUnit) -> int:
    """Return the length of `text` as SimulEval counts it: spaces are characters, and each space
    separates two words."""
    if unit == "word":
        return len(split_bare_words(text))
    text = text.strip()
    return len(text) if unit == "char" or not text else text.count(" ") + 1


def write_log(instances: Iterable[Instance], directory: Path) -> None:
    """Write a directory that `simuleval --score-only --output` reads, with all words spaced."""
    for name in (LOG_FILENAME, CONFIG_FILENAME):
        require(not (directory / name).exists(), f"{directory / name} already exists")
    with (
        write_atomically(directory / LOG_FILENAME) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        for index, instance in enumerate(instances):
            record = {
                "index": index,
                "prediction": " ".join(split_bare_words(instance.prediction)),
                "delays": instance.delays,
                "elapsed": [0] * len(instance.delays),
                "prediction_length": len(instance.delays),
                "reference": " ".join(split_bare_words(instance.reference or "")),
                "source": " ".join(split_bare_words(instance.source)),
                "source_length": instance.source_length,
            }
            print(json.dumps(record), file=file)
    write_text(directory / CONFIG_FILENAME, "source_type: text\ntarget_type: text\n")

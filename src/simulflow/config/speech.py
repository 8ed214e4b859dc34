"""The `speech` section, and the handling of dev and test sets of speech."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from simulflow.config.sources import FileLocation, extract_base_settings
from simulflow.config.systems import RecogniserSystem, SystemRun
from simulflow.errors import require
from simulflow.runtimes.options import RuntimeName
from simulflow.speech.settings import DEFAULT_RECOGNISER, ListenerSettings
from simulflow.streaming.policies import get_policy

SPEECH_BUDGET = {"yaal": 4000.0}
_LATENCY_METRICS = ("al", "laal", "dal", "yaal", "stream_laal")
_MIN_LIMIT_MS = 100  # A smaller latency limit is taken to be in words.
_TRUST_VALUES = (0.0, 1.0)


@dataclass(frozen=True)
class SpeechSection(ListenerSettings):
    recogniser: str = DEFAULT_RECOGNISER  # The speech recogniser: a hub name or a directory.
    runtime: RuntimeName = "fast"  # The runtime of the recogniser.

    @property
    def listener_settings(self) -> ListenerSettings:
        return extract_base_settings(self, ListenerSettings)


def resolve_speech_files(entry: Any, key_path: str, source: object, target: object) -> Any:
    """Add the files in a speech set's directory to its entry, by our names or MuST-C's."""
    entry = {"audio": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or not isinstance(audio := entry.get("audio"), str):
        return entry
    directory = FileLocation(audio).find_in_data_directory() or Path(audio).expanduser()
    require(
        directory.is_dir(),
        f"{key_path}: {audio} is not a directory. Text needs `source` and `target`",
    )
    patterns_by_key = {
        "segments": ("segments.yaml", "txt/*.yaml"),
        "source": (f"transcript.{source}", f"txt/*.{source}"),
        "target": (f"reference.{target}", f"txt/*.{target}"),
    }
    entry = dict(entry)
    for key, patterns in patterns_by_key.items():
        if key in entry or (key == "target" and "references" in entry):
            continue
        matches = [path for pattern in patterns for path in directory.glob(pattern)]
        require(
            len(matches) == 1 or (key == "source" and not matches),
            f"{key_path}: {audio} must have one {' or '.join(patterns)}, "
            f"or else give {key_path}.{key}",
        )
        if matches:
            entry[key] = str(audio / matches[0].relative_to(directory))
    return entry


def filter_budget_by_unit(budget: dict[str, float], is_speech: bool) -> dict[str, float]:
    """Drop the latency limits in the wrong unit: speech has milliseconds, and text has words."""
    return {
        name: limit
        for name, limit in budget.items()
        if name not in _LATENCY_METRICS or (limit >= _MIN_LIMIT_MS) == is_speech
    }


def adapt_run_to_speech(run: SystemRun) -> SystemRun:
    """Check the budget for a dev set of speech, and add `trust` to the sweep unless it is set."""
    for name, limit in run.budget.items():
        require(
            name.removesuffix("_ca") not in _LATENCY_METRICS or limit >= _MIN_LIMIT_MS,
            f"the dev set is speech, so the budget's {name} is in milliseconds, and not {limit:g}",
        )
        require(name not in ("frozen", "atd", "degeneracy"), f"speech has no score {name} to limit")
    policy = get_policy(run.system.policy)
    if isinstance(run.system, RecogniserSystem) or any("trust" in point for point in run.sweep):
        return run
    sweep: list[dict[str, Any]] = []
    for point in run.sweep:
        is_append_only = policy.configure(**point).append_only
        sweep += (
            [point] if is_append_only else [point | {"trust": trust} for trust in _TRUST_VALUES]
        )
    return replace(run, sweep=sweep)

"""One record type for each source of translations. The field names are config keys."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar

from simulflow.base.plugins import is_plugin
from simulflow.base.settings import Settings
from simulflow.config.sources import File, Name, ParallelEntry
from simulflow.errors import require
from simulflow.models.kinds import KINDS, get_family
from simulflow.models.settings import Architecture
from simulflow.streaming.processors import StyleSettings
from simulflow.training.settings import TrainingSettings


@dataclass(frozen=True)
class TrainedSystem(Settings):
    """A network that the experiment trains."""

    policy: str
    model: Architecture = Architecture()
    training: TrainingSettings = TrainingSettings()
    teacher: Name | None = None
    start_from: Name | None = None
    restyled: bool = False
    source_order: bool | None = None
    augment: float = 0.0
    noise: float = 0.0
    adapt: ParallelEntry | None = None
    fairseq_options: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.require_fractions("augment", "noise")
        require(self.start_from or not self.adapt, "adapt needs start_from: the system to adapt")
        require(
            not (self.adapt and (self.teacher or self.restyled or self.augment)),
            "adapt cannot go with teacher, restyled or augment",
        )
        require(self.teacher or not self.source_order, "source_order needs a teacher")
        require(not (self.uses_fairseq and self.start_from), "fairseq cannot start_from a system")
        require(
            self.is_fine_tuned or not self.training.lora,
            "training.lora needs start_from with a pretrained model",
        )
        require(
            self.uses_fairseq or not self.fairseq_options, "fairseq_options need engine: fairseq"
        )

    @property
    def uses_fairseq(self) -> bool:
        return self.model.family == "fairseq"

    @property
    def is_fine_tuned(self) -> bool:
        return is_pretrained_family(self.model.family)


@dataclass(frozen=True)
class SharedNetworkSystem(Settings):
    """Another system's network, with a policy or a budget of its own."""

    policy: str
    network: Name


@dataclass(frozen=True)
class DirectorySystem(Settings):
    """A model directory that the user supplies."""

    policy: str
    folder: str

    @property
    def directory(self) -> Path:
        return Path(self.folder).expanduser()


@dataclass(frozen=True)
class PretrainedSystem(Settings):
    """A Hugging Face model that is used without training."""

    policy: str
    huggingface: str  # A hub name or a directory.
    prompt: str = ""


@dataclass(frozen=True)
class CallableSystem(Settings):
    """A user's function from a source prefix to its translation."""

    callable: str
    policy: ClassVar[str] = "outside"

    def __post_init__(self) -> None:
        require(is_plugin(self.callable), "callable must be module:function or file.py:function")


@dataclass(frozen=True)
class RecordedSystem(Settings):
    """The outputs of an external system, recorded as traces."""

    traces: dict[Name, File]  # By the name of the dev or test set.
    policy: ClassVar[str] = "outside"


@dataclass(frozen=True)
class RecogniserSystem(Settings):
    """A speech recogniser that translates by itself, without a cascade."""

    recogniser: str  # A hub name or a directory.
    policy: ClassVar[str] = "outside"


NetworkOwner = (
    TrainedSystem | DirectorySystem | PretrainedSystem
)  # These have a network of their own.
NetworkSystem = NetworkOwner | SharedNetworkSystem  # These have a model directory.
System = NetworkSystem | CallableSystem | RecordedSystem | RecogniserSystem


@dataclass(frozen=True)
class SystemRun:
    """A system with one seed, and how it is tuned."""

    name: str
    system: System
    sweep: list[dict[str, Any]]  # The decoding settings to try.
    needs_rescorers: bool  # Whether a point of `sweep` gives a re-scorer a weight.
    budget: dict[str, float]
    first_seed_run: str  # The run under whose name the mean over seeds is reported.
    entry_name: str  # The key under `systems` that it comes from.

    @property
    def style_settings(self) -> dict[str, Any]:
        """The settings of the first point that needs the style model, if any does."""
        for point in self.sweep:
            values = {
                key.name: point[key.name] for key in fields(StyleSettings) if key.name in point
            }
            if StyleSettings(**values).needs_model:
                return values
        return {}

    @property
    def untuned_settings(self) -> dict[str, Any]:
        """The decoding settings that hold even without a dev set."""
        has_literals = any(point.get("literals", True) for point in self.sweep)
        return self.style_settings if has_literals else self.style_settings | {"literals": False}


def is_pretrained_family(family: str) -> bool:
    return any(KINDS[kind].is_pretrained for kind in get_family(family).kinds)


def list_parents(system: System) -> list[str]:
    """The names of the systems whose translations or weights `system` uses."""
    match system:
        case TrainedSystem():
            return list(filter(None, [system.teacher, system.start_from]))
        case SharedNetworkSystem():
            return [system.network]
    return []

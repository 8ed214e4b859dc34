"""An experiment's config as one validated record.

The comments on the fields of the sections are published in docs/config.md.
"""

import re
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, InstanceOf

from simulflow.align.settings import Alignment
from simulflow.base.settings import Settings
from simulflow.base.validation import describe_unknown_key, validate_settings
from simulflow.config.entries import SystemDefaults
from simulflow.config.expansion import expand_systems
from simulflow.config.sources import (
    CorpusEntry,
    File,
    HeldOutEntry,
    Language,
    Name,
    ParallelEntry,
    SingleFileEntry,
    StylePairsEntry,
    ensure_list,
    extract_base_settings,
)
from simulflow.config.speech import (
    SPEECH_BUDGET,
    SpeechSection,
    adapt_run_to_speech,
    resolve_speech_files,
)
from simulflow.config.systems import (
    NetworkSystem,
    RecogniserSystem,
    RecordedSystem,
    System,
    SystemRun,
    TrainedSystem,
    list_parents,
)
from simulflow.corpus.settings import Filters
from simulflow.errors import SimulflowError, require
from simulflow.images.settings import VisionSettings, is_feature_file
from simulflow.metrics.settings import ScoringSettings, TokeniserName
from simulflow.paraphrase.settings import PhraseSettings, PivotSettings
from simulflow.runtimes.options import RuntimeName
from simulflow.streaming.policies import get_policy
from simulflow.text.languages import get_base_language
from simulflow.text.normalise import UnicodeForm
from simulflow.training.settings import TrainingSettings

# The reserved system names of the style's round trip, by their key in `style.round_trip`.
ROUND_TRIP_NETWORKS = {"out": "round-trip-out", "back": "round-trip-back"}


@dataclass(frozen=True)
class CleaningSection(Filters):
    form: UnicodeForm = "NFC"  # The Unicode normalisation form that all text is converted to.

    @property
    def filters(self) -> Filters:
        return extract_base_settings(self, Filters)


@dataclass(frozen=True)
class VocabularySection(Settings):
    size: int = 4000  # The maximum number of subword tokens.

    def __post_init__(self) -> None:
        self.require_at_least(1, "size")


@dataclass(frozen=True)
class DistillationSection(Settings):
    beam: int = 4  # The beam size. 1 is greedy search.
    runtime: RuntimeName = "fast"  # The runtime of the teacher.

    def __post_init__(self) -> None:
        get_policy("reta").configure(beam=self.beam)


@dataclass(frozen=True)
class EvaluationSection(Settings):
    # How many decoding settings, besides the tuned one, are run on the test sets to draw each
    # system's quality-latency curve.
    curve_points: int = 6
    # The system that the others are compared with. By default, it is the first.
    baseline: Name | None = None
    # The assumed speed of the speaker in source words per minute, for computation-aware scores.
    speaking_rate: float = 150
    # The tokeniser for BLEU. By default, it is chosen by the target language.
    tokeniser: TokeniserName | None = None
    joint_references: bool = False  # Whether to also score against all references together.
    runtime: RuntimeName = "fast"  # The runtime of the systems during tuning and testing.

    def __post_init__(self) -> None:
        self.require_at_least(0, "curve_points")
        self.require_at_least(1, "speaking_rate")


@dataclass(frozen=True)
class ResourcesSection(Settings):
    threads: int = 8  # The maximum number of threads per job.
    shards: int = 1  # The number of jobs into which each long stage is split.
    gpus: int = 0  # The number of GPUs per training job, all on one node.
    cpu_processes: int = 1  # The number of processes per training job, if `gpus` is 0.
    checkpoint_minutes: float = 10  # The interval between checkpoints during training.
    max_minutes: int = 1440  # The maximum time limit that a job requests from a cluster.
    # The name or directory of a conda environment with fairseq. By default, one is created.
    fairseq_environment: str | None = None

    def __post_init__(self) -> None:
        self.require_at_least(1, "threads", "shards", "cpu_processes", "max_minutes")
        self.require_at_least(0, "gpus", "checkpoint_minutes")


@dataclass(frozen=True)
class RoundTripSection(Settings):
    """`out` and `back` name model directories, or `back` a system. A missing one is trained."""

    out: str | None = None
    back: str | None = None
    training: TrainingSettings = TrainingSettings()


@dataclass(frozen=True)
class StyleSection(StylePairsEntry):
    transcripts: SingleFileEntry | None = None
    round_trip: RoundTripSection = RoundTripSection()
    tuning: StylePairsEntry | None = None
    negations: str | None = None
    language_model: str | None = None
    source_order: bool = False

    def __post_init__(self) -> None:
        if self.files or not self.transcripts:
            super().__post_init__()


@dataclass(frozen=True)
class ImagesSection(VisionSettings):
    photos: File | None = None  # The directory or archive that contains the photos.

    @property
    def vision(self) -> VisionSettings:
        return extract_base_settings(self, VisionSettings)


def _expand_true(value: Any) -> Any:
    return {} if value is True else value


@dataclass(frozen=True)
class ExperimentConfig(Settings):
    name: str
    source: Language
    target: Language
    tests: dict[Name, HeldOutEntry]
    systems: dict[str, InstanceOf[SystemRun]]
    defaults: InstanceOf[SystemDefaults]
    given_models: InstanceOf[dict[str, System]]  # Named directly by `teacher` or `start_from`.
    corpora: dict[Name, CorpusEntry] = field(default_factory=dict)
    dev: HeldOutEntry | None = None
    description: str = ""
    pivots: dict[Language, ParallelEntry] = field(default_factory=dict)
    style: StyleSection | None = None
    ratings: SingleFileEntry | None = None
    images: ImagesSection = ImagesSection()
    speech: SpeechSection = SpeechSection()
    metrics: Annotated[list[str], BeforeValidator(ensure_list)] = field(default_factory=list)
    cleaning: CleaningSection = CleaningSection()
    alignment: Alignment = Alignment()
    phrases: PhraseSettings = PhraseSettings()
    paraphrases: Annotated[PivotSettings | None, BeforeValidator(_expand_true)] = None
    vocabulary: VocabularySection = VocabularySection()
    distillation: DistillationSection = DistillationSection()
    evaluation: EvaluationSection = EvaluationSection()
    resources: ResourcesSection = ResourcesSection()

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"[^./{}\\][^/{}\\]*", self.name),
            f"'{self.name}' is not a valid directory name",
        )
        for section in ("tests", "systems"):
            require(getattr(self, section), f"{section} must have at least one entry")
        self._check_data()
        self.scoring.check_dependencies()
        self.scoring.validate_budget(self.defaults.budget)
        for run in self.systems.values():
            self._check_run(run)
        if self.style:
            self._check_round_trip(self.style.round_trip)
        baseline = self.evaluation.baseline
        require(
            not baseline or self.find_first_run(baseline),
            f"evaluation.baseline '{baseline}' is not a system",
        )

    @cached_property
    def scoring(self) -> ScoringSettings:
        return ScoringSettings(
            self.target,
            self.evaluation.tokeniser,
            tuple(self.metrics),
            self.evaluation.speaking_rate,
            self.evaluation.joint_references,
        )

    @property
    def held_out_sets(self) -> dict[str, HeldOutEntry]:
        return {"dev": self.dev, **self.tests} if self.dev else self.tests

    @property
    def is_synthetic(self) -> bool:
        data = [*self.corpora.values(), *self.tests.values()]
        return any(file.is_generated for entry in data for file in entry.files)

    @property
    def needs_paraphrases(self) -> bool:
        """`pivots` and `ratings` imply the paraphrase tables, which are their only use."""
        is_in_budget = any("meteor_para" in run.budget for run in self.systems.values())
        return bool(self.paraphrases or self.pivots or self.ratings or is_in_budget)

    def find_first_run(self, name: str | None) -> SystemRun | None:
        """The run of that name, or the first into which that entry expands."""
        runs = (run for run in self.systems.values() if run.entry_name == name)
        return self.systems.get(name or "") or next(runs, None)

    def list_lineage(self, name: str) -> list[str]:
        """The run `name` and all its ancestors."""
        parents = filter(self.systems.__contains__, list_parents(self.systems[name].system))
        return [name, *(ancestor for parent in parents for ancestor in self.list_lineage(parent))]

    def is_restyled(self, name: str) -> bool:
        system = self.systems[name].system
        return isinstance(system, TrainedSystem) and system.restyled

    def is_in_source_order(self, name: str) -> bool:
        """For a student. If it is restyled, `style.source_order` is its default."""
        system = self.systems[name].system
        if isinstance(system, TrainedSystem) and system.source_order is not None:
            return system.source_order
        return bool(self.style and self.style.source_order and self.is_restyled(name))

    def _check_data(self) -> None:
        require(
            self.corpora or not (self.style or self.needs_paraphrases),
            "style, pivots, ratings, paraphrases and meteor_para need corpora",
        )
        require(
            not self.corpora or not all(corpus.lowercased for corpus in self.corpora.values()),
            "`lowercased` restores case from the other corpora, so one must have it",
        )
        require("dev" not in self.tests, "a test set cannot be named 'dev'")
        require(
            not self.dev or self.dev.condition != "stream", "dev.condition must be written or raw"
        )
        entries = [*self.corpora.values(), *self.held_out_sets.values()]
        require(
            self.images.photos or all(is_feature_file(e.images.name) for e in entries if e.images),
            "lists of photos need images.photos: the directory or archive that contains them",
        )

    def _check_run(self, run: SystemRun) -> None:
        key_path, system = f"systems.{run.entry_name}", run.system
        self.scoring.validate_budget(run.budget)
        require(self.corpora or not run.needs_rescorers, f"{key_path}: the re-scorers need corpora")
        require(
            not run.style_settings or (self.style and isinstance(system, NetworkSystem)),
            f"{key_path}: brevity and rewrite need a style section, and a system with a network",
        )
        if isinstance(system, RecordedSystem):
            for name in system.traces:
                require(
                    (entry := self.held_out_sets.get(name))
                    and entry.condition != "stream"
                    and not entry.audio,
                    f"{key_path}.traces: '{name}' is not dev or a test set of sentences",
                )
            require(system.traces.keys() - {"dev"}, f"{key_path}.traces names no test set")
        if isinstance(system, RecogniserSystem):
            require(
                get_base_language(self.target) == "en",
                f"{key_path}: Whisper translates only to English",
            )
            require(
                any(entry.audio for entry in self.tests.values()),
                f"{key_path} needs a test set of speech",
            )
        if not isinstance(system, TrainedSystem):
            return
        require(self.corpora, f"the key 'corpora' is missing, and {key_path} is to be trained")
        require(self.dev, f"the key 'dev' is missing, and {key_path} is to be trained")
        if self.dev and self.dev.audio:
            require(self.dev.source, f"{key_path} is validated on text, so dev needs a transcript")
            require(not system.adapt, f"{key_path} is adapted, so dev must be text")
        require(self.style or not system.restyled, f"{key_path}.restyled needs a style section")
        require(
            not system.model.image or any(corpus.images for corpus in self.corpora.values()),
            f"{key_path} reads images, and no corpus has any",
        )
        process_count = self.resources.gpus or self.resources.cpu_processes
        require(
            system.training.batches_per_step >= process_count,
            f"{key_path}: training.batches_per_step must be at least {process_count}, "
            "one per GPU or process",
        )

    def _check_round_trip(self, round_trip: RoundTripSection) -> None:
        for name in self.systems.keys() & ROUND_TRIP_NETWORKS.values():
            raise SimulflowError(f"the name {name} is reserved for the style's round trip")
        require(
            not self.find_first_run(round_trip.out),
            f"style.round_trip.out must translate {self.target} to {self.source}, and the system "
            f"{round_trip.out} goes the other way",
        )
        if back := self.find_first_run(round_trip.back):
            key_path = f"style.round_trip.back is {round_trip.back}"
            require(isinstance(back.system, NetworkSystem), f"{key_path}, which has no network")
            require(
                not any(map(self.is_restyled, self.list_lineage(back.name))),
                f"{key_path}, which needs the style. Remove `restyled` from it",
            )


_DEFAULT_SYSTEMS = {"reta": {}, "fretna": {"teacher": "reta", "training": {"learning_rate": 0.005}}}


def parse_config(raw_config: dict[str, Any], name: str, origin: str) -> ExperimentConfig:
    """Validate a config and expand its systems into runs.

    Args:
        raw_config: The content of the YAML file.
        name: The experiment's name, unless the config has a `name`.
        origin: The prefix of error messages, usually the file's path.
    """
    values = {"name": name} | {key: value for key, value in raw_config.items() if value is not None}
    if "paraphrases" in raw_config:  # An empty section also enables the tables.
        values["paraphrases"] = (
            None if raw_config["paraphrases"] is False else raw_config["paraphrases"] or {}
        )
    default_keys = {key.name for key in fields(SystemDefaults)}
    known_keys = default_keys | {key.name for key in fields(ExperimentConfig)} - {
        "defaults",
        "given_models",
    }
    try:
        for key in values.keys() - known_keys:
            raise SimulflowError(describe_unknown_key(str(key), known_keys))
        languages = values.get("source"), values.get("target")
        if isinstance(tests := values.get("tests"), dict):
            values["tests"] = {
                key: resolve_speech_files(entry, f"tests.{key}", *languages)
                for key, entry in tests.items()
            }
        values["dev"] = resolve_speech_files(values.get("dev"), "dev", *languages)
        if is_speech := isinstance(values["dev"], dict) and "audio" in values["dev"]:
            values.setdefault("budget", SPEECH_BUDGET)
        defaults = validate_settings(
            SystemDefaults, {key: values.pop(key) for key in default_keys & {*values}}
        )
        runs, given_models = expand_systems(values.get("systems", _DEFAULT_SYSTEMS), defaults)
        if is_speech:
            runs = {key: adapt_run_to_speech(run) for key, run in runs.items()}
        values |= {"systems": runs, "defaults": defaults, "given_models": given_models}
        return validate_settings(ExperimentConfig, values)
    except SimulflowError as error:
        raise SimulflowError(f"{origin}: {error}") from None

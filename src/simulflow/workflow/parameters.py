"""The typed parameters that each rule passes to its script.

A job is out of date when the `repr` of its record changes, and the `repr` is part of its cache key.
A field with `repr=False` therefore never causes a rerun. No other field may contain the name of a
system or an experiment, or renaming one would miss the cache.

Every job imports this module, so it imports the settings classes only for type checking.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from simulflow.align.settings import Alignment
    from simulflow.config.sources import FileLocation
    from simulflow.config.systems import System
    from simulflow.corpus.settings import Filters, Layout
    from simulflow.images.settings import VisionSettings
    from simulflow.metrics.settings import Budget, ScoringSettings
    from simulflow.models.kinds import NetworkKind
    from simulflow.models.settings import Architecture
    from simulflow.paraphrase.settings import PivotSettings
    from simulflow.runtimes.options import RuntimeName
    from simulflow.speech.settings import ListenerSettings
    from simulflow.text.normalise import UnicodeForm
    from simulflow.training.settings import TrainingSettings
    from simulflow.workflow.held_out import HeldOutSets


@dataclass(frozen=True, kw_only=True)
class RuleParameters:
    """The base of all records, and the record of a rule that has no settings.

    Attributes:
        input_identity: Identifies the inputs whose timestamps Snakemake ignores or that it does not
            know, usually by their content digests. Scripts do not read it.
        extra_code: Definitions that the job runs but its script does not import, such as a policy.
        unused_libraries: Imported libraries whose versions do not affect this job's outputs.
    """

    input_identity: object = None
    extra_code: Sequence[str] = field(default=(), repr=False)
    unused_libraries: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True)
class JobSpecification:
    """A job's parameters, and what was derived from them and from its code.

    Attributes:
        stamp: The code's fingerprint, `library_versions` and the `repr` of `parameters`.
        user_files: The user's source files that the fingerprint covers.
        dependency_record_path: Where a job with `user_files` records the files that they read.
        revision: Changes whenever one of these recorded files changes.
    """

    parameters: RuleParameters = RuleParameters()
    stamp: str = ""
    library_versions: str = ""
    user_files: tuple[str, ...] = ()
    dependency_record_path: Path | None = None
    revision: str = ""


@dataclass(frozen=True, kw_only=True)
class ScreeningParameters(RuleParameters):
    """For a rule that removes held-out sentences. Its last output is its screening record, which
    decides whether a change to `held_out` makes the job out of date."""

    held_out: HeldOutSets = field(repr=False)


@dataclass(frozen=True)
class DownloadParameters(RuleParameters):
    location: FileLocation


@dataclass(frozen=True)
class ReadTestSetParameters(RuleParameters):
    held_out: HeldOutSets  # Contains exactly one set.


@dataclass(frozen=True)
class ReadCorpusParameters(RuleParameters):
    languages: tuple[str, str]
    layout: Layout


@dataclass(frozen=True)
class ScorePairsParameters(RuleParameters):
    languages: tuple[str, str]
    is_tokenised: bool
    unicode_form: UnicodeForm


@dataclass(frozen=True)
class SelectPairsParameters(ScreeningParameters):
    languages: tuple[str, str]
    entry_names: list[str]
    filters: Filters


@dataclass(frozen=True)
class AlignmentRuleParameters(RuleParameters):
    settings: Alignment


@dataclass(frozen=True)
class FinishCleaningParameters(AlignmentRuleParameters):
    languages: tuple[str, str]
    filters: Filters


@dataclass(frozen=True)
class ExtractPhrasesParameters(RuleParameters):
    max_length: int
    has_slots: bool


@dataclass(frozen=True)
class ParaphrasesParameters(RuleParameters):
    settings: PivotSettings
    side: Literal["source", "target"]
    ratings_layout: Layout | None


@dataclass(frozen=True)
class AugmentParameters(RuleParameters):
    share: float


@dataclass(frozen=True)
class ReadStyleParameters(ScreeningParameters):
    layout: Layout


@dataclass(frozen=True)
class LearnStyleParameters(RuleParameters):
    language: str
    negations: str | None
    language_model: str | None


@dataclass(frozen=True)
class ReadAdaptationParameters(ScreeningParameters):
    languages: tuple[str, str]
    layout: Layout
    unicode_form: UnicodeForm


@dataclass(frozen=True)
class ImageFeaturesParameters(RuleParameters):
    settings: VisionSettings


@dataclass(frozen=True)
class ImageTableParameters(RuleParameters):
    layouts: dict[str, Layout]  # By the keys of `ExperimentPlan.image_entries`.


@dataclass(frozen=True)
class VocabularyParameters(RuleParameters):
    size: int


@dataclass(frozen=True)
class ExamplesParameters(RuleParameters):
    is_reversed: bool
    noise: float


@dataclass(frozen=True)
class PretrainedParameters(RuleParameters):
    model_name: str
    prompt: str
    languages: tuple[str, str]


@dataclass(frozen=True)
class TrainParameters(RuleParameters):
    kind: NetworkKind
    architecture: Architecture
    settings: TrainingSettings
    languages: tuple[str, str]
    is_start_optional: bool
    uses_fairseq: bool
    fairseq_options: list[str]
    fairseq_environment: str | None = field(repr=False)
    cpu_processes: int = field(repr=False)
    checkpoint_seconds: float = field(repr=False)


@dataclass(frozen=True)
class TeacherParameters(RuleParameters):
    """For a rule that translates whole sentences with a teacher."""

    system: System = field(repr=False)  # Its weights are inputs, and its code is fingerprinted.
    beam_size: int


@dataclass(frozen=True)
class DistilParameters(TeacherParameters):
    runtime: RuntimeName
    is_in_source_order: bool


@dataclass(frozen=True)
class RecogniseParameters(RuleParameters):
    model_name: str
    language: str
    is_translating: bool
    settings: ListenerSettings
    runtime: RuntimeName


@dataclass(frozen=True)
class SetDescription:
    """What an evaluation job needs to know about its dev or test set, apart from its files."""

    name: str
    first_line: int  # One-based, in the user's file.
    is_unsegmented: bool
    is_speech_translated: bool  # The recogniser's output is the translation, not a transcript.


@dataclass(frozen=True)
class DecodingParameters(RuleParameters):
    """For a rule that streams a set through a system."""

    system: System = field(repr=False)  # `input_identity` has the parts that affect the result.
    runtime: RuntimeName
    evaluation_set: SetDescription


@dataclass(frozen=True)
class TrySettingsParameters(DecodingParameters):
    sweep: list[dict[str, Any]]
    scoring: ScoringSettings


@dataclass(frozen=True)
class StreamParameters(DecodingParameters):
    untried_sweep: list[dict[str, Any]]  # Empty if the system was tuned on the dev set.
    curve_points: int


@dataclass(frozen=True)
class TuneParameters(RuleParameters):
    policy: str
    budget: Budget
    scoring: ScoringSettings
    untuned_settings: dict[str, Any]


@dataclass(frozen=True)
class ScoreParameters(RuleParameters):
    evaluation_set: SetDescription
    scoring: ScoringSettings


@dataclass(frozen=True)
class ReportParameters(RuleParameters):
    name: str
    description: str
    languages: tuple[str, str]
    is_synthetic: bool
    displayed_config: dict[str, Any]
    baseline: str
    runs_by_system: dict[str, list[str]]
    tests_by_system: dict[str, list[str]]
    budget: Budget
    scoring: ScoringSettings
    cleaned_source_languages: list[str]  # One for each file of the input `cleaning`.
    protected_paths: list[Path] = field(repr=False)  # Results that the config names as inputs.
    needed_paths: list[Path] = field(repr=False)  # All inputs and outputs of the workflow's jobs.

"""What an experiment's config implies: its corpora, its networks and their dependencies."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from simulflow.config.entries import get_network_kind, is_pretrained_network
from simulflow.config.experiment import ROUND_TRIP_NETWORKS, ExperimentConfig
from simulflow.config.sources import (
    DataEntry,
    FileLocation,
    HeldOutEntry,
    IllustratedEntry,
    ParallelEntry,
)
from simulflow.config.systems import (
    DirectorySystem,
    NetworkOwner,
    NetworkSystem,
    PretrainedSystem,
    RecogniserSystem,
    RecordedSystem,
    SharedNetworkSystem,
    System,
    TrainedSystem,
)
from simulflow.images.settings import is_feature_file
from simulflow.streaming.policies import get_policy
from simulflow.workflow.corpus_id import MAIN_CORPUS, CorpusId
from simulflow.workflow.held_out import HeldOutSets
from simulflow.workflow.inputs import get_download_key

# The `listener` wildcard of the transcript that all cascades share. It is no valid system name.
SHARED_TRANSCRIPT = "_transcript"


@dataclass(frozen=True)
class ExampleVariant:
    """How a corpus is converted to training examples."""

    is_reversed: bool = False  # Source and target are swapped.
    has_images: bool = False
    noise: float = 0  # The share of sources that lose their case and punctuation.
    vocabulary_owner: str | None = None  # See `ExperimentPlan.get_vocabulary_owner`.

    @property
    def suffix(self) -> str:
        """The suffix of the examples' filename."""
        parts = {
            "-reversed": self.is_reversed,
            "-images": self.has_images,
            f"-noise-{self.noise}": self.noise,
            f"-for-{self.vocabulary_owner}": self.vocabulary_owner,
        }
        return "".join(part for part, is_present in parts.items() if is_present)


@dataclass(frozen=True)
class ExperimentPlan:
    """Answers the rules' questions about a config. A `name` parameter is a key of `systems`."""

    config: ExperimentConfig

    @property
    def directory(self) -> Path:
        return Path("results", self.config.name)

    # Corpora and data files

    @cached_property
    def corpus_ids(self) -> dict[str, CorpusId]:
        """Every corpus that the rules can build, by its directory name."""
        base_ids = self.cleaned_corpora
        for name in self.systems:
            base_ids += [CorpusId("distilled", name), CorpusId("streamed", name)]
        corpus_ids = [*base_ids, *(replace(base_id, is_restyled=True) for base_id in base_ids)]
        for name in self.trained_systems:
            corpus_ids += self.list_training_corpora(name)
        return {str(corpus_id): corpus_id for corpus_id in corpus_ids}

    @property
    def cleaned_corpora(self) -> list[CorpusId]:
        pivots = [CorpusId("pivot", language) for language in self.config.pivots]
        return [MAIN_CORPUS, *pivots] if self.config.corpora else []

    @property
    def corpora_to_restyle(self) -> list[CorpusId]:
        corpus_ids = {self.list_training_corpora(name)[0] for name in self.trained_run_names}
        parents = (corpus_id.parent for corpus_id in corpus_ids if corpus_id.is_restyled)
        return sorted(filter(None, parents), key=str)

    def get_corpus_entries(self, corpus_id: CorpusId) -> dict[str, ParallelEntry]:
        """The config entries that make up one of `cleaned_corpora`, by name."""
        if corpus_id == MAIN_CORPUS:
            return dict(self.config.corpora)
        return {str(corpus_id): self.config.pivots[corpus_id.qualifier]}

    def get_languages(self, corpus_id: CorpusId = MAIN_CORPUS) -> tuple[str, str]:
        source = corpus_id.qualifier if corpus_id.origin == "pivot" else self.config.source
        return source, self.config.target

    @property
    def cased_entry_names(self) -> list[str]:
        return [name for name, entry in self.config.corpora.items() if not entry.lowercased]

    def get_link_files(self, corpus_id: CorpusId) -> dict[str, FileLocation]:
        """The word alignments that the user supplies, by entry name."""
        entries = self.config.corpora.items() if corpus_id == MAIN_CORPUS else ()
        return {name: entry.links for name, entry in entries if entry.links}

    def build_held_out_sets(self, *entries: HeldOutEntry) -> HeldOutSets:
        return HeldOutSets(entries, self.get_languages(), self.config.cleaning.form)

    @property
    def corpus_held_out(self) -> HeldOutSets:
        """The sets whose sentences are removed from the training corpora."""
        return self.build_held_out_sets(*self.config.held_out_sets.values())

    @property
    def style_held_out(self) -> HeldOutSets:
        """The same for style and adaptation data, which may contain dev sentences."""
        return self.build_held_out_sets(*self.config.tests.values())

    @property
    def downloads(self) -> dict[str, FileLocation]:
        """The config's files that have a URL, by download key."""
        config = self.config
        entries: list[DataEntry | None] = [
            *config.corpora.values(),
            *config.pivots.values(),
            *config.held_out_sets.values(),
            *self.style_data.values(),
            config.ratings,
            *(system.adapt for system in self.trained_systems.values()),
        ]
        recorded = [s for s in self.systems.values() if isinstance(s, RecordedSystem)]
        files = [
            *(file for entry in entries if entry for file in entry.files),
            *self.get_link_files(MAIN_CORPUS).values(),
            *self.image_lists,
            config.images.photos,
            *(entry.segments for entry in config.held_out_sets.values()),
            *(file for system in recorded for file in system.traces.values()),
        ]
        return {get_download_key(file): file for file in files if file and file.url}

    # Images, paraphrases and style

    @property
    def image_entries(self) -> dict[str, IllustratedEntry]:
        """The corpora and sets that have images, by their name in the image table."""
        corpora = {f"corpus/{name}": entry for name, entry in self.config.corpora.items()}
        sets = {f"set/{name}": entry for name, entry in self.config.held_out_sets.items()}
        return {name: entry for name, entry in (corpora | sets).items() if entry.images}

    @property
    def image_lists(self) -> list[FileLocation]:
        return [entry.images for entry in self.image_entries.values() if entry.images]

    @property
    def image_source_files(self) -> list[FileLocation]:
        return [entry.source for entry in self.image_entries.values() if entry.source]

    @property
    def photo_lists(self) -> list[FileLocation]:
        """Those of `image_lists` that name photos, whose features have to be extracted."""
        return [file for file in self.image_lists if not is_feature_file(file.name)]

    def get_phrase_table_wildcards(self, table_kind: str) -> dict[str, object]:
        """The wildcards of the phrase tables from which a paraphrase table is built."""
        return {
            "table": "patterns" if table_kind == "patterns" else "phrases",
            "corpus_id": MAIN_CORPUS if table_kind == "source" else self.cleaned_corpora,
        }

    def list_rating_files(self, table_kind: str) -> list[FileLocation]:
        """The files to which a paraphrase table's ranking is fitted."""
        return self.config.ratings.files if self.config.ratings and table_kind == "target" else []

    @property
    def style_data(self) -> dict[str, DataEntry]:
        if not (style := self.config.style):
            return {}
        entries = {"pairs": style, "transcripts": style.transcripts, "tuning": style.tuning}
        return {name: entry for name, entry in entries.items() if entry and entry.files}

    @property
    def style_tables(self) -> list[str]:
        """The names of the tables on which the style model is trained."""
        return ["round-trips" if name == "transcripts" else name for name in self.style_data]

    def get_style_name(self, corpus_id: CorpusId) -> str:
        """The path stem of the style model that restyles a corpus.

        The model is retuned for each teacher if the dev set has an interpretation."""
        is_tunable = self.config.dev and "interpretation" in self.config.dev.references
        teacher = corpus_id.teacher
        return f"style/distilled-{teacher}" if teacher and is_tunable else "style"

    # Systems and networks

    @cached_property
    def systems(self) -> dict[str, System]:
        """The config's runs, the models that they name, and the style's round-trip networks."""
        config = self.config
        systems = {name: run.system for name, run in config.systems.items()} | config.given_models
        if not (config.style and config.style.transcripts):
            return systems
        round_trip = config.style.round_trip
        for direction, name in ROUND_TRIP_NETWORKS.items():
            model_name = getattr(round_trip, direction)
            if run := config.find_first_run(model_name):
                systems[name] = SharedNetworkSystem("reta", run.name)
            elif model_name:
                systems[name] = DirectorySystem("reta", model_name)
            else:
                architecture = config.defaults.text_architecture
                systems[name] = TrainedSystem("reta", architecture, round_trip.training)
        return systems

    @cached_property
    def trained_systems(self) -> dict[str, TrainedSystem]:
        return self._select_systems(TrainedSystem)

    @cached_property
    def pretrained_systems(self) -> dict[str, PretrainedSystem]:
        return self._select_systems(PretrainedSystem)

    @cached_property
    def recogniser_systems(self) -> dict[str, RecogniserSystem]:
        return self._select_systems(RecogniserSystem)

    def _select_systems[T](self, system_type: type[T]) -> dict[str, T]:
        items = self.systems.items()
        return {name: system for name, system in items if isinstance(system, system_type)}

    @property
    def trained_run_names(self) -> list[str]:
        return [name for name in self.config.systems if name in self.trained_systems]

    def has_network(self, name: str) -> bool:
        return isinstance(self.systems[name], NetworkSystem)

    def get_network_owner(self, name: str) -> str:
        """The name of the system that trains or supplies the network that `name` runs."""
        while isinstance(system := self.systems[name], SharedNetworkSystem):
            name = system.network
        return name

    def get_owning_system(self, name: str) -> System:
        return self.systems[self.get_network_owner(name)]

    def get_model_directory(self, name: str) -> Path | None:
        """The directory of the network that `name` runs, if the user supplies it."""
        owner = self.get_owning_system(name)
        return owner.directory if isinstance(owner, DirectorySystem) else None

    def get_kind(self, name: str) -> str:
        """The kind of the network that `name` runs."""
        owner = self.get_owning_system(name)
        if isinstance(owner, NetworkOwner):
            return get_network_kind(owner)
        return get_policy(owner.policy).network

    def is_pretrained(self, name: str) -> bool:
        """Whether `name` runs a pretrained model, fine-tuned or not."""
        return is_pretrained_network(self.get_owning_system(name))

    def list_initial_networks(self, name: str) -> list[str]:
        """The system whose weights initialise the training of `name`. It has 0 or 1 items."""
        system = self.trained_systems[name]
        if system.start_from:
            return [self.get_network_owner(system.start_from)]
        if not system.teacher or system.uses_fairseq or self.is_pretrained(system.teacher):
            return []
        teacher = self.get_network_owner(system.teacher)
        return [teacher] if teacher in self.trained_systems else []

    def get_vocabulary_owner(self, name: str) -> str | None:
        """The supplied model whose vocabulary `name` inherits, or None for the experiment's."""
        owner = self.get_network_owner(name)
        if owner not in self.trained_systems:
            return owner
        return next(map(self.get_vocabulary_owner, self.list_initial_networks(owner)), None)

    def list_adaptations(self, name: str) -> list[str]:
        """The systems with `adapt` among `name` and its ancestors."""
        lineage = self.config.list_lineage(name) if name in self.config.systems else []
        trained = self.trained_systems
        return [other for other in lineage if other in trained and trained[other].adapt]

    def list_training_corpora(self, name: str) -> list[CorpusId]:
        system = self.trained_systems[name]
        if system.adapt:
            return [CorpusId("adapt", name)]
        corpus_id = MAIN_CORPUS
        if system.teacher:
            teacher = self.get_network_owner(system.teacher)
            is_streamed = self.config.is_in_source_order(name)
            corpus_id = CorpusId("streamed" if is_streamed else "distilled", teacher)
        corpus_id = replace(corpus_id, is_restyled=system.restyled)
        if system.augment:
            return [corpus_id, replace(corpus_id, paraphrased_share=system.augment)]
        return [corpus_id]

    def get_variant(self, name: str) -> ExampleVariant:
        system = self.trained_systems[name]
        return ExampleVariant(
            is_reversed=name == ROUND_TRIP_NETWORKS["out"] and name not in self.config.systems,
            has_images=bool(system.model.image),
            noise=system.noise,
            vocabulary_owner=self.get_vocabulary_owner(name),
        )

    @cached_property
    def variants(self) -> dict[str, ExampleVariant]:
        """The example variants by their filename suffix."""
        variants = ExampleVariant(), *map(self.get_variant, self.trained_systems)
        return {variant.suffix: variant for variant in variants}

    # Evaluation

    def list_sets(self, name: str) -> list[str]:
        """The dev and test sets on which `name` can be evaluated."""
        system, entries = self.systems[name], self.config.held_out_sets
        if isinstance(system, RecogniserSystem):
            return [set_name for set_name, entry in entries.items() if entry.audio]
        available = system.traces if isinstance(system, RecordedSystem) else entries
        return [set_name for set_name in entries if set_name in available]

    def list_tests(self, name: str) -> list[str]:
        return [set_name for set_name in self.list_sets(name) if set_name in self.config.tests]

    def list_recorded_files(self, name: str, set_name: str) -> list[FileLocation]:
        system = self.systems[name]
        return [system.traces[set_name]] if isinstance(system, RecordedSystem) else []

    def get_recogniser_name(self, listener: str) -> str:
        """The model of `listener`, which is a recogniser system or `SHARED_TRANSCRIPT`."""
        return self.recogniser_systems.get(listener, self.config.speech).recogniser

    @property
    def runs_by_system(self) -> dict[str, list[str]]:
        """The names of each reported system's runs, one per seed."""
        runs: dict[str, list[str]] = {}
        for run in self.config.systems.values():
            runs.setdefault(run.first_seed_run, []).append(run.name)
        return runs

    @property
    def baseline(self) -> str:
        run = self.config.find_first_run(self.config.evaluation.baseline)
        return run.first_seed_run if run else next(iter(self.config.systems))

    @property
    def profiled_tests(self) -> list[str]:
        """The test sets with a style profile in the report. Other conditions repeat their text."""
        return [
            name
            for name, entry in self.config.tests.items()
            if entry.condition == "written"
            and {"translation", "interpretation"} <= entry.references.keys()
        ]

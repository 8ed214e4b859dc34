"""Builds each rule's parameter record from the experiment's plan and a job's wildcards."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from simulflow.base.files import compute_sha256
from simulflow.base.fingerprint import analyse_code
from simulflow.base.libraries import find_versions
from simulflow.config.experiment import ROUND_TRIP_NETWORKS
from simulflow.metrics.settings import ScoringSettings
from simulflow.models.kinds import NetworkKind
from simulflow.paraphrase.settings import PivotSettings
from simulflow.workflow import parameters as records
from simulflow.workflow.dependencies import compute_revision
from simulflow.workflow.digests import (
    compute_content_digest,
    compute_digest,
    compute_metadata_digest,
)
from simulflow.workflow.inputs import compute_file_digests
from simulflow.workflow.manifest import MANIFEST_DIRECTORY
from simulflow.workflow.plan import ExperimentPlan
from simulflow.workflow.project import REPORT_ASSETS, SCRIPTS_DIRECTORY
from simulflow.workflow.system_code import (
    list_offline_code,
    list_streaming_code,
    list_training_code,
    list_unused_training_libraries,
)

Wildcards = Mapping[str, str]
BuildFunction = Callable[[Wildcards], records.RuleParameters]

# No fingerprint covers these. How a job is launched does not affect its result, and a job depends
# only on its own policy, which `extra_code` names.
EXCLUDED_CODE = (
    "simulflow.workflow.job:run_job",
    "simulflow.workflow.job:run_uncached_job",
    "simulflow.experiment.trainer:launch_training",
    "simulflow.experiment.trainer:TrainingJob",
    "simulflow.streaming.policies:POLICIES",
)


@dataclass(frozen=True)
class ParameterBuilder:
    """Has a method `build_<rule>` for each rule with parameters."""

    plan: ExperimentPlan

    def bind(self, script: str, build: BuildFunction | None = None) -> dict[str, Any]:
        """Return the `params` of the rule that runs `script` with the record from `build`.

        Snakemake compares only plain values between runs, and does not see imported code. So the
        script receives `specification`, and Snakemake compares the string `stamp`.
        """

        def specify(wildcards: Wildcards) -> records.JobSpecification:
            parameters = build(wildcards) if build else records.RuleParameters()
            return self._specify_job(script, parameters, wildcards)

        def format_stamp(wildcards: Wildcards) -> str:
            specification = specify(wildcards)
            return f"{specification.stamp} {specification.revision}"

        return {"specification": specify, "stamp": format_stamp}

    def _specify_job(
        self, script: str, parameters: records.RuleParameters, wildcards: Wildcards
    ) -> records.JobSpecification:
        sources = SCRIPTS_DIRECTORY / script, *parameters.extra_code
        code = analyse_code(*sources, excluded=EXCLUDED_CODE)
        versions = repr(find_versions(code.libraries - {*parameters.unused_libraries}))
        stamp = f"{code.digest} {versions} {parameters!r}"
        if not code.user_files:
            return records.JobSpecification(parameters, stamp, versions)
        filename = f"{compute_digest(script, sorted(wildcards.items()))}.json"
        record_path = self.plan.directory / MANIFEST_DIRECTORY / "dependencies" / filename
        revision = compute_revision(str(record_path))
        return records.JobSpecification(
            parameters, stamp, versions, code.user_files, record_path, revision
        )

    # Corpora and alignment

    def specify_download(self, wildcards: Wildcards) -> records.JobSpecification:
        """A download has no stamp, so that no change to the code repeats it."""
        location = self.plan.downloads[wildcards["key"]]
        return records.JobSpecification(records.DownloadParameters(location))

    def build_read_test_set(self, wildcards: Wildcards) -> records.ReadTestSetParameters:
        entry = self.plan.config.held_out_sets[wildcards["test"]]
        return records.ReadTestSetParameters(
            self.plan.build_held_out_sets(entry), input_identity=compute_file_digests(entry.files)
        )

    def build_read_corpus(self, wildcards: Wildcards) -> records.ReadCorpusParameters:
        corpus_id = self.plan.corpus_ids[wildcards["corpus_id"]]
        entry = self.plan.get_corpus_entries(corpus_id)[wildcards["entry"]]
        return records.ReadCorpusParameters(
            self.plan.get_languages(corpus_id),
            entry.layout,
            input_identity=compute_file_digests(entry.files),
        )

    def build_score_pairs(self, wildcards: Wildcards) -> records.ScorePairsParameters:
        corpus_id = self.plan.corpus_ids[wildcards["corpus_id"]]
        entry = self.plan.get_corpus_entries(corpus_id)[wildcards["entry"]]
        return records.ScorePairsParameters(
            self.plan.get_languages(corpus_id), entry.tokenised, self.plan.config.cleaning.form
        )

    def build_select_pairs(self, wildcards: Wildcards) -> records.SelectPairsParameters:
        corpus_id = self.plan.corpus_ids[wildcards["corpus_id"]]
        return records.SelectPairsParameters(
            self.plan.get_languages(corpus_id),
            list(self.plan.get_corpus_entries(corpus_id)),
            self.plan.config.cleaning.filters,
            held_out=self.plan.corpus_held_out,
        )

    def build_gather_rewritten(self, _: Wildcards) -> records.ScreeningParameters:
        return records.ScreeningParameters(held_out=self.plan.corpus_held_out)

    def build_alignment(self, _: Wildcards) -> records.AlignmentRuleParameters:
        return records.AlignmentRuleParameters(self.plan.config.alignment)

    def build_finish_cleaning(self, wildcards: Wildcards) -> records.FinishCleaningParameters:
        corpus_id = self.plan.corpus_ids[wildcards["corpus_id"]]
        return records.FinishCleaningParameters(
            self.plan.config.alignment,
            self.plan.get_languages(corpus_id),
            self.plan.config.cleaning.filters,
            input_identity=compute_file_digests(self.plan.get_link_files(corpus_id).values()),
        )

    # Paraphrases and style

    def build_extract_phrases(self, wildcards: Wildcards) -> records.ExtractPhrasesParameters:
        has_slots = wildcards["table"] == "patterns"
        return records.ExtractPhrasesParameters(self.plan.config.phrases.max_length, has_slots)

    def build_paraphrases(self, wildcards: Wildcards) -> records.ParaphrasesParameters:
        config, rating_files = self.plan.config, self.plan.list_rating_files(wildcards["kind"])
        return records.ParaphrasesParameters(
            config.paraphrases or PivotSettings(),
            "source" if wildcards["kind"] == "source" else "target",
            config.ratings.layout if config.ratings and rating_files else None,
            input_identity=compute_file_digests(rating_files),
        )

    def build_augment(self, wildcards: Wildcards) -> records.AugmentParameters:
        return records.AugmentParameters(float(wildcards["share"]))

    def build_read_style(self, wildcards: Wildcards) -> records.ReadStyleParameters:
        entry = self.plan.style_data[wildcards["name"]]
        return records.ReadStyleParameters(
            entry.layout,
            held_out=self.plan.style_held_out,
            input_identity=compute_file_digests(entry.files),
        )

    def build_round_trip(self, _: Wildcards) -> records.ScreeningParameters:
        names = ROUND_TRIP_NETWORKS.values()
        return records.ScreeningParameters(
            held_out=self.plan.style_held_out,
            input_identity=self._digest_user_models(names),
            extra_code=[source for name in names for source in list_offline_code(self.plan, name)],
        )

    def build_learn_style(self, _: Wildcards) -> records.LearnStyleParameters:
        style = self.plan.config.style
        return records.LearnStyleParameters(
            self.plan.config.target,
            style.negations if style else None,
            style.language_model if style else None,
            input_identity=self._identify_style_language_model(),
        )

    def build_retune_style(self, wildcards: Wildcards) -> records.TeacherParameters:
        name = wildcards["system"]
        return records.TeacherParameters(
            self.plan.systems[name],
            self.plan.config.distillation.beam,
            input_identity=(
                self._digest_user_models([name]),
                self._identify_style_language_model(),
            ),
            extra_code=list_offline_code(self.plan, name),
        )

    def build_restyle(self, _: Wildcards) -> records.RuleParameters:
        return records.RuleParameters(input_identity=self._identify_style_language_model())

    def build_read_adaptation(self, wildcards: Wildcards) -> records.ReadAdaptationParameters:
        entry = self.plan.trained_systems[wildcards["system"]].adapt
        assert entry
        return records.ReadAdaptationParameters(
            self.plan.get_languages(),
            entry.layout,
            self.plan.config.cleaning.form,
            held_out=self.plan.style_held_out,
            input_identity=compute_file_digests(entry.files),
        )

    # Images and training

    def build_image_features(self, _: Wildcards) -> records.ImageFeaturesParameters:
        images = self.plan.config.images
        files = filter(None, [images.photos, *self.plan.photo_lists])
        model_paths = (Path(name).expanduser() for name in (images.classifier, images.detector))
        return records.ImageFeaturesParameters(
            images.vision,
            input_identity=(
                compute_file_digests(files, compute_metadata_digest),
                list(map(compute_content_digest, model_paths)),
            ),
        )

    def build_image_table(self, _: Wildcards) -> records.ImageTableParameters:
        plan = self.plan
        return records.ImageTableParameters(
            {name: entry.layout for name, entry in plan.image_entries.items()},
            input_identity=compute_file_digests([*plan.image_lists, *plan.image_source_files]),
        )

    def build_vocabulary(self, _: Wildcards) -> records.VocabularyParameters:
        return records.VocabularyParameters(self.plan.config.vocabulary.size)

    def build_examples(self, wildcards: Wildcards) -> records.ExamplesParameters:
        variant = self.plan.variants[wildcards["variant"]]
        return records.ExamplesParameters(
            variant.is_reversed,
            variant.noise,
            input_identity=self._digest_user_models(filter(None, [variant.vocabulary_owner])),
        )

    def build_folder_rescorers(self, wildcards: Wildcards) -> records.RuleParameters:
        digests = self._digest_user_models([wildcards["system"]])
        return records.RuleParameters(input_identity=digests)

    def build_pretrained(self, wildcards: Wildcards) -> records.PretrainedParameters:
        system = self.plan.pretrained_systems[wildcards["system"]]
        return records.PretrainedParameters(
            system.huggingface,
            system.prompt,
            self.plan.get_languages(),
            input_identity=_identify_local_model(system.huggingface),
        )

    def build_train(self, wildcards: Wildcards) -> records.TrainParameters:
        plan, name = self.plan, wildcards["system"]
        system, resources = plan.trained_systems[name], plan.config.resources
        source, target = plan.get_languages()
        return records.TrainParameters(
            kind=cast(NetworkKind, plan.get_kind(name)),
            architecture=system.model,
            settings=system.training,
            languages=(target, source) if plan.get_variant(name).is_reversed else (source, target),
            is_start_optional=not system.start_from,
            uses_fairseq=system.uses_fairseq,
            fairseq_options=system.fairseq_options,
            fairseq_environment=resources.fairseq_environment,
            cpu_processes=resources.cpu_processes,
            checkpoint_seconds=60 * resources.checkpoint_minutes,
            input_identity=self._digest_user_models(plan.list_initial_networks(name)),
            extra_code=list_training_code(plan, name),
            unused_libraries=list_unused_training_libraries(plan, name),
        )

    def build_distil(self, wildcards: Wildcards) -> records.DistilParameters:
        name, is_in_source_order = wildcards["system"], wildcards["origin"] == "streamed"
        return records.DistilParameters(
            self.plan.systems[name],
            self.plan.config.distillation.beam,
            self.plan.config.distillation.runtime,
            is_in_source_order,
            input_identity=self._digest_user_models([name]),
            extra_code=list_offline_code(self.plan, name),
            unused_libraries=[] if is_in_source_order else ["sacrebleu"],
        )

    # Evaluation and the report

    def build_recognise(self, wildcards: Wildcards) -> records.RecogniseParameters:
        config, listener = self.plan.config, wildcards["listener"]
        entry = config.held_out_sets[wildcards["test"]]
        model_name = self.plan.get_recogniser_name(listener)
        return records.RecogniseParameters(
            model_name,
            config.source,
            is_translating=listener in self.plan.recogniser_systems,
            settings=config.speech.listener_settings,
            runtime=config.speech.runtime,
            input_identity=(
                compute_file_digests(filter(None, [entry.audio, entry.segments])),
                _identify_local_model(model_name),
            ),
        )

    def build_try_settings(self, wildcards: Wildcards) -> records.TrySettingsParameters:
        name = wildcards["system"]
        scoring = self._get_tuning_scoring(name)
        return records.TrySettingsParameters(
            self.plan.systems[name],
            self.plan.config.evaluation.runtime,
            self._describe_set(name, "dev"),
            self.plan.config.systems[name].sweep,
            scoring,
            input_identity=(self._identify_decoding(name, "dev"), _identify_comet_models(scoring)),
            extra_code=[*list_streaming_code(self.plan, name), *scoring.plugins],
        )

    def build_tune(self, wildcards: Wildcards) -> records.TuneParameters:
        run = self.plan.config.systems[wildcards["system"]]
        scoring = self._get_tuning_scoring(run.name)
        return records.TuneParameters(
            run.system.policy,
            run.budget,
            scoring,
            run.untuned_settings,
            input_identity=self._digest_user_models([run.name]),
            extra_code=scoring.plugins,
        )

    def build_stream(self, wildcards: Wildcards) -> records.StreamParameters:
        config, name, set_name = self.plan.config, wildcards["system"], wildcards["test"]
        return records.StreamParameters(
            self.plan.systems[name],
            config.evaluation.runtime,
            self._describe_set(name, set_name),
            untried_sweep=[] if "dev" in self.plan.list_sets(name) else config.systems[name].sweep,
            curve_points=config.evaluation.curve_points,
            input_identity=self._identify_decoding(name, set_name),
            extra_code=list_streaming_code(self.plan, name),
        )

    def build_score(self, wildcards: Wildcards) -> records.ScoreParameters:
        scoring, set_name = self.plan.config.scoring, wildcards["test"]
        return records.ScoreParameters(
            self._describe_set(wildcards["system"], set_name),
            scoring,
            input_identity=(self._digest_segments(set_name), _identify_comet_models(scoring)),
            extra_code=scoring.plugins,
        )

    def build_report(
        self, raw_config: dict[str, Any], protected_paths: Iterable[Path], jobs: Iterable[Any]
    ) -> records.ReportParameters:
        """`jobs` are all of Snakemake's, including those of a workflow that uses this module."""
        plan, config = self.plan, self.plan.config
        displayed = {k: v for k, v in raw_config.items() if k not in ("name", "resources")}
        return records.ReportParameters(
            name=config.name,
            description=config.description,
            languages=plan.get_languages(),
            is_synthetic=config.is_synthetic,
            displayed_config=json.loads(json.dumps(displayed, default=str)),
            baseline=plan.baseline,
            runs_by_system=plan.runs_by_system,
            tests_by_system={name: plan.list_tests(name) for name in plan.runs_by_system},
            budget=config.scoring.validate_budget(config.defaults.budget),
            scoring=config.scoring,
            cleaned_source_languages=[plan.get_languages(c)[0] for c in plan.cleaned_corpora],
            protected_paths=list(protected_paths),
            needed_paths=[Path(str(file)) for job in jobs for file in (*job.input, *job.output)],
            input_identity=list(map(compute_sha256, REPORT_ASSETS)),
            extra_code=config.scoring.plugins,
        )

    def _get_tuning_scoring(self, name: str) -> ScoringSettings:
        return self.plan.config.scoring.restrict_for_tuning(self.plan.config.systems[name].budget)

    def _describe_set(self, name: str, set_name: str) -> records.SetDescription:
        entry = self.plan.config.held_out_sets[set_name]
        return records.SetDescription(
            set_name,
            first_line=entry.lines[0] if entry.lines else 1,
            is_unsegmented=entry.condition == "stream",
            is_speech_translated=name in self.plan.recogniser_systems,
        )

    def _identify_decoding(self, name: str, set_name: str) -> object:
        """What affects the output of `name` on a set, apart from its code and tracked inputs."""
        system = self.plan.systems[name]
        recorded_files = self.plan.list_recorded_files(name, set_name)
        return (
            system.policy if self.plan.has_network(name) or recorded_files else system,
            self._digest_user_models([name]),
            compute_file_digests(recorded_files),
            self._digest_segments(set_name),
        )

    def _digest_segments(self, set_name: str) -> list[str]:
        segments = self.plan.config.held_out_sets[set_name].segments
        return compute_file_digests([segments] if segments else [])

    def _digest_user_models(self, names: Iterable[str]) -> list[str]:
        """The digests of the model directories that the user supplies for these systems."""
        directories = filter(None, map(self.plan.get_model_directory, names))
        return list(map(compute_content_digest, directories))

    def _identify_style_language_model(self) -> object:
        style = self.plan.config.style
        return style and style.language_model and _identify_local_model(style.language_model)


def _identify_comet_models(scoring: ScoringSettings) -> object:
    return list(map(_identify_local_model, scoring.comet_models))


def _identify_local_model(name: str) -> tuple[str, str] | None:
    """The path and digest of a Hugging Face model's directory, or None if `name` is a hub name."""
    path = Path(name).expanduser()
    return (str(path.resolve()), compute_content_digest(path)) if path.exists() else None

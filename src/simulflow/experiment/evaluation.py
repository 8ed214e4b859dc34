"""Streams a test set through a system in shards, then merges the shards and scores them."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simulflow.base.files import read_json, write_atomically
from simulflow.base.progress import track_progress
from simulflow.base.tables import Shard
from simulflow.errors import require
from simulflow.experiment.evaluated import DecodingValues, EvaluatedSystem, EvaluationSet
from simulflow.experiment.results import (
    PHOTOS_SUFFIX,
    SHUFFLED_SUFFIX,
    TUNED_SETTING,
    RunResult,
    compute_text_digest,
    write_scores,
)
from simulflow.experiment.talks import segment_captions, write_talk_logs
from simulflow.experiment.transcripts import UpdatesByTalk
from simulflow.experiment.tuning import Trial, format_settings, select_pareto_frontier
from simulflow.metrics.builtin import METRICS
from simulflow.metrics.metric import compute_ratio
from simulflow.metrics.paraphrase_matches import read_meteor_paraphrases
from simulflow.metrics.scores import evaluate_sentences
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.settings import ScoringSettings
from simulflow.metrics.streams import resegment_stream
from simulflow.text.lines import read_lines
from simulflow.traces.simuleval import write_log
from simulflow.traces.trace import MAX_TRACE_CHARACTERS, Trace, parse_trace
from simulflow.traces.updates import Update


class _SettingOutput(NamedTuple):
    """What one setting produced on a test set, or on its lines with photos."""

    set_suffix: str  # Empty, PHOTOS_SUFFIX or SHUFFLED_SUFFIX.
    setting_name: str
    decoding: str  # The result of `format_settings`.
    lines: EvaluationSet
    segment: Callable[[list[str]], list[ScoredSentence]]  # One sentence per given reference line.


def select_test_settings(
    tuning_path: Path,
    first_seed_tuning_path: Path,
    untried_sweep: Sequence[DecodingValues],
    curve_points: int,
) -> dict[str, DecodingValues]:
    """Return the tuned settings and up to `curve_points` others, by name.

    The others come from the first seed's Pareto frontier on the dev set, so that each point of the
    curve is a mean over all seeds. Without dev trials they come from `untried_sweep`.
    """
    tuning = read_json(first_seed_tuning_path)
    if trials := [Trial(**trial) for trial in tuning["trials"]]:
        frontier = select_pareto_frontier(trials, curve_points)
        curve = [trial.settings for trial in frontier if trial.settings != tuning["chosen"]]
    else:
        curve = [settings for settings in untried_sweep if any(settings.values())][:curve_points]
    tuned = {TUNED_SETTING: read_json(tuning_path)["chosen"]}
    return tuned | {format_settings(settings): settings for settings in curve}


def stream_test_set(
    system: EvaluatedSystem,
    settings_by_name: dict[str, DecodingValues],
    test_set: EvaluationSet,
    shard: Shard,
    output_path: Path,
) -> None:
    """Stream a shard of `test_set` with each setting, and write the results as JSON lines."""
    if test_set.speech:
        records = _caption_talks(system, settings_by_name, test_set.speech.updates, shard)
    else:
        records = _stream_lines(system, settings_by_name, test_set, shard)
    _write_lines(output_path, (json.dumps(record) + "\n" for record in records))


def _stream_lines(
    system: EvaluatedSystem,
    settings_by_name: dict[str, DecodingValues],
    test_set: EvaluationSet,
    shard: Shard,
) -> Iterator[object]:
    """The first shard does the work that cannot be split by line."""
    is_splittable = not (test_set.is_unsegmented or system.is_recorded)
    is_first_shard, passes = shard.shard_index == 0, []
    if is_splittable:
        lines = test_set.select_lines(shard.select_range(len(test_set.sources)))
        passes = [("", name, lines) for name in settings_by_name]
        if is_first_shard and len(test_set.image_indices) > 1:
            passes.append((SHUFFLED_SUFFIX, TUNED_SETTING, _shuffle_images(test_set)))
    elif is_first_shard:
        passes = [("", name, test_set) for name in settings_by_name]
    stream_text = system.open_for_text()
    for set_suffix, name, lines in passes:
        settings = settings_by_name[name]
        traces = stream_text(settings, lines)
        for trace in track_progress(traces, f"streaming with {name}", len(lines.sources)):
            yield set_suffix, name, format_settings(settings), trace.to_record()


def _shuffle_images(test_set: EvaluationSet) -> EvaluationSet:
    """The lines with images, permuted in one random cycle so that no line keeps its own."""
    indices = test_set.image_indices
    order = np.random.default_rng(0).permutation(indices).tolist()
    image_index_by_line = dict(zip(order, np.roll(order, 1).tolist(), strict=True))
    images = [test_set.images[image_index_by_line[index]] for index in indices]
    return replace(test_set.select_lines(indices), images=images)


def _caption_talks(
    system: EvaluatedSystem,
    settings_by_name: dict[str, DecodingValues],
    talks: UpdatesByTalk,
    shard: Shard,
) -> Iterator[object]:
    stream_speech = system.open_for_speech()
    talk_names = list(talks)[shard.shard_index :: shard.shard_count]
    for name, settings in settings_by_name.items():
        for talk in track_progress(talk_names, f"captioning with {name}", len(talk_names)):
            yield name, format_settings(settings), stream_speech(settings, {talk: talks[talk]})


def score_test_set(
    part_paths: Sequence[Path],
    test_set: EvaluationSet,
    scoring: ScoringSettings,
    paraphrases_path: Path | None,
    traces_directory: Path,
    output_path: Path,
) -> None:
    """Merge the outputs of `stream_test_set`, and write each setting's traces and scores.

    Each setting is scored against each reference, and with `scoring.joint_references` also against
    all of them together. The traces and SimulEval logs contain the first reference.
    """
    all_references = chain(*test_set.references.values())
    paraphrases = (
        read_meteor_paraphrases(paraphrases_path, all_references) if paraphrases_path else None
    )
    reference_groups = [[name] for name in test_set.references]
    if scoring.joint_references and len(reference_groups) > 1:
        reference_groups.append(list(test_set.references))
    results, metrics = [], scoring.metrics
    ratio_names = [n for n in metrics if n not in METRICS and metrics[n].formula is compute_ratio]
    merge_shards = _merge_caption_shards if test_set.speech else _merge_trace_shards
    for output in merge_shards(part_paths, test_set, scoring, traces_directory):
        for reference_names in reference_groups:
            references = [output.lines.references[name] for name in reference_names]
            sentences = output.segment(references[0])
            sentences = list(map(ScoredSentence.with_references, sentences, *references))
            summary, statistics = evaluate_sentences(sentences, scoring, paraphrases)
            result = RunResult(
                setting=output.setting_name,
                test_set=test_set.name + output.set_suffix,
                reference="+".join(reference_names),
                decoding=output.decoding,
                summary=summary,
                statistics=statistics,
                text=compute_text_digest(output.lines.sources, references),
                ratios=ratio_names,
            )
            results.append(result)
    write_scores(results, metrics, output_path)


def _merge_trace_shards(
    part_paths: Sequence[Path], test_set: EvaluationSet, scoring: ScoringSettings, directory: Path
) -> Iterator[_SettingOutput]:
    language, rate = scoring.language, scoring.speaking_rate
    for (set_suffix, name, decoding), traces in _group_traces(part_paths, test_set):
        lines = test_set.select_lines(test_set.image_indices) if set_suffix else test_set
        traces_path = directory / f"{name}{set_suffix}.jsonl"
        if test_set.is_unsegmented:
            _write_lines(traces_path, map(Trace.to_json_line, traces))
            segment = partial(
                resegment_stream, traces, lines.sources, language=language, speaking_rate=rate
            )
            yield _SettingOutput(set_suffix, name, decoding, lines, segment)
            continue
        require(
            [trace.source for trace in traces] == lines.sources,
            f"the {len(traces)} sources in the shards of test set {test_set.name} differ from its "
            f"{len(lines.sources)} lines",
        )
        sentences = [ScoredSentence.from_trace(trace, rate) for trace in traces]
        if set_suffix != PHOTOS_SUFFIX:  # Those traces are a subset of the ones without a suffix.
            first_reference = next(iter(lines.references.values()))
            paired = list(map(ScoredSentence.with_references, sentences, first_reference))
            write_log(
                map(ScoredSentence.to_instance, paired), traces_path.with_suffix(".simuleval")
            )
            traces = [
                replace(t, reference=s.reference) for t, s in zip(traces, paired, strict=True)
            ]
            _write_lines(traces_path, map(Trace.to_json_line, traces))
        yield _SettingOutput(set_suffix, name, decoding, lines, partial(_keep_segments, sentences))


def _keep_segments(sentences: list[ScoredSentence], _: list[str]) -> list[ScoredSentence]:
    return sentences


def _group_traces(
    part_paths: Sequence[Path], test_set: EvaluationSet
) -> Iterator[tuple[tuple[str, str, str], list[Trace]]]:
    """Group by set suffix, setting name and decoding. A group with shuffled photos is preceded by
    the same lines with their own photos."""
    groups: dict[tuple[str, str, str], list[Trace]] = {}
    for set_suffix, name, decoding, record in _read_records(part_paths):
        groups.setdefault((set_suffix, name, decoding), []).append(parse_trace(record))
    for (set_suffix, name, decoding), traces in groups.items():
        if set_suffix == SHUFFLED_SUFFIX:
            unshuffled = groups["", name, decoding]
            yield (PHOTOS_SUFFIX, name, decoding), [unshuffled[i] for i in test_set.image_indices]
        yield (set_suffix, name, decoding), traces


def _merge_caption_shards(
    part_paths: Sequence[Path], test_set: EvaluationSet, scoring: ScoringSettings, directory: Path
) -> Iterator[_SettingOutput]:
    speech, groups = test_set.speech, dict[tuple[str, str], UpdatesByTalk]()
    assert speech
    for name, decoding, talks in _read_records(part_paths):
        for talk, records in talks.items():
            groups.setdefault((name, decoding), {})[talk] = list(map(Update.from_record, records))
    for (name, decoding), captions in groups.items():
        write_talk_logs(speech, captions, directory / f"{name}.log")
        segment = partial(
            segment_captions, speech, captions, test_set.sources, language=scoring.language
        )
        yield _SettingOutput("", name, decoding, test_set, segment)


def _read_records(paths: Sequence[Path]) -> Iterator[Any]:
    for path in paths:
        yield from map(json.loads, read_lines(path, max_length=MAX_TRACE_CHARACTERS))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        file.writelines(lines)

"""Scores a file of traces or another tool's log, alone or against a baseline."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from simulflow.errors import SimulflowError, require
from simulflow.metrics.meteor import ParaphraseSets
from simulflow.metrics.scores import Scores, evaluate_sentences
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.settings import ScoringSettings
from simulflow.metrics.significance import estimate_differences
from simulflow.metrics.streams import resegment_stream
from simulflow.metrics.talks import is_scored_by_character, resegment_talks
from simulflow.text.lines import read_lines
from simulflow.text.normalise import normalise_text
from simulflow.text.words import split_bare_words
from simulflow.traces.simuleval import (
    LOG_FILENAME,
    Instance,
    detect_output_unit,
    get_recording_name,
    parse_instance,
)
from simulflow.traces.talks import (
    Talk,
    convert_instance_to_talk,
    find_talk_reader,
    is_talk_log,
    read_segments,
)
from simulflow.traces.trace import MAX_TRACE_CHARACTERS, Trace, parse_records, parse_trace

# Group 1 is a no-break space inside an abbreviation such as "z. B.", which OmniSTEval's published
# scores count as one word.
_WORD_SEPARATOR = re.compile(r"(?<=\b[^\W\d]\.)(\xa0)(?=[^\W\d]\.)|\s+")


@dataclass(frozen=True)
class FileScorer:
    """The work of `simulflow score`.

    Attributes:
        scoring: The metrics and their settings.
        references: Files with a line per sentence. They are scored jointly, and replace the
            references in the traces.
        sources: The source sentences of an unsegmented stream, one per line.
        paraphrases: A paraphrase table for `meteor_para`.
        segments: The segments of whole talks, in MuST-C's YAML format.
    """

    scoring: ScoringSettings
    references: Sequence[Path] = ()
    sources: Path | None = None
    paraphrases: Path | None = None
    segments: Path | None = None

    def read_sentences(self, path: Path) -> list[ScoredSentence]:
        """Read traces or a log. A directory means the SimulEval log inside it."""
        path = path / LOG_FILENAME if path.is_dir() else path
        references = [list(map(_normalise_spaces, read_lines(file))) for file in self.references]
        sentences = self._parse_file(path, references[0] if references else [])
        references = [_trim_blank_lines(lines, len(sentences)) for lines in references]
        for file, lines in zip(self.references, references, strict=True):
            require(
                len(lines) == len(sentences),
                f"{file} has {len(lines)} lines and {path} has {len(sentences)} traces",
            )
        if sentences[0].is_resegmented and sentences[0].output_unit == "char":
            # Outputs that are counted in characters have no spaces. OmniSTEval does the same.
            references = [[line.replace(" ", "") for line in lines] for lines in references]
        if not references:
            return sentences
        return list(map(ScoredSentence.with_references, sentences, *references))

    def compute_scores(
        self, sentences: list[ScoredSentence], baseline: Path | None = None
    ) -> Scores:
        """Return all scores, and with `baseline` their paired differences from that file's."""
        paraphrases, metrics = self._read_paraphrases(sentences), self.scoring.metrics
        summary, statistics = evaluate_sentences(sentences, self.scoring, paraphrases)
        scores = summary.to_columns(metrics)
        if baseline:
            baseline_sentences = self.read_sentences(baseline)
            _require_same_text(sentences, baseline_sentences, baseline)
            _, baseline_statistics = evaluate_sentences(
                baseline_sentences, self.scoring, paraphrases
            )
            gains = estimate_differences([statistics], [baseline_statistics], metrics)
            scores["against_baseline"] = {name: gain._asdict() for name, gain in gains.items()}
        return scores

    def _parse_file(self, path: Path, references: list[str]) -> list[ScoredSentence]:
        # The file is read only once, as it may be a pipe.
        lines, first_lines = read_lines(path, max_length=MAX_TRACE_CHARACTERS), []
        for line in lines:
            first_lines.append(line)
            if line.strip():
                break
        if read_talks := find_talk_reader(path, first_lines):
            talks = read_talks(path, [*first_lines, *lines])
            by_character = is_scored_by_character(self.scoring.language)
            return self._resegment_talks(path, talks, references, by_character)
        entries = list(parse_records(path, chain(first_lines, lines), self._parse_record))
        require(entries, f"{path} contains no traces")
        require(
            len(set(map(type, entries))) == 1,
            f"{path} mixes sentences, an unsegmented stream or SimulEval's instances",
        )
        if isinstance(entries[0], Instance):
            return self._convert_instances(path, entries, references)
        require(not self.segments, f"--segments is for logs of speech, and {path} contains traces")
        if isinstance(entries[0], Trace):
            return self._resegment_stream(path, entries, references)
        return entries

    def _convert_instances(
        self, path: Path, instances: list[Instance], references: list[str]
    ) -> list[ScoredSentence]:
        require(len({entry.unit for entry in instances}) == 1, f"{path} mixes text with speech")
        unit = detect_output_unit(instances, path)
        if not self.segments and not is_talk_log(instances):
            return [ScoredSentence.from_instance(instance, unit) for instance in instances]
        require(
            instances[0].unit == "ms",
            f"{path} has text sources, which can be scored only by sentence. Split whole documents "
            "into their segments before SimulEval reads them",
        )
        talks = [convert_instance_to_talk(instance, unit == "char") for instance in instances]
        return self._resegment_talks(path, talks, references, unit == "char")

    def _resegment_talks(
        self, path: Path, talks: list[Talk], references: list[str], by_character: bool
    ) -> list[ScoredSentence]:
        if not (self.segments and references):
            raise SimulflowError(
                f"{path} is a log of whole talks, which needs its segments: give --segments with "
                "their times, as in MuST-C's YAML, and --references with a line for each"
            )
        segments = read_segments(self.segments)
        references = _trim_blank_lines(references, len(segments))
        require(
            len(segments) == len(references),
            f"{self.segments} has {len(segments)} segments, and {self.references[0]} has "
            f"{len(references)} lines",
        )
        return resegment_talks(talks, segments, references, self.scoring.language, by_character)

    def _resegment_stream(
        self, path: Path, traces: list[Trace], references: list[str]
    ) -> list[ScoredSentence]:
        sources = list(map(normalise_text, read_lines(self.sources))) if self.sources else []
        sources = _trim_blank_lines(sources, len(_trim_blank_lines(references, 0)))
        references = _trim_blank_lines(references, len(sources))
        require(
            len(sources) == len(references) > 0,
            f"{path} is an unsegmented stream, which needs --sources and --references with one "
            "sentence per line",
        )
        language, rate = self.scoring.language, self.scoring.speaking_rate
        return resegment_stream(traces, sources, references, language, rate)

    def _parse_record(self, record: dict[str, Any]) -> Any:
        if "prediction" in record and "outputs" not in record:
            return parse_instance(record)
        trace = parse_trace(record)
        if trace.stream_offset is not None:
            return trace
        sentence = ScoredSentence.from_trace(trace, self.scoring.speaking_rate)
        # The intermediate outputs take most of the memory, and only user metrics read them again.
        return sentence if self.scoring.user_metrics else replace(sentence, outputs=())

    def _read_paraphrases(self, sentences: list[ScoredSentence]) -> ParaphraseSets | None:
        if not self.paraphrases:
            return None
        from simulflow.metrics.paraphrase_matches import read_meteor_paraphrases

        references = chain.from_iterable(sentence.references for sentence in sentences)
        return read_meteor_paraphrases(self.paraphrases, references)


def _normalise_spaces(reference: str) -> str:
    """Collapse each run of whitespace, since a reference's length is counted by its spaces."""
    return _WORD_SEPARATOR.sub(lambda match: match[1] or " ", reference.strip())


def _trim_blank_lines(lines: list[str], min_count: int) -> list[str]:
    """Remove trailing blank lines, but keep `min_count` lines: a reference may be blank."""
    line_count = len(lines)
    while line_count > min_count and not lines[line_count - 1].strip():
        line_count -= 1
    return lines[:line_count]


def _require_same_text(
    sentences: list[ScoredSentence], baseline: list[ScoredSentence], baseline_path: Path
) -> None:
    prefix = f"{baseline_path} is not a run on the same sentences and references"
    require(
        len(sentences) == len(baseline),
        f"{prefix}: it has {len(baseline)} sentences instead of {len(sentences)}",
    )
    for number, (a, b) in enumerate(zip(sentences, baseline, strict=True), 1):
        checks = {
            "source": _has_same_source(a, b),
            "reference": _has_same_words(a.reference, b.reference),
            "unit of latency": (a.output_unit == "char") == (b.output_unit == "char"),
        }
        for field, is_equal in checks.items():
            if not is_equal:
                raise SimulflowError(f"{prefix}: sentence {number} has another {field}")


def _has_same_source(a: ScoredSentence, b: ScoredSentence) -> bool:
    if a.unit != b.unit or abs(a.source_length - b.source_length) >= 1:
        return False
    if not (a.source and b.source):  # A log may omit its sources.
        return True
    if a.unit == "ms":
        return get_recording_name(a.source) == get_recording_name(b.source)
    return _has_same_words(a.source, b.source)


def _has_same_words(a: str, b: str) -> bool:
    return a == b or split_bare_words(normalise_text(a)) == split_bare_words(normalise_text(b))

import csv
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError
from simulflow.metrics.score_files import FileScorer
from simulflow.metrics.segmenter import find_segment_boundaries
from simulflow.metrics.settings import ScoringSettings
from tests.support.cli import invoke_cli
from tests.support.files import write_lines

REFERENCES = ["Der Laden ist offen.", "Wir kaufen Brot.", "Dann gehen wir heim."]
SEGMENTS = [f"- {{wav: day.wav, offset: {start}, duration: 8}}" for start in (0, 10, 20)]
# The time in seconds, and the displayed output of the current sentence.
OUTPUTS = [
    (4, "Der Markt"),
    (6, "Der Laden ist"),
    (9, "Der Laden ist offen."),
    (14, "Wir kaufen Brot."),
    (25, "Dann gehen"),
    (28, "Dann gehen wir heim."),
]
DELAYS = [[4, 6, 6, 9], [14, 14, 14], [25, 25, 28, 28]]


def build_simuleval_log():
    delays = [1000 * delay for row in DELAYS for delay in row]
    record = {"prediction": " ".join(REFERENCES), "delays": delays, "source_length": 28000.0}
    return [json.dumps(record | {"source": ["/audio/day.wav", "samplerate: 16000 Hz"]})]


def build_simulstream_log(word_marker="▁"):
    records, displayed = (
        [{"model_loading_time": 1}, {"id": 0, "metadata": {"wav_name": "a/day.wav"}}],
        [],
    )
    for seconds, text in OUTPUTS:
        tokens = [word_marker + word for word in text.split()]
        prefix_length = sum(a == b for a, b in zip(displayed, tokens, strict=False))
        step = {"id": 0, "total_audio_processed": seconds, "computation_time": 0.5}
        records.append(
            step
            | {
                "generated_tokens": tokens[prefix_length:],
                "deleted_tokens": displayed[prefix_length:],
            }
        )
        displayed = [] if text.endswith(".") else tokens
    return list(map(json.dumps, records))


def build_sltev_log():
    return [f"{'C' if t.endswith('.') else 'P'} {100 * s} 0 {100 * s - 50} {t}" for s, t in OUTPUTS]


def build_scorer(directory, segments=SEGMENTS, references=REFERENCES):
    files = (
        [write_lines(directory / "de", *references)],
        write_lines(directory / "segments.yaml", *segments),
    )
    return FileScorer(ScoringSettings("de"), files[0], segments=files[1])


@pytest.mark.parametrize(
    "lines",
    [build_simuleval_log(), build_simulstream_log(), build_simulstream_log(""), build_sltev_log()],
)
def test_talk_log_requires_segments_and_is_scored_by_them(tmp_path, lines):
    log = tmp_path / "log"
    log.write_bytes(("\ufeff\r\n" + "\r\n".join(lines)).encode())
    with pytest.raises(SimulflowError, match="whole talks, which needs its segments"):
        FileScorer(ScoringSettings("de")).read_sentences(log)
    sentences = build_scorer(tmp_path).read_sentences(log)
    assert [sentence.final for sentence in sentences] == REFERENCES
    for index, (sentence, delays) in enumerate(zip(sentences, DELAYS, strict=True)):
        assert sentence.delays == [1000 * (delay - 10 * index) for delay in delays]
    scores = build_scorer(tmp_path).compute_scores(sentences)
    # The first sentence's last word is late, and counts. Those at the recording's end do not.
    lags = [(4 + 4 + 2 + 3) / 4, (4 + 4 / 3 - 4 / 3) / 3, (5 + 3) / 2]
    assert scores["yaal"] == pytest.approx(1000 * sum(lags) / 3)
    assert scores["ne"] == (None if len(lines) == 1 else 1 / 11)


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u3000", "\t", "  "])
def test_whitespace_in_references_changes_no_score(tmp_path, space):
    def get_scores(references):
        scorer = build_scorer(tmp_path, references=references)
        return scorer.compute_scores(
            scorer.read_sentences(write_lines(tmp_path / "log", *build_simulstream_log()))
        )

    references = [line.replace(" ", space) for line in REFERENCES]
    assert get_scores([*references, "", space]) == get_scores(REFERENCES)


@pytest.mark.parametrize(
    ("lines", "segments", "cause"),
    [
        (
            build_simulstream_log(),
            [s.replace("day", "night") for s in SEGMENTS],
            "no recording day",
        ),
        (
            build_simulstream_log(),
            [*SEGMENTS[:2], SEGMENTS[2].replace("day", "night")],
            "0 talks of night",
        ),
        (build_simulstream_log(), SEGMENTS[:2], "2 segments, and .* 3 lines"),
        (build_simulstream_log(), ["- {wav: day.wav}"], "segment 1: it needs"),
        (build_simulstream_log(), ["- {"], "not YAML"),
        (build_simulstream_log()[2:], SEGMENTS, 'line 1: no "metadata"'),
        (
            build_simulstream_log()[:2] + build_simulstream_log()[3:],
            SEGMENTS,
            'line 3: "deleted_tokens"',
        ),
        (build_simulstream_log("Ġ"), SEGMENTS, "byte-level"),
        ([*build_sltev_log(), "P 1 2"], SEGMENTS, "line 7: expected P or C"),
        (
            build_sltev_log(),
            [*SEGMENTS[:2], SEGMENTS[2].replace("day", "night")],
            "a single recording",
        ),
    ],
)
def test_mismatched_log_and_segments_are_rejected(tmp_path, lines, segments, cause):
    with pytest.raises(SimulflowError, match=cause):
        build_scorer(tmp_path, segments).read_sentences(write_lines(tmp_path / "log", *lines))


@given(
    st.lists(st.lists(st.sampled_from(["ab", "Bc,", "cd.", "e-f", "?"]), max_size=5), min_size=1)
)
def test_output_equal_to_reference_is_resegmented_exactly(lines):
    words = [word.upper() for line in lines for word in line]
    boundaries = find_segment_boundaries(words, lines, "en")
    assert boundaries == [sum(map(len, lines[:index])) for index in range(len(lines) + 1)]


def read_published_scores(directory):
    with (directory / "published-scores.tsv").open() as file:
        for title, value in list(csv.reader(file, delimiter="\t"))[1:]:
            name = title.lower().replace("long", "").replace(" (cu)", "").replace(" (ca)", "_ca")
            yield name, pytest.approx(float(value), abs=1e-3)


def test_simuleval_log_matches_published_scores(data_directory):
    directory = data_directory / "long-form-logs/simuleval-long"
    command = "score", directory / "instances.log.gz", "--lang", "de", "--json"
    assert "--segments" in invoke_cli(*command, ok=False).err
    segments, references = directory / "ref_segments.yaml.gz", directory / "references.txt.gz"
    scores = json.loads(
        invoke_cli(*command, "--segments", segments, "--references", references).out
    )
    for name, value in read_published_scores(directory):
        assert scores[name] == value, name


def test_simulstream_log_matches_published_scores(data_directory):
    directory = data_directory / "long-form-logs/simulstream"
    files = [directory / "references.txt.gz"], directory / "ref_segments.yaml.gz"
    scorer = FileScorer(ScoringSettings("de"), files[0], segments=files[1])
    sentences = scorer.read_sentences(directory / "simulstream_log.jsonl.gz")
    scores = scorer.compute_scores(sentences)
    # OmniSTEval 0.1.10 gives these. The published ones are from before it, when each segment's end
    # was taken for the recording's.
    assert [scores["yaal"], scores["yaal_ca"]] == pytest.approx([2621.505, 2902.747], abs=1e-3)
    per_segment_scores = scorer.compute_scores(
        [replace(s, recording_end=s.source_length) for s in sentences]
    )
    for name, value in read_published_scores(directory):
        if "yaal" in name:
            assert per_segment_scores[name] == pytest.approx(value.expected, rel=2e-4), name
        else:
            assert scores[name] == value, name

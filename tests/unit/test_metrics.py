import json
import random
import subprocess
import sys
from functools import cache
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError
from simulflow.metrics import quality
from simulflow.metrics.builtin import METRICS
from simulflow.metrics.scores import score_sentences
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.settings import ScoringSettings
from simulflow.metrics.streams import resegment_stream
from simulflow.text.words import join_words, split_bare_words
from simulflow.traces.trace import Trace
from tests.support.cli import invoke_cli, run_cli
from tests.support.files import write_lines
from tests.support.paths import REPOSITORY_ROOT

output_histories = st.lists(st.lists(st.sampled_from("abcd"), max_size=9), min_size=1, max_size=6)
# Delays and reference length, then AL, LAAL, AP, DAL and ATD from SimulEval 1.1.4, and YAAL, for 6
# source words.
SIMULEVAL_CASES = [
    ([3, 4, 5, 6, 6, 6], 6, 3.0, 3.0, 0.833, 3.0, 3.0, 3.0),
    ([6, 6, 6, 6, 6, 6], 6, 6.0, 6.0, 1.0, 6.0, 6.0, None),
    ([1, 2, 3, 4, 5, 6, 6, 6], 6, 1.0, 1.625, 0.917, 1.781, 1.375, 1.5),
    ([2, 2, 5, 5], 6, 2.0, 2.0, 0.389, 2.0, 2.5, 2.0),
    ([1, 1, 1, 4, 4, 6, 6], 5, -0.167, 0.690, 0.767, 1.327, 2.286, 0.486),
]


def build_sentence(outputs, reference=None):
    return ScoredSentence.from_trace(Trace("w " * len(outputs), outputs, reference))


def build_append_only_sentence(delays, length):
    return build_sentence(["x " * sum(d <= t for d in delays) for t in range(1, 7)], "x " * length)


@cache
def compute_levenshtein(a, b):
    if not a or not b:
        return len(a) + len(b)
    substitution = compute_levenshtein(a[1:], b[1:]) + (a[0] != b[0])
    return min(compute_levenshtein(a[1:], b) + 1, compute_levenshtein(a, b[1:]) + 1, substitution)


@pytest.mark.parametrize("row", SIMULEVAL_CASES)
def test_latency_matches_simuleval(row):
    scores = score_sentences([build_append_only_sentence(*row[:2])], "en")
    assert [scores[name] for name in ("al", "laal", "ap", "dal", "atd", "yaal")] == pytest.approx(
        row[2:], abs=1e-3
    )


def test_corpus_latency_is_the_mean_over_sentences_with_an_output():
    scores = score_sentences(
        [
            *(build_append_only_sentence(*row[:2]) for row in SIMULEVAL_CASES),
            build_sentence(["", ""], "x"),
        ],
        "en",
    )
    actual = [scores[name] for name in ("al", "laal", "ap", "dal", "atd", "yaal", "empty_outputs")]
    assert actual == pytest.approx([2.367, 2.663, 0.781, 2.822, 3.032, 1.7464, 1], abs=1e-3)


def test_flicker_of_worked_example():
    example = build_sentence(["a b c", "a x c d e", "a x y c d e f g"])
    scores = score_sentences([example], "en")
    assert (scores["ne"], scores["ncne"], scores["ncne_rev"]) == (5 / 8, 6 / 8, 2 / 8)
    assert example.delays == [1, 2, 3, 3, 3, 3, 3, 3]


@given(output_histories)
def test_flicker_and_delays_follow_their_definitions(outputs):
    outputs = list(map(tuple, outputs))
    sentence, steps = (
        build_sentence([" ".join(o) for o in outputs]),
        list(pairwise(outputs)),
    )
    erased = sum(len(a) - max(k for k in range(len(a) + 1) if a[:k] == b[:k]) for a, b in steps)
    edits = sum(compute_levenshtein(a, b) for a, b in steps)
    revisions = sum(min(compute_levenshtein(a, b[:k]) for k in range(len(b) + 1)) for a, b in steps)
    assert sentence.flicker == (erased, edits, revisions)
    assert revisions <= min(erased, edits) and (revisions == 0) == (erased == 0)
    final = outputs[-1]
    assert sentence.delays == [
        min(t + 1 for t in range(len(outputs)) if all(o[:j] == final[:j] for o in outputs[t:]))
        for j in range(1, len(final) + 1)
    ]


@given(st.lists(st.lists(st.integers(1, 6), max_size=9).map(sorted), min_size=1, max_size=4))
def test_vectorised_latency_follows_definitions(rows):
    def compute_mean(values):
        return sum(values) / len(values) if values else None

    def compute_expected(d):
        lags = [delay - j * 6 / max(len(d), 5) for j, delay in enumerate(d)]
        adjusted_delays, ends, token_delays = [d[0]], [0], []
        for delay in d[1:]:
            adjusted_delays.append(max(delay, adjusted_delays[-1] + 6 / len(d)))
        for j, delay in enumerate(d, 1):
            written = d.index(delay)
            ends.append(max(delay, ends[-1]) + 1)
            surplus = max(0, written - (d[written - 1] if written else 0))
            token_delays.append(ends[-1] - min(j - surplus, delay))
        early = sum(delay < 6 for delay in d)
        dal = [e - j * 6 / len(d) for j, e in enumerate(adjusted_delays)]
        return list(map(compute_mean, (lags[: early + 1], lags[:early], dal, token_delays)))

    scores, table = (
        score_sentences([build_append_only_sentence(d, 5) for d in rows], "en"),
        [compute_expected(d) for d in rows if d],
    )
    for index, name in enumerate(("laal", "yaal", "dal", "atd")):
        assert scores[name] == pytest.approx(
            compute_mean([row[index] for row in table if row[index] is not None])
        )


def test_computation_aware_latency_queues_updates():
    def compute_laal_ca(ms):
        trace = Trace("a b c", ["x", "x y", "x y z"], "x y z", ms)
        return score_sentences([ScoredSentence.from_trace(trace, speaking_rate=60)], "en")[
            "laal_ca"
        ]

    assert (
        compute_laal_ca([0, 0, 0]),
        compute_laal_ca([100, 100, 100]),
        compute_laal_ca(None),
    ) == (1000, 1100, None)
    assert compute_laal_ca([1500, 100, 100]) == pytest.approx((2500 + 1600 + 1100) / 3)


def test_one_early_word_is_degenerate():
    flags = [
        score_sentences([build_append_only_sentence(d, 6)], "en")["degenerate"]
        for d in ([1, *[6] * 5], [2, 3, 4, 5, 6, 6])
    ]
    assert flags == [True, False]


def test_undefined_scores_are_null():
    scores = score_sentences([build_sentence(["", ""])], "en")
    assert all(scores[name] is None for name in METRICS.keys() - {"empty_outputs", "frozen"})


def test_bleu_handles_length_mismatch_language_codes_and_blank_references():
    with pytest.raises(SimulflowError, match="2 outputs against 1"):
        quality.compute_corpus_bleu(["a", "b"], ["a"], "en")
    text = "今天我们去河边散步"
    assert quality.compute_corpus_bleu([text], [text], "zh-CN") == pytest.approx(100)
    assert quality.compute_corpus_bleu([text], [text], "JA") == pytest.approx(100)
    sentences = [
        build_sentence(["we eat warm bread"], "we eat warm bread"),
        build_sentence(["x y z"], " "),
    ]
    assert score_sentences(sentences, "en")["bleu"] == pytest.approx(100)


@given(
    output_histories.map(lambda texts: [s for words in texts for s in [words] * (len(words) + 1)])
)
def test_frozen_follows_its_definition(outputs):
    texts = ["", *(" ".join(words) for words in outputs)]
    is_frozen = any(len(set(texts[index : index + 6])) == 1 for index in range(len(texts) - 5))
    others = [build_sentence(["a", "a b"]), build_sentence([])]
    assert score_sentences([build_sentence(texts[1:]), *others], "en")["frozen"] == (
        50 if is_frozen else 0
    )


def test_passes_are_counted_per_source_word():
    traces = [Trace("a b c", ["x"] * 3, passes=9), Trace("a", ["x"], passes=1)]
    assert score_sentences(map(ScoredSentence.from_trace, traces), "en")["passes"] == 2.5
    assert score_sentences([build_sentence(["x"])], "en")["passes"] is None


def test_computation_aware_scores_need_every_sentence_timed():
    traces = [Trace("a", ["x"], ms=[5]), Trace("a", ["x"])]
    assert score_sentences(map(ScoredSentence.from_trace, traces), "en")["laal_ca"] is None


def test_stream_is_scored_by_long_yaal():
    """Words that come after their own sentence count, until the whole stream has ended."""
    outputs = ["", "a", "a b", "a b c", "a b c d"]
    trace = Trace("1 2 3 4 5", outputs, ms=[0] * 5, stream_offset=0, passes=10)
    scores = score_sentences(
        resegment_stream([trace], ["1 2", "3 4 5"], ["a b", "c d"], "en"), "en"
    )
    first, second = ((2 - 0) + (3 - 1)) / 2, 4 - 2
    assert scores["yaal"] == pytest.approx((first + second) / 2)
    assert scores["yaal_ca"] == pytest.approx(400 * scores["yaal"])
    assert (scores["passes"], scores["frozen"], scores["degenerate"]) == (2, 0, None)


def test_thai_that_is_only_appended_does_not_flicker():
    text = "วันนี้เราจะไปเดินเล่นริมแม่น้ำ"
    sentence = build_sentence([text[:end] for end in range(1, len(text) + 1)])
    assert sentence.flicker.erased == 0
    assert sentence.delays == list(accumulate(map(len, split_bare_words(text))))


def test_edit_encoded_trace_scores_like_plain_trace(monkeypatch):
    rng, words, outputs = random.Random(0), [], []
    for _ in range(400):
        words[max(0, len(words) - rng.choice([0, 0, 1, 3])) :] = rng.choices(["a", "bc", "好"], k=2)
        outputs.append(join_words(words))
    compact = build_sentence(outputs)
    monkeypatch.setattr("simulflow.traces.trace.MAX_LISTED_OUTPUTS", 1000)
    expanded = build_sentence(outputs)
    assert type(expanded.outputs) is list and type(compact.outputs) is not list
    assert compact == expanded and expanded.flicker.erased


def test_chinese_latency_counts_characters():
    assert build_sentence(["今天", "今天我们 OK"]).delays == [1, 1, 2, 2, 2]


def test_score_command_accepts_bom_crlf_and_pipe(tmp_path):
    line = json.dumps(
        {"source": "a b", "reference": "x y z w", "outputs": ["x", "x y z w"], "metadata": 1}
    )
    expected = invoke_cli("score", write_lines(tmp_path / "a", line), "--lang", "en", "--json").out
    (tmp_path / "b").write_bytes(f"\ufeff\r\n{line.replace('source', 'Source')}\r\n \r\n".encode())
    assert invoke_cli("score", tmp_path / "b", "--lang", "EN-us", "--json").out == expected
    assert run_cli("score", "/dev/stdin", "--lang", "en", "--json", stdin=line).out == expected
    assert json.loads(expected)["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "one JSON object"),
        ('{"source": "a b", "outputs": ["x"]}', "1 entries for 2 source words"),
        ('{"source": "a", "outputs": [1]}', "list of strings"),
        ('{"source": "a", "outputs": ["x"], "format_version": 3}', "format version 3"),
    ],
)
def test_invalid_trace_error_names_line(tmp_path, line, cause):
    message = invoke_cli(
        "score", write_lines(tmp_path / "t", "", line), "--lang", "en", ok=False
    ).err
    assert "line 2" in message and cause in message


EXAMPLE_METRICS = REPOSITORY_ROOT / "examples/my_metrics.py"


def test_the_example_metrics_get_intervals_and_paired_tests(tmp_path):
    def write_traces(name, *texts):
        traces = [Trace(f"um {index} Uhr", [s.format(index) for s in texts]) for index in range(20)]
        return write_lines(tmp_path / name, *map(Trace.to_json_line, traces))

    system_path, baseline_path = (
        write_traces("a", "at", "at {}", "at {}"),
        write_traces("b", "", "", "at 7"),
    )
    options = [
        "--metric",
        f"{EXAMPLE_METRICS}:first_word",
        "--metric",
        f"{EXAMPLE_METRICS}:numbers_kept",
    ]
    result = invoke_cli(
        "score", system_path, "--lang", "en", "--baseline", baseline_path, *options, "--json"
    )
    scores = json.loads(result.out)
    assert (scores["first_word"], scores["numbers_kept"], scores["numbers_kept_low"]) == (
        1,
        100,
        100,
    )
    gains = scores["against_baseline"]
    assert (gains["first_word"]["difference"], gains["numbers_kept"]["difference"]) == (-2, 95)
    assert 0 < gains["numbers_kept"]["low"] < 95 and gains["numbers_kept"]["p"] < 0.01


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def mine(s):\n    return 1 / 0", "failed at line 3: ZeroDivisionError"),
        ("def mine(s):\n    return 'good'", "failed: ValueError"),
        ("def mine(s):\n    return float('inf')", "must return a finite number"),
        ("mine = Metric(lambda sentences: [])", "for each sentence"),
        ("mine = Metric(lambda sentences: [[1, 2, 3]])", "failed: TypeError"),
        ("mine = Metric.mean(len, better='up')", "better must be"),
        ("mine = 3", "must be a function"),
    ],
)
def test_faulty_user_metric_raises_clear_error(tmp_path, code, cause):
    file = write_lines(tmp_path / "my.py", "from simulflow.metrics.metric import Metric", code)
    with pytest.raises(SimulflowError, match=cause):
        score_sentences(
            [build_sentence(["x"])], ScoringSettings("en", user_metrics=(f"{file}:mine",))
        )


@pytest.mark.parametrize("name", ["my.py:bleu", "my.py:system", "my.py:ne_low", "bleu"])
def test_user_metric_rejects_reserved_name(name):
    with pytest.raises(SimulflowError, match=name):
        ScoringSettings("en", user_metrics=(name,))


def test_settings_import_no_large_libraries():
    code = "import sys, simulflow.metrics.settings as s\n"
    code += "s.ScoringSettings('de').check_dependencies(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numba", "sacrebleu", "pyarrow"} & set(modules)

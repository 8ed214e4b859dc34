import json
import random
import sys

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError, __version__
from simulflow.metrics.builtin import METRICS
from simulflow.metrics.metric import build_mean_statistics
from simulflow.metrics.scores import evaluate_sentences, score_sentences
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.settings import ScoringSettings
from simulflow.metrics.significance import estimate_differences, estimate_scores
from simulflow.metrics.tokenisers import get_default_tokeniser
from simulflow.traces.trace import Trace
from tests.support.cli import invoke_cli
from tests.support.files import write_lines

texts = st.lists(
    st.sampled_from([*"aab1.,-é好  \n", "&amp;", "the ", "3.5", "-\n"]), max_size=25
).map("".join)


BLEU, MEAN = {"bleu": METRICS["bleu"]}, {"laal": METRICS["laal"]}


def build_sentences(outputs, *references):
    return [
        ScoredSentence(o, tuple(sentence_references), 1, [])
        for o, *sentence_references in zip(outputs, *references, strict=True)
    ]


@given(
    st.lists(st.tuples(texts, texts.filter(str.strip), texts, texts), min_size=1, max_size=5),
    st.integers(1, 3),
    st.sampled_from(["13a", "zh", "char", "intl", "none", "ja-mecab", "ko-mecab"]),
)
def test_bleu_and_chrf_equal_sacrebleus(rows, count, tokeniser):
    outputs, *references = list(zip(*rows, strict=True))[: 1 + count]
    scores = score_sentences(
        build_sentences(outputs, *references), ScoringSettings("en", tokeniser)
    )
    reference_streams = [[line.strip() or None for line in lines] for lines in references]
    for name, metric in {
        "bleu": sacrebleu.BLEU(tokenize=tokeniser),
        "chrf": sacrebleu.CHRF(),
    }.items():
        expected = metric.corpus_score(outputs, reference_streams).score
        assert (scores[name] or 0) == pytest.approx(expected, abs=1e-6)
        signature = f"{metric.get_signature()}|counts:simulflow-{__version__}"
        assert scores[f"{name}_signature"] == signature


def test_default_tokeniser_depends_on_language():
    expected = {
        "13a": ["de", "ar", "hi", "vi"],
        "zh": ["zh", "zh-TW", "cmn", "yue", "wuu", "lzh"],
        "ja-mecab": ["ja", "jpn"],
        "ko-mecab": ["ko-KR"],
        "char": ["th", "lo", "km", "my", "bo", "dz", "shn"],
    }
    for tokeniser, languages in expected.items():
        assert list(map(get_default_tokeniser, languages)) == [tokeniser] * len(languages)


def test_missing_mecab_fails_dependency_check(monkeypatch):
    monkeypatch.setitem(sys.modules, "mecab_ko", None)
    with pytest.raises(SimulflowError, match=r"mecab_ko is missing.*pip install"):
        ScoringSettings("ko").check_dependencies()
    ScoringSettings("ko", "char").check_dependencies()


def test_the_command_takes_a_tokeniser_and_several_references(tmp_path):
    trace = write_lines(tmp_path / "t", Trace("w", ["we eat warm bread now"]).to_json_line())
    a, b = (
        write_lines(tmp_path / "a", "we eat warm bread"),
        write_lines(tmp_path / "b", "eat warm bread now"),
    )
    command = "score", trace, "--lang", "en", "--references", a, "--references", b, "--tokeniser"
    scores = json.loads(invoke_cli(*command, "intl", "--json").out)
    assert scores["bleu"] == pytest.approx(100)
    assert "nrefs:2" in scores["bleu_signature"] and "tok:intl" in scores["bleu_signature"]
    assert "must be one of 13a" in invoke_cli(*command, "moses", ok=False).err


def test_scores_ignore_unicode_normal_form():
    assert (
        score_sentences(
            build_sentences(["wir gehen u\u0308ber sie"], ["wir gehen über sie"]), "de"
        )["chrf"]
        == 100
    )


def build_noisy_sentences(count, error_rate, seed):
    rng = random.Random(seed)
    references = [" ".join(f"w{(index + n) % 50}" for n in range(9)) for index in range(count)]
    outputs = [
        " ".join("x" if rng.random() < error_rate else w for w in line.split())
        for line in references
    ]
    return build_sentences(outputs, references)


def test_many_blocks_of_sentences_equal_sacrebleu():
    sentences = build_noisy_sentences(2500, 0.2, 0)
    expected = sacrebleu.corpus_bleu(
        [s.final for s in sentences], [[s.reference for s in sentences]]
    )
    assert score_sentences(sentences, "en")["bleu"] == pytest.approx(expected.score)


def sample_normal_runs(rng, seeds=1, seed_sd=0.0, shift=0.0):
    """Return a run per seed of a mean over 50 sentences, whose true value is `shift`."""
    means = rng.normal(shift, seed_sd, seeds)
    return [{"laal": build_mean_statistics(rng.normal(mean, 1, 50))} for mean in means]


@pytest.mark.slow
def test_bleu_intervals_have_nominal_coverage():
    population = evaluate_sentences(build_noisy_sentences(3000, 0.2, 0), ScoringSettings("en"))[1][
        "bleu"
    ]
    truth, rng = (
        estimate_scores([{"bleu": population}], BLEU)["bleu"].value,
        np.random.default_rng(0),
    )
    runs = [
        estimate_scores([{"bleu": rng.choice(population, 100)}], BLEU)["bleu"] for _ in range(300)
    ]
    assert 0.91 < np.mean([run.low <= truth <= run.high for run in runs]) < 0.98
    observed_sd = np.std([run.value for run in runs])
    assert np.mean([run.standard_error for run in runs]) == pytest.approx(observed_sd, rel=0.1)


@pytest.mark.slow
def test_p_value_is_uniform_under_null_hypothesis():
    rng = np.random.default_rng(0)
    p_values = [
        estimate_differences(sample_normal_runs(rng), sample_normal_runs(rng), MEAN)["laal"].p
        for _ in range(200)
    ]
    assert (
        0.02 < np.mean(np.less(p_values, 0.05)) < 0.1
        and 0.4 < np.mean(np.less(p_values, 0.5)) < 0.6
    )


@pytest.mark.slow
def test_seed_resampling_controls_false_positives():
    rng = np.random.default_rng(0)

    def compute_rejection_rate(count, shift=0.0):
        pairs = [
            (sample_normal_runs(rng, count, 0.4, shift), sample_normal_runs(rng, count, 0.4))
            for _ in range(60)
        ]
        return np.mean([estimate_differences(*pair, MEAN)["laal"].p < 0.05 for pair in pairs])

    assert (
        compute_rejection_rate(1) > 0.35
        and compute_rejection_rate(3) < 0.15
        and compute_rejection_rate(3, shift=1.5) > 0.9
    )


def test_estimate_has_mean_and_sd_of_seeds():
    runs = [{"laal": build_mean_statistics([value] * 4)} for value in (1, 2, 6)]
    estimate = estimate_scores(runs, MEAN)["laal"]
    assert estimate == pytest.approx((3, 1, 6, np.std([1, 2, 6], ddof=1)))
    assert estimate_differences(runs, runs, MEAN, pair_seeds=True)["laal"] == (0, 0, 0, 1)


def test_paired_test_detects_small_consistent_gain():
    better, worse = (
        evaluate_sentences(build_noisy_sentences(300, error_rate, 0), ScoringSettings("en"))
        for error_rate in (0.2, 0.21)
    )
    gain, same = (
        estimate_differences([better[1]], [other[1]], BLEU)["bleu"] for other in (worse, better)
    )
    assert 0 < gain.low < gain.difference < gain.high < 4 and gain.p < 0.01
    assert better[0].estimates["bleu"].low < worse[0].get_value(
        "bleu"
    )  # The unpaired interval hides the gain.
    assert same == (0, 0, 0, 1)


def test_the_command_compares_quality_latency_and_flicker(tmp_path):
    def write_traces(name, first, reference="x y z w", source="a b"):
        line = json.dumps({"source": source, "reference": reference, "outputs": [first, "x y z w"]})
        return write_lines(tmp_path / name, *[line] * 5)

    command = "score", write_traces("a", "x y"), "--lang", "en", "--baseline"
    gains = json.loads(invoke_cli(*command, write_traces("b", "q"), "--json").out)[
        "against_baseline"
    ]
    assert [gains[name]["difference"] for name in ("bleu", "ap", "ne")] == [0, -0.25, -0.25]
    assert "-0.250 [-0.250, -0.250] p=0.002" in invoke_cli(*command, tmp_path / "b").out
    assert (
        "1 has another reference"
        in invoke_cli(*command, write_traces("c", "q", "other"), ok=False).err
    )
    reference_option = "--references", write_lines(tmp_path / "en", *["x y z w"] * 5)
    assert (
        "1 has another source"
        in invoke_cli(
            *command, write_traces("d", "q", source="a c"), *reference_option, ok=False
        ).err
    )


@pytest.mark.parametrize(
    ("output", "matches", "chunks"),
    [
        ("the cat sat on the mat", 6, 1),
        ("on the mat sat the cat", 6, 3),
        ("The cats sat on a mat", 5, 2),
        ("a feline sat", 1, 1),
    ],
)
def test_meteor_follows_its_formula(output, matches, chunks):
    precision, recall = matches / len(output.split()), matches / 6
    mean = precision * recall / (0.9 * precision + 0.1 * recall)
    scores = score_sentences(build_sentences([output], ["the cat sat on the mat"]), "en")
    assert scores["meteor"] == pytest.approx(100 * mean * (1 - 0.5 * (chunks / matches) ** 3))
    assert scores["meteor_para"] is None


def test_meteor_takes_each_sentences_best_reference():
    outputs, others = ["the cat sat", "we eat bread"], ["a dog ran", "they drink tea"]
    joint = build_sentences(outputs, [outputs[0], others[1]], [others[0], outputs[1]])
    assert (
        score_sentences(joint, "en")["meteor"]
        == score_sentences(build_sentences(outputs, outputs), "en")["meteor"]
    )


def test_paraphrase_counts_as_weighted_match():
    def score_output(output):
        sentences = build_sentences([output], ["we have to act now"])
        return evaluate_sentences(sentences, ScoringSettings("en"), {"have to": {"must"}})[
            0
        ].to_columns(METRICS)

    reworded, wrong = score_output("we must act now"), score_output("we never act now")
    assert reworded["meteor"] == wrong["meteor"] == wrong["meteor_para"]
    precision, recall = 3.6 / 4, 4.2 / 5
    mean = precision * recall / (0.9 * precision + 0.1 * recall)
    assert reworded["meteor_para"] == pytest.approx(100 * mean * (1 - 0.5 / 4.5**3))

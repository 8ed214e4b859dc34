"""Learning, applying and storing style models."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, CHRF

from simulflow import SimulflowError
from simulflow.paraphrase.lookup import ParaphraseTable
from simulflow.style.pairs import StylePair
from simulflow.style.rewriter import Rewriter
from simulflow.style.rules import RuleMatch
from simulflow.style.stage import retune_style_model
from simulflow.style.transcripts import clean_transcripts
from simulflow.style.tuning import compute_bleu_and_chrf
from simulflow.text.ngrams import TrigramModel
from simulflow.text.words import tokenise_text
from tests.support.style import TOPICS, build_rewriter, rewrite_text, train_from_template

BELIEVE_TEMPLATE = "I believe that @ matters to us.|I think @ matters to us."
token_lists = st.lists(st.sampled_from(["a", "b", "ab", "c"]), min_size=1, max_size=9)


def test_slot_rule_copies_its_filler():
    rewriter = train_from_template(
        "We must take the @ plan into account now.|We must consider the @ plan now."
    )
    text = "We must take the old plan into account now."
    assert rewrite_text(rewriter, text) == "We must consider the old plan now."
    slot_rewriter = build_rewriter({"take [X] into account": "consider [X]"})
    assert (
        rewrite_text(slot_rewriter, "We take the NATO plans into account.")
        == "We consider the NATO plans."
    )
    assert (
        rewrite_text(slot_rewriter, "We take it, and into account.")
        == "We take it, and into account."
    )


def test_training_supports_other_languages():
    german = train_from_template(
        "Ich bin der Auffassung, dass @ zählt.|Ich denke, dass @ zählt.", "de"
    )
    assert rewrite_text(german, "Ich bin der Auffassung, dass fish zählt.") == (
        "Ich bin der Auffassung, dass fish zählt."  # German nouns are protected as names.
    )
    german = train_from_template("Das ist nunmehr gut für @.|Das ist jetzt gut für @.", "de")
    assert rewrite_text(german, "Es ist nunmehr gut.") == "Es ist jetzt gut."
    chinese = train_from_template("我认为@很好。|我想@很好。", "zh")
    assert rewrite_text(chinese, "我认为fish很好。") == "我想fish很好。"
    with pytest.raises(SimulflowError, match="negations"):
        train_from_template("a @|b @", "sw")


def test_rules_without_gain_on_tuning_pairs_are_dropped():
    unchanged_pairs = [
        StylePair(*[f"I believe that {topic} matters to us."] * 2, topic) for topic in TOPICS
    ]
    assert train_from_template(BELIEVE_TEMPLATE).rules
    assert not train_from_template(BELIEVE_TEMPLATE, tuning_pairs=unchanged_pairs).rules
    assert not train_from_template("We like @ a lot.|We like @ a lot.").rules


@pytest.mark.parametrize(("ending", "verb"), [("matters a lot", "think"), ("", "believe that")])
def test_retuning_keeps_a_rule_only_if_it_gains_on_the_new_pairs(tmp_path, ending, verb):
    train_from_template(BELIEVE_TEMPLATE).save(tmp_path / "original")
    spoken = [f"I {verb} {topic} matters." for topic in TOPICS * 5]
    written = [f"I believe that {topic} {ending}" for topic in TOPICS * 5]
    retune_style_model(tmp_path / "original", written, spoken, tmp_path / "retuned")
    assert rewrite_text(Rewriter.load(tmp_path / "retuned"), written[0]).startswith(f"I {verb} ")


def test_paraphrase_table_adds_candidates_missed_by_the_diff(tmp_path):
    row = {"phrase": "resolve", "paraphrase": "solve", "probability": 0.3, "score": 4.0}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "p.parquet")
    template = (
        "We want to resolve it as @ is so very hard.|As @ is so very hard we want to solve it."
    )
    rules = train_from_template(
        template, paraphrase_table=ParaphraseTable(tmp_path / "p.parquet")
    ).rules
    assert ("resolve", "solve", "paraphrases") in [
        (rule.old, rule.new, rule.origin) for rule in rules
    ]


def test_cleaning_detects_fillers_and_clitics_without_word_lists():
    spoken = [
        f"Ano we do n't ano like the {topic} [laughter] , it 's the the {topic[:2]}- {topic} ..."
        for topic in TOPICS
    ]
    spoken += ["We don't like it", "Il n'y a rien"]
    written_vocabulary = {*tokenise_text("we do like the"), *TOPICS}
    cleaned = clean_transcripts(spoken, written_vocabulary)
    assert cleaned[0] == "We don't like the fish, it's the fish" and cleaned[-1] == spoken[-1]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("However, it works.", "But it works."),
        ("Therefore, we (really) do, really.", "We (really) do."),
        ("It is therefore good, ladies and gentlemen!", "It is good, colleagues!"),
        ("Therefore.", "Therefore."),
        ("It is good—very good, at –5 or 10–20.", "It is good very good, at –5 or 10–20."),
        ("我认为很好。", "我想很好。"),
    ],
)
def test_rewriting_keeps_case_and_spacing(before, after):
    replacements = {
        "however ,": "but",
        "therefore": "",
        ", really": "",
        "—": "",
        "–": "",
        "认 为": "想",
    }
    assert (
        rewrite_text(build_rewriter(replacements | {"ladies and gentlemen": "colleagues"}), before)
        == after
    )


@given(token_lists, token_lists, st.lists(st.sampled_from("abc"), max_size=3), st.data())
def test_statistics_delta_equals_recomputation(written, spoken, replacement, data):
    start = data.draw(st.integers(0, len(written) - 1))
    stop = data.draw(st.integers(start + 1, len(written)))
    before, after = (
        StylePair(" ".join(text), " ".join(spoken), "")
        for text in (written, written[:start] + replacement + written[stop:])
    )
    delta = before.compute_statistics_delta(RuleMatch(0, start + 1, stop + 1, tuple(replacement)))
    assert delta == list(np.subtract(after.compute_statistics(), before.compute_statistics()))


@given(token_lists, token_lists)
def test_pair_statistics_match_sacrebleu(written, spoken):
    written, spoken = " ".join(written), " ".join(spoken)
    expected = [metric.corpus_score([written], [[spoken]]).score for metric in (BLEU(), CHRF())]
    assert compute_bleu_and_chrf(
        np.array(StylePair(written, spoken, "").compute_statistics())
    ) == pytest.approx(expected)


def test_version_1_model_loads(tmp_path):
    rule_fields = {"speeches": 3, "gain": 2.0, "origin": "pairs"}
    rules = [
        {"old": "i believe", "new": "i feel"} | rule_fields,
        {"old": "i believe that", "new": "i think"} | rule_fields,
    ]
    content = {
        "format_version": 1,
        "language": "en",
        "rules": rules,
        "spelling": {"i": "I"},
        "examples": [["a", "b"]],
    }
    (tmp_path / "style.json").write_text(json.dumps(content))
    rewriter = Rewriter.load(tmp_path / "style.json")
    assert rewrite_text(rewriter, "So I believe that I believe.") == "So I think I feel."
    assert rewriter.examples == [["a", "b"]]


@pytest.mark.parametrize(
    "corrupt_model",
    [
        lambda model: model.pop("rules"),
        lambda model: model.update(rules=[1]),
        lambda model: model.update(guard=None),
        lambda model: model.update(spelling={"i": 1}),
        lambda model: model.update(models=[model["models"][0][:64], ""]),
        lambda model: model.update(models=model["models"][:1]),
        lambda model: model.update(format_version=1),
        lambda model: model.update(omissions="AAAA"),
        lambda model: model.update(language_model=7),
        lambda model: model["weights"].update(gain="much"),
        lambda model: model["weights"].update(gain=float("nan")),
        lambda model: model["weights"].update(gian=1),
        lambda model: model["rules"][0].update(old=""),
        lambda model: model["rules"][0].update(new="[X]"),
        lambda model: model["rules"][0].update(features=[1]),
    ],
)
def test_damaged_model_raises_error_with_its_path(tmp_path, corrupt_model):
    path = tmp_path / "style.json"
    replace(
        build_rewriter({"very": ""}), models=[TrigramModel.from_sentences([["very", "good"]])] * 2
    ).save(path)
    assert Rewriter.load(path).rules
    corrupt_model(model := json.loads(path.read_text()))
    path.write_text(json.dumps(model))
    with pytest.raises(SimulflowError, match=r"style\.json.* damaged"):
        Rewriter.load(path)

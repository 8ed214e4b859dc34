"""The commands `style train` and `style apply`, and training on round trips."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest

from simulflow.base.device import choose_device
from simulflow.experiment import round_trip
from simulflow.metrics.quality import compute_corpus_bleu
from simulflow.models.vocabulary import Vocabulary
from simulflow.style.data import build_clean_pairs
from simulflow.style.rewriter import Rewriter
from simulflow.training.examples import Examples
from simulflow.training.loop import train_model
from tests.support.cli import invoke_cli, run_cli
from tests.support.files import write_lines
from tests.support.models import build_training_run
from tests.support.style import TOPICS, rewrite_text


@pytest.mark.slow
def test_training_learns_general_rules_and_ignores_topic_of_one_speech(tmp_path):
    def expand_topics(translation, interpretation):
        return [f"@\t{translation}\t{interpretation}".replace("@", topic) for topic in TOPICS]

    rows = [
        *expand_topics("I believe that @ matters to us.", "I ehm think @ matters to us ."),
        *["fish\tThe vessels are in the port.\tThe boats are in the port."] * 20,
        *expand_topics("We need 40 more for @ now.", "We need 14 more ehm for @ now."),
        *expand_topics("On @, I am very glad.", "On @, I ' m very glad."),
    ]
    header = "Notes", "Speech\tTranslation\tInterpretation"
    pairs_path = write_lines(tmp_path / "pairs.tsv", *header, *rows)
    invoke_cli("style", "train", pairs_path, "--lang", "en", "-o", tmp_path / "model")
    # 3,003 lines make four batches. The command forks workers, so it gets its own process.
    text = "I believe that fish vessels need 40 more.\r\n\nYes, I am very glad.\n" * 1001
    output = run_cli("style", "apply", tmp_path / "model", "--threads", 2, stdin=text).out
    assert output == "I think fish vessels need 40 more.\n\nYes, I'm very glad.\n" * 1001


@pytest.mark.slow
def test_training_on_round_trips_needs_only_transcripts(tmp_path):
    # One model translates in both directions. It reads "think" and "believe that", and generates
    # only the latter.
    spoken, pairs = [], []
    for topic, verb in product(TOPICS, ["matters", "helps", "grows", "suffers"]):
        spoken.append(f"We think {topic} {verb}.")
        german, written = f"Wir meinen {topic} {verb}.", f"We believe that {topic} {verb}."
        pairs += [(spoken[-1], german), (written, german), (german, written)]
    vocabulary = Vocabulary.train([text for pair in pairs for text in pair], 600)
    vocabulary_path, examples_path = tmp_path / "vocabulary", tmp_path / "examples"
    vocabulary_path.write_bytes(vocabulary.sentencepiece_bytes)
    Examples.from_pairs([(*pair, [(0, 0)]) for pair in pairs], vocabulary).save(examples_path)
    run = build_training_run("autoregressive", tmp_path, steps=150, prefix_share=0)
    run = replace(run, vocabulary_path=vocabulary_path, example_paths=(examples_path,))
    train_model(run, choose_device("auto", 1))

    transcripts = (text.replace("We ", "We ehm ") for text in spoken)
    transcripts_path = write_lines(tmp_path / "transcripts.txt", *transcripts, "")
    inputs = "--transcripts", transcripts_path, "--round-trip", *[run.output_directory] * 2
    invoke_cli("style", "train", *inputs, "--lang", "en", "-o", tmp_path / "style.json")
    rewriter = Rewriter.load(tmp_path / "style.json")
    assert {rule.origin for rule in rewriter.rules} == {"round trips"}
    assert rewrite_text(rewriter, "We believe that fish is good.") == "We think fish is good."


@pytest.mark.parametrize("filler", ["ehm", "um"])
def test_round_trip_removes_filler_that_resembles_a_vocabulary_token(monkeypatch, filler):
    tokens = ["nehm", "▁um", "▁we", "▁like"]
    vocabulary = SimpleNamespace(tokens=tokens, starts_word=[token[0] == "▁" for token in tokens])
    identity_translator = SimpleNamespace(translate_lines=iter)
    monkeypatch.setattr(round_trip.Model, "load", lambda _: SimpleNamespace(vocabulary=vocabulary))
    monkeypatch.setattr(round_trip, "create_network_backend", lambda *_: None)
    monkeypatch.setattr(round_trip, "build_offline_translator", lambda *_: identity_translator)
    rows = round_trip.translate_round_trip([[f"We {filler} like fish.", "s"]], None, None, 1)
    (pair,) = build_clean_pairs(rows, is_round_trip=True)
    assert pair.translation == pair.interpretation == "We like fish."


def test_training_refuses_to_overwrite_input(tmp_path):
    (tmp_path / "back").mkdir()
    config_path, transcripts_path = (
        write_lines(tmp_path / "back/model.json", "{}"),
        write_lines(tmp_path / "t.txt", "We agree."),
    )
    command = (
        "style",
        "train",
        "--transcripts",
        transcripts_path,
        "--round-trip",
        tmp_path,
        config_path.parent,
    )
    for output_path in (config_path, transcripts_path):
        original_bytes = output_path.read_bytes()
        assert (
            "another name" in invoke_cli(*command, "--lang", "en", "-o", output_path, ok=False).err
        )
        assert output_path.read_bytes() == original_bytes


def test_eptic_model_gains_bleu_against_other_interpreters(data_directory, tmp_path):
    directory, model_path = data_directory / "interpretation", tmp_path / "model"
    written, spoken = (
        (directory / f"clean-{name}/test.en").read_text().split("\n")[:300]
        for name in ("translation", "interpretation")
    )
    invoke_cli("style", "train", directory / "eptic-en.tsv", "--lang", "en", "-o", model_path)
    command = "style", "apply", model_path, "--threads", 1
    rewritten = invoke_cli(*command, stdin="\n".join(written)).out.splitlines()
    before, after = (compute_corpus_bleu(texts, spoken, "en") for texts in (written, rewritten))
    assert after > before + 0.2
    facts = "Growth was - 3 %.\nIt costs EUR 5 - 10 million.\nThat was not fully true.\n"
    assert invoke_cli(*command, stdin=facts).out == facts
    assert not any("ehm" in line.split() or " n't" in line for line in rewritten)

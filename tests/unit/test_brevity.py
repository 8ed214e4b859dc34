"""Deleting words, from complete texts and from the growing output of a system."""

from dataclasses import replace
from itertools import pairwise

import pytest

from simulflow.corpus.token_edits import TokenisedText
from simulflow.streaming.processors import StyleSettings
from simulflow.style.incremental import IncrementalRewriter
from tests.support.cli import invoke_cli
from tests.support.style import (
    ADVERBS,
    build_rewriter,
    generate_adverb_pairs,
    train_on_adverb_pairs,
)


@pytest.fixture(scope="module")
def rewriter():
    return replace(train_on_adverb_pairs(80), rules=[])


def rewrite_incrementally(rewriter, brevity, hypotheses, is_append_only=False, rewrite=False):
    """Return the displayed text after each hypothesis. The last one completes the sentence."""
    incremental = IncrementalRewriter(rewriter, StyleSettings(rewrite, brevity), is_append_only)
    return [
        incremental.rewrite_prefix(text, count == len(hypotheses))
        for count, text in enumerate(hypotheses, 1)
    ]


def list_prefixes(text):
    words = text.split()
    return [" ".join(words[:count]) for count in range(1, len(words) + 1)]


@pytest.mark.parametrize("brevity", [0.95, 0.85, 0.7])
def test_apply_reaches_target_length_and_deletes_omitted_words_first(rewriter, tmp_path, brevity):
    rewriter.save(model_path := tmp_path / "style.json")
    written = "\n".join(text for text, _ in generate_adverb_pairs(60, 1))
    options = "--brevity", brevity, "--threads", 1
    output = invoke_cli("style", "apply", model_path, *options, stdin=written).out
    assert len(output.split()) / len(written.split()) == pytest.approx(brevity, abs=0.01)
    before, after = (
        [word for word in text.split() if word not in ADVERBS] for text in (written, output)
    )
    assert (before == after) == (brevity > 9 / 11)  # Two of a sentence's 11 words are adverbs.


@pytest.mark.parametrize(
    ("text", "span", "expected"),
    [
        ("However, we agree.", (0, 1), "We agree."),
        ("However — we agree.", (0, 1), "We agree."),
        ("It rained. Now, we agree.", (3, 4), "It rained. We agree."),
        ("We agree, too.", (3, 4), "We agree."),
        ("しかし、雨です。", (0, 3), "雨です。"),
        ("雨。でも、行く。", (2, 4), "雨。行く。"),
        ("雨で、また、風だ。", (3, 5), "雨で、風だ。"),
        ("但是，我同意。", (0, 2), "我同意。"),
        ("لكن، نوافق", (0, 1), "نوافق"),
    ],
)
def test_deletion_removes_orphaned_punctuation(text, span, expected):
    assert TokenisedText(text).apply_edits([(*span, ())], {}) == expected


def test_minimum_brevity_keeps_protected_tokens(rewriter):
    text = "We really need at least 40 million euros from Bank of England and do not want fish."
    shortened = rewriter.rewrite([text], 0.7)[0].text
    assert len(shortened) < len(text)
    for fact in ("at least 40 million euros", "Bank of England", "do not want fish."):
        assert fact in shortened


def test_brevity_keeps_negating_phrase_and_modal_verb(rewriter):
    texts = ["The deal is far from perfect.", "We really must discuss the deal."]
    first, second = (result.text for result in rewriter.rewrite(texts * 5, 0.7)[:2])
    assert first == texts[0] and "must" in second.lower() and second != texts[1]


def test_incremental_brevity_reaches_target_length_without_erasure(rewriter):
    written = [text for text, _ in generate_adverb_pairs(40, 2)]
    runs = [rewrite_incrementally(rewriter, 0.85, list_prefixes(text)) for text in written]
    for before, after in (pair for run in runs for pair in pairwise(run)):
        assert after.split()[: len(before.split())] == before.split()
    kept_fraction = sum(len(run[-1].split()) for run in runs) / len(" ".join(written).split())
    assert kept_fraction == pytest.approx(0.85, abs=0.04)


def test_incremental_brevity_follows_revisions_and_restores_protected_words(rewriter):
    first, second = "We really need the fish and", "They surely oppose the farms."
    assert (
        rewrite_incrementally(rewriter, 0.9, [*list_prefixes(first), second])[-1]
        == "They oppose the farms."
    )
    hypotheses = list_prefixes("We really need the 40 ships.")
    assert rewrite_incrementally(rewriter, 0.9, hypotheses)[3] == "We need the"
    assert rewrite_incrementally(rewriter, 0.9, hypotheses)[-1].startswith("We really need")
    assert rewrite_incrementally(rewriter, 0.9, hypotheses, is_append_only=True)[-1].startswith(
        "We need"
    )


def test_incremental_rules_skip_displayed_words():
    rewriter = build_rewriter({"it is": "it's", "really": ""})
    hypotheses = ["It is", "It is a really good plan, it", "It is a really good plan, it is."]
    assert rewrite_incrementally(rewriter, 1, hypotheses, rewrite=True) == [
        "It's",
        "It's a good plan, it",
        "It's a good plan, it is.",
    ]
    assert rewrite_incrementally(rewriter, 1, ["So it is", "So it was."], rewrite=True) == [
        "So it's",
        "So it was.",
    ]


def test_apply_rejects_invalid_brevity_and_model_without_omissions(rewriter, tmp_path):
    rewriter.save(tmp_path / "new")
    build_rewriter({"very": ""}).save(tmp_path / "old")
    for name, brevity, message in (("new", 85, "from 0.7 to 1"), ("old", 0.9, "Train it again")):
        assert (
            message
            in invoke_cli("style", "apply", tmp_path / name, "--brevity", brevity, ok=False).err
        )

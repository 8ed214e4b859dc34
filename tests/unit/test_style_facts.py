"""Rewriting keeps the facts of a sentence, as defined by regexes independent of `MeaningGuard`."""

import gzip
import random
import re
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simulflow.corpus.token_edits import TokenisedText
from simulflow.style.constraints import MeaningGuard
from simulflow.text.words import tokenise_text
from tests.support.style import build_rewriter, rewrite_text

GUARD = MeaningGuard.from_language(
    "en", None, ["however", "the", "we", "it", "us", "but", "now", "growth", "no"]
)
NUMBER_PATTERNS = {
    "en": r"\b(?:one|two|three|ten|twenty|hundreds?|millions?|half|first(?:ly)?|second|thirds?)\b",
    "de": r"\b(?:zwei|drei|zehn|zwanzig|hundert|millionen|erste[nrs]?|zweite[nrs]?|halbe[nr]?)\b",
    "ja": r"[一二三四五六七八九十百千万億半]",
}
NEGATION_PATTERNS = {
    "en": r"(?:\b(?:not|no|never|without|nobody)\b|n['’]t\b)",
    "de": r"\b(?:nicht|nie|ohne|kein\w*)\b",
    "ja": r"(?:ない|なかった|ません)",
}
PUNCTUATION_PATTERN = r"(?:[^\w\s,、]\s*)*"


def extract_facts(text, language):
    """Return, by kind, the substrings that a rewrite must keep."""

    def find_all(pattern, flags=re.IGNORECASE):
        return [re.sub(r"\s", "", match).lower() for match in re.findall(pattern, text, flags)]

    number, negation = rf"(?:\d+|{NUMBER_PATTERNS[language]})", NEGATION_PATTERNS[language]
    word = r"\w" if language == "ja" else r"\b\w+(?:['’-]\w+)*"
    negation_scope = (
        rf"\w{{0,4}}{negation}"
        if language == "ja"
        else rf"{negation},?{PUNCTUATION_PATTERN}(?:\s+{word}){{0,4}}"
    )
    return {
        "numbers with their punctuation": find_all(
            rf"(?:[,、]\s*)?{PUNCTUATION_PATTERN}{number}\s*(?:[,、]|{PUNCTUATION_PATTERN})"
        ),
        "words before numbers": find_all(rf"({word})\s*(?={number})"),
        "units": find_all(rf"{number}\s*({word})"),
        "signs": find_all(r"[%$€£+=<>/&@§]"),
        "labels": find_all(r"(?<=[a-zß] )[B-H](?![\w'’-])|\([a-z]\)", 0),
        "addresses": re.findall(r"(?:https?://|www\.|\w+@)[!-~]*[a-z0-9/]", text),
        "negations": find_all(negation_scope),
    }


def extract_names(text):
    return re.findall(r"(?<=[a-zß,] )[A-Z][A-Za-zäöüß]+|\b[A-Z]{2,}\b|[ァ-ヺ]{2,}", text)


def assert_facts_kept(old, new, language="en"):
    assert extract_facts(new, language) == extract_facts(old, language), (old, new)
    names_pattern = ".*".join(map(re.escape, extract_names(old)))
    assert re.search(names_pattern, new), (old, new)


def generate_destructive_rules(texts, rng):
    """Return random rules that delete, replace and swap the most frequent tokens of `texts`."""
    sentences = list(map(tokenise_text, texts))
    tokens = [
        token for token, _ in Counter(token for row in sentences for token in row).most_common(400)
    ]
    bigrams = Counter(pair for row in sentences for pair in pairwise(row)).most_common(150)
    words = [token for token in tokens if token.isalnum()]
    rules = {token: rng.choice(["", "", rng.choice(words)]) for token in tokens}
    rules |= {
        f"{first} {second}": f"{second} {first}"
        for (first, second), _ in bigrams
        if first.isalnum() and second.isalnum()
    }
    rules |= {"( [X] )": "", ", [X] ,": ""}
    # As in training, no rule changes a sentence terminator.
    return {old: new for old, new in rules.items() if old not in ".?!。'" and rng.random() < 0.5}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "name"),
    [("en", "ntrex/eng"), ("en", "de-en/web.en"), ("de", "ntrex/deu"), ("ja", "ntrex/jpn")],
)
def test_destructive_rules_keep_facts_of_real_text(data_directory, language, name):
    with gzip.open(data_directory / f"{name}.gz", "rt") as file:
        texts = [" ".join(line.split()) for line in file][:1000]
    guard = MeaningGuard.from_language(
        language, None, {word for text in texts for word in text.split() if word.islower()}
    )
    results = build_rewriter(generate_destructive_rules(texts, random.Random(0)), guard).rewrite(
        texts
    )
    for old, result in zip(texts, results, strict=True):
        assert_facts_kept(old, result.text, language)
    assert sum(result.outcome == "changed" for result in results) > len(texts) / 3


FRAGMENTS = """
    we | really | now | fully | the plan | over | from | to | about | , | , | - | : | / | (
    | ) | ; | 3 | 5 | 10.5 | -7 | 3 % | EUR 5 - 10 million | 3 : 1 | Article 5(2) | 79 / 409 / EEC
    | first | two | half | plan B | point (a) | not | never | don't | Mira | NATO | $ | a@b.org
    | www.x.org/now-really"""
fragment_lists = st.lists(
    st.sampled_from([fragment.strip() for fragment in FRAGMENTS.split("|")]),
    min_size=2,
    max_size=14,
)


@settings(max_examples=300)
@given(fragment_lists, st.randoms(use_true_random=True))
def test_destructive_rules_keep_facts_of_generated_text(fragments, rng):
    text = f"So {' '.join(fragments)}."
    assert_facts_kept(
        text, rewrite_text(build_rewriter(generate_destructive_rules([text], rng), GUARD), text)
    )


UNSAFE_RULES = dict.fromkeys("-–:/(),;", "") | {
    **dict.fromkeys(["fully", "over", "really", "b", "a", "i", "now", "us", "almost"], ""),
    "however ,": "but",
    "do not": "don't",
    "it is": "it's",
    "first": "second",
    "from [X] to": "to [X] from",
    "democratic": "undemocratic",
    "good": "not bad",
    "them": "paris",
}


@pytest.mark.parametrize(
    "text",
    [
        "Growth was - 3 %.",
        "We need EUR 5 - 10 million.",
        "We need $5m–$10m.",
        "That ratio of 3 : 1 holds.",
        "See Article 5(2)(b) and point (a).",
        "See Directive 79 / 409 / EEC.",
        "See the rule (EC) No 1234/2007.",
        "We rose from 3 to 5.",
        "We saw over 500 ships.",
        "We saw over EUR 500.",
        "We ran over some 400.5 km.",
        "We waited over a year.",
        "We got grade A- then.",
        "Among those aged 65, women lead.",
        "We ran 5 km, 6 km or 7 km.",
        "We came first.",
        "We like plan B and Annex I best.",
        "US ships met Smith, Jones and Dr. Now.",
        "IT is hard.",
        "We met Troubled Bridge over Water.",
        "See https://x.org/really/now?a=b, or write to now@x.org.",
        "We go in km/h.",
        "Salt &amp; pepper.",
        "That was not fully true.",
        "That was not, sadly, fully true.",
        "That doesn 't fully work.",
        "We never said that the rule was fully met.",
        "We almost never win.",
        "If not, we stay.",
        "That was democratic.",
        "That was good.",
        "We like them.",
    ],
)
def test_protected_text_is_unchanged(text):
    assert (
        rewrite_text(build_rewriter(UNSAFE_RULES, GUARD, spellings={"paris": "Paris"}), text)
        == text
    )


@pytest.mark.parametrize(
    ("language", "text", "rules"),
    [
        ("en", "The deal is far from perfect.", {"far": "", "perfect": "good"}),
        ("en", "We are anything but happy.", {"anything": "", "but": ""}),
        ("en", "We failed to act.", {"failed to": ""}),
        ("en", "We must act.", {"must": "should"}),
        ("en", "We have to act.", {"have to": "can"}),
        ("en", "We act.", {"act": "may act"}),
        ("en", "It is perhaps only partly true.", {"perhaps": "", "only": "", "partly": ""}),
        ("en", "We vote against it if few come.", {"against": "for", "if": "when", "few": "many"}),
        ("de", "Wir müssen fast alles ändern.", {"müssen": "sollten", "fast": ""}),
        ("fr", "Le plan est loin de suffire.", {"loin": ""}),
        ("zh", "我们必须行动。", {"必 须": ""}),
    ],
)
def test_qualifiers_and_implicit_negations_are_protected(language, text, rules):
    guard = MeaningGuard.from_language(language, None, ["the", "we", "it", "wir", "le"])
    assert rewrite_text(build_rewriter(rules, guard), text) == text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("However, growth was - 3 %.", "But growth was - 3 %."),
        ("However, we do not fully agree.", "But we don't fully agree."),
        ("It is not fully true. It was really sad.", "It's not fully true. It was sad."),
        ("That was really so democratic.", "That was so democratic."),
        ("It rained. Now we go. However, we stay.", "It rained. We go. But we stay."),
        ("It rained. However, we must go now.", "It rained. But we must go."),
        ("Now eBay was really big.", "Now eBay was big."),
    ],
)
def test_only_the_violating_edit_is_rejected(before, after):
    assert build_rewriter(UNSAFE_RULES, GUARD).rewrite([before]) == [(after, "changed")]


@pytest.mark.parametrize(
    ("language", "rules", "before", "after"),
    [
        (
            "de",
            {"ganz": ""},
            "Das ist ganz gut so, aber nicht ganz wahr.",
            "Das ist gut so, aber nicht ganz wahr.",
        ),
        ("de", {"noch": "", "ersten": "zweiten"}, "Beim ersten Mal ging es noch nicht.", None),
        ("de", {"knapp": ""}, "Es sind knapp zweihundertzehn.", None),
        ("ja", {"に は": "", "の": ""}, "完全には、正しくない。", None),
        ("ja", {"本": "", "ー": "", "約": ""}, "日本のコーヒーは約五百円だ。", None),
        ("ja", {"な ん で す": "で す"}, "これは本なんです。", "これは本です。"),
        ("zh", {"完 全": ""}, "这不完全对。", None),
    ],
)
def test_facts_are_protected_in_other_languages(language, rules, before, after):
    rewriter = build_rewriter(
        rules, MeaningGuard.from_language(language, None, ["das", "es", "beim"])
    )
    assert rewrite_text(rewriter, before) == (after or before)


@pytest.mark.parametrize(
    ("rewritten", "expected"),
    [
        ("So Mira didn't go from 3 to 5 in the first plan B.", None),
        (" , ", "empty"),
        ("So Mira did not go from 5 to 3 in the first plan B.", "number"),
        ("So Mira did not go from -3 to 5 in the first plan B.", "number"),
        ("So Mira did not go from 3 to 5 in the second plan B.", "number"),
        ("So Mira did not go from 3 to 5 in the first plan.", "label"),
        ("So Mira did go from 3 to 5 in the first plan B.", "negation"),
        ("So we did not go from 3 to 5 in the first plan B.", "name"),
        ("Finns and so Mira did not go from 3 to 5 in the first plan B.", "name"),
    ],
)
def test_guard_reports_violated_constraint(rewritten, expected):
    original = TokenisedText("So Mira did not go from 3 to 5 in the first plan B.")
    guard = MeaningGuard.from_language("en", None, ["so"])
    assert guard.find_violated_constraint(original, TokenisedText(rewritten)) == expected

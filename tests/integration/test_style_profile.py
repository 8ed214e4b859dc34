"""The style profile and its command."""

import json
import random
import re

import numpy as np
import pytest

from simulflow.style.classifier import predict_interpreted_probs
from simulflow.style.profile import StyleTrait, compute_style_profile
from tests.support.cli import invoke_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.files import write_lines

SOURCES, TARGETS, _ = zip(*generate_reordering_pairs(300, 3), strict=True)


def move_verb_to_end(target):
    """Return `target` in the word order of its source."""
    first, verb, *rest = target.split()
    return " ".join([first, *rest, verb])


def compute_trait_values(rows):
    return {trait.name: trait.values for trait in compute_style_profile(rows)}


def test_traits_match_their_definitions():
    traits = compute_trait_values(
        [
            (target, f"it's {move_verb_to_end(target)}", source)
            for source, target in zip(SOURCES, TARGETS, strict=True)
        ]
    )
    word_count, line_count = len(" ".join(TARGETS).split()), len(TARGETS)
    expected = {
        "length": (1, 1 + line_count / word_count),
        "sentence_length": (word_count / line_count, word_count / line_count + 1),
        "contractions": (0, 100 * line_count / (word_count + line_count)),
    }
    for name, values in expected.items():
        assert tuple(traits[name].values()) == pytest.approx(values), name
    target_words = " ".join(TARGETS).split()
    zipf = np.mean(
        [
            9 + np.log10(2 * target_words.count(word) / (2 * word_count + line_count))
            for word in target_words
        ]
    )
    assert traits["frequency"]["translation"] == pytest.approx(zipf)
    # Each translation has one non-monotonic step, after its verb.
    monotonic_percentage = 100 * (1 - line_count / (word_count - line_count))
    assert traits["source_order"] == pytest.approx(
        {"translation": monotonic_percentage, "interpretation": 100}, abs=3
    )
    assert (
        traits["interpreted"]["translation"] < 10 and traits["interpreted"]["interpretation"] > 90
    )


def test_profile_ignores_punctuation_and_case():
    rows = [
        (target, move_verb_to_end(target), source)
        for source, target in zip(SOURCES, TARGETS, strict=True)
    ]
    punctuated_rows = [
        (f"{target.title().replace(' ', ', ')}.", f"«{spoken.upper()}!»", f"{source}?")
        for target, spoken, source in rows
    ]
    assert compute_trait_values(punctuated_rows) == compute_trait_values(rows)


def test_classifier_predicts_only_held_out_lines():
    rng = random.Random(0)
    written, spoken = ([[str(rng.random()) for _ in range(8)] for _ in range(50)] for _ in "ab")
    assert np.allclose(predict_interpreted_probs(written, spoken, [written, spoken]), 0.5)


@pytest.mark.parametrize(("rewritten", "expected"), [(10, 0), (9, 0.5), (7, 0.5), (11, -0.5)])
def test_gap_closed_uses_absolute_distance(rewritten, expected):
    values = {"translation": 10, "rewritten": rewritten, "interpretation": 8}
    assert StyleTrait("length", values).gap_closed == expected


def test_command_accepts_table_or_separate_files(tmp_path):
    spoken = list(map(move_verb_to_end, TARGETS))
    files = write_lines(tmp_path / "t", *TARGETS), write_lines(tmp_path / "i", *spoken)
    rows = (
        f"{interpreted};{written}\r" for written, interpreted in zip(TARGETS, spoken, strict=True)
    )
    table = write_lines(tmp_path / "a.csv", "Interpretation;Translation\r", *rows)
    traits = json.loads(invoke_cli("style", "profile", table, "--json").out)
    assert "length" not in traits and "source_order" not in traits
    output = invoke_cli("style", "profile", *files).out
    assert re.search(rf"Words per line +{traits['sentence_length']['translation']:.2f}", output)
    short_table = write_lines(tmp_path / "few.tsv", "translation\tinterpretation", "a\tb")
    assert "needs 20 pairs" in invoke_cli("style", "profile", short_table, ok=False).err

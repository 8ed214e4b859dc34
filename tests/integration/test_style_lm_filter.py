"""The language model filter on style edits."""

from dataclasses import replace
from itertools import product

import pytest

from simulflow import SimulflowError
from simulflow.style.data import build_clean_pairs
from simulflow.style.lm_filter import load_language_model_filter
from tests.support.requirements import needs_hub
from tests.support.style import TOPICS, build_rewriter, rewrite_text, train_on_adverb_pairs

CAUSAL_MODEL = "distilbert/distilgpt2"


@needs_hub
@pytest.mark.parametrize("name", [CAUSAL_MODEL, "distilbert/distilbert-base-uncased"])
def test_filter_rejects_ungrammatical_matches(name):
    unfiltered = build_rewriter({"very": "", "being": "", "it is": "it's"})
    filtered = replace(unfiltered, language_model=(name, None))
    optional, required = "That is a very good idea.", "Thank you for being here with us today."
    assert rewrite_text(unfiltered, required) != required
    assert [rewrite_text(filtered, text) for text in (optional, required)] == [
        "That is a good idea.",
        required,
    ]
    assert filtered.rewrite([required])[0].outcome == "grammar"


@needs_hub
def test_only_filtered_rewriter_deletes_words_without_a_rule():
    template = "We {}support the {} of the people of this country."
    tuning_pairs = build_clean_pairs(
        [template.format(f"{adverb} ", topic), template.format("", topic), topic]
        for adverb, topic in product(["wholeheartedly", "unreservedly"], TOPICS[:4])
    )
    unfiltered, filtered = (
        train_on_adverb_pairs(60, tuning_pairs=tuning_pairs, language_model=language_model)
        for language_model in (None, (CAUSAL_MODEL, None))
    )
    assert unfiltered.drop_above is None and filtered.drop_above is not None
    assert all(
        rewrite_text(unfiltered, pair.translation) == pair.translation for pair in tuning_pairs
    )
    assert (
        sum(
            rewrite_text(filtered, pair.translation) == pair.interpretation for pair in tuning_pairs
        )
        >= 4
    )


@needs_hub
def test_filter_rejects_encoder_decoder_model():
    with pytest.raises(SimulflowError, match="encoder-decoder"):
        load_language_model_filter("google-t5/t5-small", None)

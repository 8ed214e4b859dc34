"""The labels of prefix pairs and of the Levenshtein Transformers' drafts."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import LCSseq

from simulflow.models.settings import EOS, PAD
from simulflow.runtimes.parallel_requests import FillPlaceholders
from simulflow.training import rollin
from simulflow.training.examples import count_required_source_words

TOKEN_IDS = st.lists(st.integers(4, 7), max_size=12)


def test_target_word_requires_source_prefix_that_covers_its_links():
    source, target = ["er", "hat", "es,", "ja", "gesehen"], ["he", "has", "now", "seen", "it", "."]
    links = [(0, 0), (1, 1), (5, 3), (2, 4)]
    assert count_required_source_words(source, target, links) == [1, 2, 5, 5, 5, 5]


@given(TOKEN_IDS, TOKEN_IDS)
def test_oracle_edits_are_minimal_and_convert_draft_to_target(draft, target):
    rows, lengths = (np.array([[*draft, PAD]]), np.array([[*target, EOS]])), np.array([len(target)])
    deletions, gaps = rollin.compute_oracle_edits(*rows, lengths, lengths)[:, 0]
    edited = [None] * gaps[0]
    for index, token_id in enumerate(draft, 1):
        edited += [] if deletions[index] else [token_id, *[None] * gaps[index]]
    assert all(actual in (None, expected) for actual, expected in zip(edited, target, strict=True))
    assert len(draft) - deletions[1 : len(draft) + 1].sum() == LCSseq.similarity(draft, target)


def test_undeleted_token_occupies_position_of_missing_token():
    draft, target = np.array([[5, 20, 9, 21, PAD]]), np.array([[5, 6, 7, 9, 10, EOS]])
    deletions, gaps = rollin.compute_oracle_edits(draft, target, np.array([5]), np.array([5]))
    assert deletions[0, 1:5].tolist() == [0, 1, 0, 1]
    counts = rollin.count_gaps_before_deletion(deletions, gaps)
    assert counts[0].tolist() == [0, 0, 1, 0, 0, rollin.IGNORE_INDEX]


@given(st.lists(st.booleans(), min_size=1, max_size=12))
def test_training_and_decoding_use_same_placeholder_ids(mask):
    token_ids, counts = np.arange(len(mask)) + 5, [0]
    for is_placeholder in mask:
        counts[-1:] = [counts[-1] + 1] if is_placeholder else [counts[-1], 0]
    inputs = rollin.insert_placeholders(token_ids[None], np.array([mask]), 100)
    request = FillPlaceholders(None, token_ids[~np.array(mask)], counts)
    assert rollin.add_bos_and_eos(inputs)[0].tolist() == request.get_tokens(100)

from itertools import pairwise

import pyarrow as pa
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from simulflow.align.bitext import add_token_columns
from simulflow.models.vocabulary import Vocabulary
from simulflow.text.asr_format import format_as_asr_output, map_asr_token_indices
from simulflow.text.normalise import normalise_text
from simulflow.text.word_stream import WordBuffer
from simulflow.text.words import (
    join_sentences,
    join_words,
    join_words_reversibly,
    map_tokens_to_words,
    recover_source_words,
    resegment_words,
    split_bare_words,
    split_legacy_words,
    split_words,
    tokenise_text,
)

THAI = "วันนี้อากาศดี เราจะไปเดินเล่นที่ Lumpini ตอนเย็น"
LINES = [THAI, "The sign says 東京 in red.", "東京 大阪で3人がTaxiに乗る。", "ខ្ញុំទៅផ្សារ ថ្ងៃនេះ។"]
FRAGMENTS = [*"aBß  İΣ'-.,1河の。\u0301é๓ก่ๆ\u200b\u200c", "ตา", "กลม", "ไป", "ទៅ", "ផ្សារ", "ကျောင်း"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join).map(normalise_text)


@pytest.mark.parametrize(
    "words",
    ["ฉัน ชอบ กิน ข้าว", "ຂ້ອຍ ມັກ ແມວ", "ខ្ញុំ ទៅ ផ្សារ", "ကျွန်တော် ကျောင်း သွား"],
)
def test_unspaced_scripts_are_segmented(words):
    assert split_words(words.replace(" ", "")) == words.split()


@settings(derandomize=True, max_examples=300, deadline=None)
@given(texts)
def test_all_word_and_token_splitters_agree(text):
    assert_splitters_agree(text)


@pytest.mark.parametrize("text", ["ก\u200ca", "ก\u200c a", "ก\u200c'ก", "ตา'\u200c"])
def test_splitters_agree_on_non_joiner_at_end_of_thai_run(text):
    assert_splitters_agree(text)


def assert_splitters_agree(text):
    words = split_words(text)
    assert join_words(words) == text
    assert len(map_tokens_to_words(words)) == len(tokenise_text(text))
    assert len(tokenise_text(format_as_asr_output(text))) == len(map_asr_token_indices(text))
    table = add_token_columns(pa.table({"source": [text, ""], "target": ["x", text]}))
    assert table["source_tokens"].to_pylist() == [tokenise_text(text), []]
    for count in range(len(words)):
        assert (
            split_bare_words(join_words_reversibly(words[:count])) == split_bare_words(text)[:count]
        )
    buffer = WordBuffer()
    assert [word for input_word in words for word in buffer.push_text(input_word)] == words


@pytest.mark.parametrize("line", LINES)
def test_incremental_input_gives_same_words_as_whole_line(line):
    buffer = WordBuffer()
    words = [word for character in line for word in buffer.push_text(character, complete=False)]
    assert words + buffer.push_text("") == split_words(line)


def test_vocabulary_round_trip_preserves_spaces():
    for corpus in (LINES, ["No other script is here."]):
        vocabulary = Vocabulary.train(corpus * 5, 500)
        for line in LINES:
            words = vocabulary.split_words(line)
            token_ids = [token_id for word in words for token_id in vocabulary.encode([word])]
            assert token_ids == vocabulary.encode(words)
            assert sum(vocabulary.starts_word[token_id] for token_id in token_ids) == len(words)
            assert join_words(vocabulary.decode(token_ids)) == line


def test_legacy_vocabulary_splits_thai_at_spaces(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([THAI, "東 京 in"] * 5),
        model_prefix=tmp_path / "old",
        vocab_size=60,
        hard_vocab_limit=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    vocabulary = Vocabulary((tmp_path / "old.model").read_bytes())
    assert vocabulary.encode(vocabulary.split_words(THAI)) == vocabulary.processor.encode(THAI)
    assert join_words(vocabulary.decode(vocabulary.processor.encode(THAI))) == THAI
    assert join_words(vocabulary.decode(vocabulary.processor.encode("東 京 in"))) == "東京in"
    assert recover_source_words(THAI, 4) == split_legacy_words(THAI)
    assert recover_source_words(THAI, 3) is None


def test_moved_thai_word_boundary_is_not_erasure():
    def has_erasure(old, new):
        words = resegment_words(split_bare_words(old), split_bare_words(new))
        return words != split_bare_words(new)[: len(words)]

    outputs = [THAI[:size] for size in range(len("วันนี้อากาศดี เราจะไปเดินเล่นที่"))]
    assert not any(has_erasure(old, new) for old, new in pairwise(outputs))
    assert has_erasure("ฉันชอบกิน", "ฉันไม่ชอบกิน")


def test_sentence_separator_depends_on_script():
    assert join_sentences(["ไปกิน", "", "ข้าว", "Yes.", "好。", "好。"]) == "ไปกิน ข้าว Yes.好。好。"

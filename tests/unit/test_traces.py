import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError
from simulflow.text.words import split_bare_words
from simulflow.traces.outputs import OutputHistory, compute_word_edits
from simulflow.traces.trace import Trace, read_traces
from tests.support.files import write_lines

EDITS = st.lists(st.tuples(st.integers(0, 9), st.text("ab 好😀", max_size=30)), max_size=20)


def create_long_trace(word_count):
    """Each update corrects the word before it."""
    history, text = OutputHistory(), ""
    for index in range(word_count):
        history.append(f"{text}guess")
        text += f"word{index % 97} "
    return Trace(" ".join(["wort"] * word_count), history, text, [0.5] * word_count)


@given(EDITS)
def test_output_history_equals_list_of_its_texts(edits):
    texts = [""]
    for erased_count, added in edits:
        texts.append(texts[-1][: max(0, len(texts[-1]) - erased_count)] + added)
    history = OutputHistory(texts)
    assert list(history) == texts == history and history[1:] == texts[1:]
    assert [history[index] for index in range(-len(texts), len(texts))] == texts * 2
    expected = []
    for old_words, new_words in pairwise([[], *map(split_bare_words, texts)]):
        kept_count = max(n for n in range(len(old_words) + 1) if old_words[:n] == new_words[:n])
        expected.append((kept_count, old_words[kept_count:], new_words[kept_count:]))
    assert list(compute_word_edits(history)) == list(compute_word_edits(texts)) == expected


def test_short_trace_is_serialised_with_outputs():
    trace = Trace("Ein Hund.", OutputHistory(["A", "A dog."]))
    assert type(trace.outputs) is list
    assert json.loads(trace.to_json_line()) == {
        "source": "Ein Hund.",
        "outputs": ["A", "A dog."],
        "format_version": 1,
    }


def test_long_trace_is_read_from_edits_or_outputs(tmp_path):
    trace = create_long_trace(400)
    listed_record = vars(trace) | {"outputs": list(trace.outputs), "format_version": 1}
    assert (
        list(
            read_traces(
                write_lines(tmp_path / "t", trace.to_json_line(), json.dumps(listed_record))
            )
        )
        == [trace] * 2
    )
    assert len(create_long_trace(4000).to_json_line()) < 11 * len(trace.to_json_line())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"edits": [[0, "x"], [2, "y"]]}, "erases more"),
        ({"edits": [[0, "x"], ["y"]]}, "list of pairs"),
        ({"final": "z"}, "do not lead"),
        ({"passes": "3"}, "a count"),
    ],
)
def test_invalid_edits_are_reported(tmp_path, overrides, message):
    record = {"source": "a b", "edits": [[0, "x"], [1, "y"]], "format_version": 2} | overrides
    with pytest.raises(SimulflowError, match=f"line 1: .*{message}"):
        list(read_traces(write_lines(tmp_path / "t", json.dumps(record))))

"""The consumers of a recogniser's updates: timed streams, logs, subtitles and word errors."""

import io
import re
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

import simulflow
from simulflow.corpus.reader import read_sentences
from simulflow.corpus.settings import Layout
from simulflow.metrics.word_errors import count_word_errors
from simulflow.speech.subtitles import SubtitleFormatter
from simulflow.traces.talks import convert_updates_to_talk, read_simulstream
from simulflow.traces.updates import Passage, TalkLogWriter
from tests.support.files import write_lines
from tests.support.updates import generate_updates

WORDS = st.lists(st.sampled_from(["Ab", "cdef", "ghij.", "Klm?", "17", "G20"]), max_size=4)


STEPS = st.lists(st.tuples(WORDS, WORDS, st.booleans()), min_size=1, max_size=12)


@given(STEPS, st.sampled_from([0, 0.5, 1]))
def test_timed_stream_commits_each_committed_word_once_and_no_tentative_word(steps, trust):
    stream = simulflow.from_function(str.upper, trust=trust).create_timed_stream()
    expected, committed = [], []
    for update in generate_updates(steps):
        translation = stream.push_update(update)
        expected, committed = (
            expected + update.said.upper().split(),
            committed + translation.said.split(),
        )
        displayed, tentative = (
            committed + translation.tentative.split(),
            update.tentative.upper().split(),
        )
        assert displayed[: len(expected)] == expected and translation.computation_seconds >= 0.25
        assert displayed[len(expected) :] == tentative[: len(displayed) - len(expected)]
        assert trust or displayed == expected
        assert all(0 <= start <= end <= update.heard for _, start, end in translation.committed)
    assert committed == expected


@given(STEPS)
def test_talk_log_round_trips(steps):
    file = io.StringIO()
    writer = TalkLogWriter(file, "a.wav")
    for update in generate_updates(steps):
        writer.write_update(update)
    (talk,) = read_simulstream("log", file.getvalue().splitlines())
    assert talk == convert_updates_to_talk("a", generate_updates(steps))
    assert talk.outputs.last.split() == [word for words, *_ in steps for word in words]


@given(st.lists(WORDS, min_size=1, max_size=5), WORDS, WORDS)
def test_word_errors_of_lines_sum_to_edit_distance_of_talk(lines, first, second):
    counts = count_word_errors(" ".join(first + second), list(map(" ".join, lines)))
    reference = [word for line in lines for word in line]
    assert sum(errors for errors, _ in counts) == Levenshtein.distance(first + second, reference)
    assert [word_count for _, word_count in counts] == list(map(len, lines))


def format_subtitles(passages, webvtt):
    return "".join(SubtitleFormatter(webvtt).add_passages(passages))


TEXTS = st.sampled_from([" a", " word,", " sentences.", " x" * 30, " " + "y" * 99, "中文" * 12])


@given(st.lists(st.tuples(TEXTS, st.floats(0, 3), st.floats(0, 2)), max_size=30))
def test_subtitles_preserve_text_within_line_and_duration_limits(parts):
    passages, seconds = [], 0
    for text, gap, duration in parts:
        passages.append(Passage(text, seconds + gap, seconds := seconds + gap + duration))
    cues = re.findall(
        r"\d+\n(\S+) --> (\S+)\n(.*?)\n\n", format_subtitles(passages, False), re.DOTALL
    )
    displayed = "".join(text for *_, text in cues)
    assert "".join(displayed.split()) == "".join(
        "".join(passage.text for passage in passages).split()
    )
    times = []
    for *timestamps, text in cues:
        start, end = (60 * int(c[3:5]) + float(c[6:].replace(",", ".")) for c in timestamps)
        assert 0.99 < end - start < 7.01 and text.count("\n") < 2
        assert all(len(line.encode("gbk")) <= 42 for line in text.splitlines())
        times += [start, end]
    assert all(a <= b for a, b in pairwise(times))


def test_subtitles_escape_markup(tmp_path):
    passages = [Passage("<b> R&D --> {\\an8}", 3599.5, 3600)]
    file = write_lines(tmp_path / "a.vtt", format_subtitles(passages, True))
    assert "00:59:59.500 --> 01:00:00.6" in file.read_text()
    assert "&lt;b&gt; R&amp;D --&gt;" in file.read_text()
    assert len(list(read_sentences(file, Layout()))) == 1
    assert "‹b› R&D --› (\\an8)" in format_subtitles(passages, False)

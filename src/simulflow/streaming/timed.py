"""Translates a recogniser's timed updates, whose last words are tentative and may change."""

import time
from bisect import bisect_left
from itertools import accumulate, takewhile

from simulflow.runtimes.requests import Task
from simulflow.streaming.policy import DecodingConfig
from simulflow.streaming.stream import Stream
from simulflow.text.sentences import ends_sentence
from simulflow.text.words import join_sentences
from simulflow.traces.updates import Passage, Update


class TimedStream:
    """Feeds source updates to an unsegmented `stream`, and gives its sentences their times."""

    def __init__(self, stream: Stream, decoding: DecodingConfig) -> None:
        self.stream, self.decoding = stream, decoding
        self.word_passages: list[Passage] = []  # For each source word after the last sentence.
        self.previous_sentence = ""  # The last committed translation.

    def push_update(self, source: Update) -> Update:
        """Translate the next update of the transcript.

        Args:
            source: The recogniser's update.

        Returns:
            An update that commits whole translated sentences, and has the open one as tentative
            text. Its `computation_seconds` include those of `source`.
        """
        start_time, stream = time.perf_counter(), self.stream
        stream.committed_sentences, committed = [], []
        open_sentence = next(stream.backend.runtime.run_tasks([self._translate_update(source)]))
        for text, word_count in stream.committed_sentences:
            if text:
                start, end = self.word_passages[0].start, self.word_passages[word_count - 1].end
                committed.append(Passage(self._prepend_separator(text), start, end))
                self.previous_sentence = text
            del self.word_passages[:word_count]
        return source._replace(
            computation_seconds=source.computation_seconds + time.perf_counter() - start_time,
            committed=committed,
            tentative=self._prepend_separator(open_sentence),
        )

    def _translate_update(self, source: Update) -> Task[str]:
        stream = self.stream
        words = stream.buffer.push_text(source.said) if source.committed else []
        self.word_passages += _assign_passages(words, source.committed)
        yield from stream.add_words(words)
        tentative_words = stream.buffer.peek_words(source.tentative)
        if source.pause or source.last or self._has_confirmed_boundary(tentative_words):
            yield from stream.end_sentence()
        if self.decoding.append_only:  # It could not retract the translation of a tentative word.
            return (yield from stream.update_translation())
        trusted_count = int(self.decoding.stabilisers.trust * len(tentative_words))
        lookahead = stream.splitter.peek_words(tentative_words[:trusted_count])
        return (yield from stream.update_translation(list(map(str, takewhile(bool, lookahead)))))

    def _has_confirmed_boundary(self, tentative_words: list[str]) -> bool:
        """Whether the committed source ends in final punctuation, and `tentative_words` would
        start a new sentence. The boundary then need not wait until they are committed."""
        splitter = self.stream.splitter
        return (
            ends_sentence(self.stream.buffer.previous_word)
            and None in splitter.peek_words(tentative_words)[: len(splitter.pending_words) + 1]
        )

    def _prepend_separator(self, text: str) -> str:
        """Prepend the space, if any, that separates `text` from the previous sentence."""
        return join_sentences([self.previous_sentence, text])[len(self.previous_sentence) :]


def _assign_passages(words: list[str], passages: list[Passage]) -> list[Passage]:
    """Return the passage that contains each word's middle character. The two lists hold the same
    text, but may split it differently."""
    passage_ends = list(accumulate(len(passage.text.strip()) for passage in passages))
    lengths = [len(word.strip()) for word in words]
    middles = (end - length / 2 for length, end in zip(lengths, accumulate(lengths), strict=True))
    return [
        passages[min(bisect_left(passage_ends, middle), len(passages) - 1)] for middle in middles
    ]

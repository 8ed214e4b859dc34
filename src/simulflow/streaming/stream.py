"""A stream splits its source words into sentences, and translates the last one incrementally."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from simulflow.models.segmenter import Segmenter
from simulflow.models.settings import SEGMENTER_FILENAME
from simulflow.runtimes.backend import Backend
from simulflow.runtimes.requests import Task
from simulflow.streaming.sentence import SentenceTranslator
from simulflow.text.splitting import LookaheadSplitter, NullSplitter, SentenceSplitter
from simulflow.text.word_stream import WordBuffer
from simulflow.text.words import join_sentences


class CommittedSentence(NamedTuple):
    text: str  # The final translation.
    source_word_count: int


class Stream:
    """Translates one line after another, and sees only the words that have been pushed.

    In general an update adds committed words, may end the sentence, and then translates with some
    tentative words appended. `TimedStream` uses these three steps for speech. A pushed word is
    the special case without tentative words.
    """

    def __init__(
        self,
        backend: Backend,
        create_sentence: Callable[[], SentenceTranslator],
        unsegmented: bool = False,
    ) -> None:
        self.backend, self.create_sentence, self.unsegmented = backend, create_sentence, unsegmented
        arrays = backend.extras.get(SEGMENTER_FILENAME)
        self.segmenter = Segmenter(arrays["weights"]) if arrays else None
        self.buffer = WordBuffer(backend.tokeniser.split_words)
        self.splitter, self.sentence = self._create_splitter(), create_sentence()
        # An unsegmented stream hands out its committed sentences. Otherwise they stay in the line.
        self.committed_sentences: list[CommittedSentence] = []
        self.line_prefix = ""

    @property
    def finished(self) -> list[str]:
        """In an unsegmented stream, the translated sentences that the last push committed."""
        return [sentence.text for sentence in self.committed_sentences]

    def push(self, text: str, last: bool = False) -> str:
        """Read the next word, or several words one by one.

        Args:
            text: The new source text.
            last: Whether the line ends here. The next push then starts a new line.

        Returns:
            The translation of the line so far. In an unsegmented stream it is that of the open
            sentence only, since completed sentences move to `finished`.
        """
        self.committed_sentences = []
        task = self._push_words(self.buffer.push_text(text), last)
        return next(self.backend.runtime.run_tasks([task]))

    def read_words(self, words: list[str], last: bool) -> Task[str]:
        """Like `push`, but as a task that updates the translation once for all of `words`."""
        yield from self.add_words(words)
        if not last:
            return (yield from self.update_translation())
        yield from self.end_sentence()
        text, self.line_prefix = self.line_prefix, ""
        self.buffer = WordBuffer(self.backend.tokeniser.split_words)
        return text

    def add_words(self, words: Iterable[str]) -> Task[None]:
        """Add committed source words, and commit each sentence that they complete."""
        for word in words:
            yield from self._add_split_words(self.splitter.push_word(word))

    def end_sentence(self) -> Task[None]:
        """Force a sentence boundary after the added words."""
        yield from self._add_split_words([*self.splitter.pending_words, None])
        self.splitter = self._create_splitter()

    def update_translation(self, tentative_words: Sequence[str] = ()) -> Task[str]:
        """Translate the open sentence with `tentative_words`, and return the text to display."""
        text = yield from self.sentence.translate_source(tentative_words)
        return join_sentences([self.line_prefix, text]) if self.line_prefix else text

    def _push_words(self, words: list[str], last: bool) -> Task[str]:
        for word in words[:-1]:
            yield from self.read_words([word], last=False)
        return (yield from self.read_words(words[-1:], last))

    def _add_split_words(self, words: Iterable[str | None]) -> Task[None]:
        for word in words:
            if word is None:
                yield from self._commit_sentence()
            elif not self.sentence.try_add_word(word):
                yield from self._commit_sentence()
                self.sentence.try_add_word(word)  # The first word always fits.
                # A line that exceeds the maximum sentence length may have no punctuation.
                if not isinstance(self.splitter, LookaheadSplitter):
                    self.splitter = LookaheadSplitter(self.segmenter)

    def _commit_sentence(self) -> Task[None]:
        if words := self.sentence.words:
            text = yield from self.sentence.translate_source(complete=True)
            if self.unsegmented:
                self.committed_sentences.append(CommittedSentence(text, len(words)))
            else:
                self.line_prefix = join_sentences([self.line_prefix, text])
        self.sentence = self.create_sentence()

    def _create_splitter(self) -> SentenceSplitter:
        if self.unsegmented:
            return LookaheadSplitter(self.segmenter)
        splitter_class = SentenceSplitter if self.backend.is_sentence_level else NullSplitter
        return splitter_class(self.segmenter)

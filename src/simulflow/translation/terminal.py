"""`translate --live`: redraws the translation in a terminal after each source word."""

import codecs
import os
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from simulflow.text.normalise import normalise_text
from simulflow.text.word_stream import WordBuffer
from simulflow.text.words import join_words
from simulflow.translation.translator import Translator

_END_OF_INPUT, _BACKSPACE_KEYS = "\x04", "\x7f\b"


def translate_in_terminal(translator: Translator, encoding: str) -> None:
    """Translate standard input key by key, until it ends.

    A word is pushed once the next one starts, since only then is it known not to end the line. A
    line feed ends the line. Backspace deletes characters only within the current word.
    """
    console, stream = Console(highlight=False, soft_wrap=True), translator.stream()
    buffer, pushed_words, output = WordBuffer(translator.split_words), list[str](), ""
    terminal = Console(stderr=not console.is_terminal)
    pending_words: list[str] = []
    with (
        _disable_line_buffering(),
        Live(console=terminal, auto_refresh=False, transient=True, redirect_stdout=False) as live,
    ):
        for key in _read_keys(encoding):
            if key == "\n" or (
                key == _END_OF_INPUT and (pushed_words or pending_words or buffer.pending_text)
            ):
                live.update("", refresh=True)
                words = pending_words + buffer.push_text("")
                for word in words[:-1]:
                    stream.push(word)
                translation = stream.push("".join(words[-1:]), last=True)
                (terminal if console.is_terminal else console).out(translation, highlight=False)
                buffer, pushed_words, pending_words, output = (
                    WordBuffer(translator.split_words),
                    [],
                    [],
                    "",
                )
            elif key in _BACKSPACE_KEYS:
                buffer.pending_text = buffer.pending_text[:-1]
            elif key != _END_OF_INPUT:
                pending_words += buffer.push_text(key, complete=False)
                # In a terminal a space submits the word, since typed lines seldom end in a space.
                if buffer.pending_text.strip() or sys.stdin.isatty():
                    for word in pending_words:
                        output = stream.push(word)
                    pushed_words, pending_words = (
                        (pushed_words + pending_words)[-terminal.width :],
                        [],
                    )
            if terminal.is_terminal:
                source = normalise_text(
                    join_words([*pushed_words, *pending_words, buffer.pending_text])
                )
                lines = [text[-4 * terminal.width :] for text in (source, output)]
                live.update(Text.assemble((f"> {lines[0]}\n", "dim"), lines[1]), refresh=True)


def _read_keys(encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    while block := os.read(sys.stdin.fileno(), 1024):
        for key in decoder.decode(block):
            yield key
            if key == _END_OF_INPUT and sys.stdin.isatty():
                return
    yield _END_OF_INPUT


@contextmanager
def _disable_line_buffering() -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    attributes = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, attributes)

"""Captions on standard output, one sentence per line."""

from collections.abc import Iterable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from simulflow.speech.listener import Captions
from simulflow.text.sentences import ends_sentence_unambiguously
from simulflow.traces.updates import Update

MIN_DISPLAYED_LAG_SECONDS = 2
MAX_LINE_CHARACTERS = 2000  # A transcript may have no punctuation.


class _CaptionLineBuffer:
    def __init__(self) -> None:
        self.open_line = ""

    def add_update(self, update: Update) -> list[str]:
        """Append the committed text of `update`, and return the lines that are then complete."""
        lines: list[str] = []
        for text, *_ in update.committed:
            self.open_line = (self.open_line + text).lstrip()
            is_sentence_end = ends_sentence_unambiguously(self.open_line[-10:])
            if is_sentence_end or len(self.open_line) > MAX_LINE_CHARACTERS:
                lines, self.open_line = [*lines, self.open_line], ""
        if self.open_line and (update.pause or update.last):
            lines, self.open_line = [*lines, self.open_line], ""
        return lines


def print_captions(captions: Iterable[Captions]) -> None:
    """Print each line of the output once it is complete."""
    buffer = _CaptionLineBuffer()
    for _, output, _ in captions:
        for line in buffer.add_update(output):
            print(line, flush=True)


def show_live_captions(captions: Iterable[Captions]) -> None:
    """Print the complete lines, and redraw the open one with its tentative words dimmed."""
    console, buffer = Console(highlight=False, soft_wrap=True), _CaptionLineBuffer()
    terminal, source = console if console.is_terminal else Console(stderr=True), ""
    with Live(console=terminal, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        for transcript, output, behind in captions:
            for line in buffer.add_update(output):
                live.update("", refresh=True)
                console.out(line)
            display = Text(buffer.open_line)
            if transcript and transcript is not output:
                source = (source + transcript.said)[-2 * terminal.width :]
                display = Text.assemble(
                    (f">{source}", "italic"), (f"{transcript.tentative}\n", "dim")
                )
            display.append(
                output.tentative if buffer.open_line else output.tentative.lstrip(), "dim"
            )
            if behind >= MIN_DISPLAYED_LAG_SECONDS:
                display.append(f"  [{behind:.0f} s behind]", "yellow")
            live.update(display, refresh=True)

"""Reading and cleaning the training data of a style model."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from simulflow.corpus.formats.columns import Column, Row
from simulflow.corpus.reader import is_table, read_rows, read_sentences
from simulflow.corpus.settings import Layout
from simulflow.errors import require
from simulflow.style.pairs import StylePair
from simulflow.style.transcripts import clean_transcripts, detokenise_texts
from simulflow.text.markup import unescape_entities
from simulflow.text.words import tokenise_text

# With fewer than MIN_SPEECH_IDS distinct ids, each ROWS_PER_SPEECH rows count as one speech.
MIN_SPEECH_IDS, ROWS_PER_SPEECH = 8, 5
PAIR_COLUMNS = (Column("translation"), Column("interpretation"), Column("speech", optional=True))


def read_style_pairs(files: Sequence[Path], layout: Layout) -> list[list[str]]:
    """Read [translation, interpretation, speech id] rows."""
    rows = assign_speech_ids(read_rows(files, PAIR_COLUMNS, layout), 2)
    require(rows, f"{files[0]} has no row with both a translation and an interpretation")
    return rows


def read_profile_rows(files: Sequence[Path], layout: Layout) -> list[list[str]]:
    """Read [translation, interpretation, source] rows. The source may be empty."""
    rows = read_rows(files, (*PAIR_COLUMNS[:2], Column("source", optional=True)), layout)
    return [[*map(unescape_entities, cells), ""][:3] for _, cells in rows]


def read_transcripts(files: Sequence[Path], layout: Layout) -> list[list[str]]:
    """Read [interpretation, speech id] rows from a table or from plain lines."""
    has_table_format = layout.format not in (None, "text", "sgml", "srt", "vtt")
    if is_table(files[0]) or has_table_format or layout.columns:
        raw_rows = read_rows(files, PAIR_COLUMNS[1:], layout)
    else:
        raw_rows = read_sentences(files[0], layout)
    rows = assign_speech_ids(raw_rows, 1)
    require(rows, f"{files[0]} has no transcripts")
    return rows


def assign_speech_ids(raw_rows: Iterator[Row], text_count: int) -> list[list[str]]:
    """Return each row's first `text_count` cells and a speech id. Skip rows with a blank text."""
    rows = [[*map(unescape_entities, cells), ""][: text_count + 1] for _, cells in raw_rows]
    rows = [row for row in rows if all(map(str.strip, row[:text_count]))]
    speech_ids = [row[-1].strip() for row in rows]
    if len(set(speech_ids)) < MIN_SPEECH_IDS:
        speech_ids = [""] * len(rows)
    return [
        [*row[:-1], speech_id or f"rows {index // ROWS_PER_SPEECH}"]
        for index, (row, speech_id) in enumerate(zip(rows, speech_ids, strict=True))
    ]


def build_clean_pairs(
    rows: Iterable[Sequence[str]], is_round_trip: bool = False
) -> list[StylePair]:
    """Clean [translation, interpretation, speech id] rows, skipping those left with no text."""
    if not (rows := list(rows)):
        return []
    written, spoken, speech_ids = zip(*rows, strict=True)
    translations = detokenise_texts(written)
    vocabulary = {token for text in translations for token in tokenise_text(text)}
    clean_rows = zip(translations, clean_transcripts(spoken, vocabulary), speech_ids, strict=True)
    return [StylePair(*row, is_round_trip) for row in clean_rows if row[0] and row[1]]

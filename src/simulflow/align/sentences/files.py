"""Sentence alignment of two text files, into sentence pairs and a file of links."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from simulflow.align.sentences.corpus import (
    MAX_DOCUMENT_SENTENCES,
    DocumentPair,
    Embedder,
    align_corpus,
)
from simulflow.base.files import write_atomically
from simulflow.base.progress import log
from simulflow.corpus.formats.columns import Column
from simulflow.corpus.reader import read_rows, read_sentences
from simulflow.corpus.settings import Layout
from simulflow.errors import require
from simulflow.text.normalise import normalise_text
from simulflow.text.sentences import ends_sentence
from simulflow.text.splitting import split_sentences
from simulflow.text.words import join_sentences

MAX_WRAPPED_WIDTH = 130  # Characters. A file with a longer line has no hard line wraps.


@dataclass(frozen=True)
class DocumentFiles:
    paths: tuple[Path, Path]
    layout: Layout
    is_presplit: bool  # Each line is one sentence.
    is_line_parallel: bool  # Each pair of lines is a document. Otherwise each file is one.


def align_files(
    files: DocumentFiles,
    pairs_path: Path | None,
    links_path: Path | None,
    threads: int,
    embed: Embedder | None,
) -> None:
    """Write tab-separated pairs to `pairs_path` or standard output, and groups to `links_path`.

    A link's indices count the sentences of a file from 0. In presplit files they count all lines.
    """
    counts = Counter[str]()
    sentence_numbers: Sequence[Sequence[int]] = [range(sys.maxsize)] * 2
    if files.is_line_parallel:
        documents = _read_line_pairs(files, counts)
    else:
        sentence_numbers, sides = zip(*(_read_document(p, files) for p in files.paths), strict=True)
        documents = iter([DocumentPair(*sides)])
    with ExitStack() as stack:

        def open_output(path: Path) -> TextIO:
            temporary_path = stack.enter_context(write_atomically(path))
            return stack.enter_context(temporary_path.open("w", encoding="utf-8"))

        pairs_file = open_output(pairs_path) if pairs_path else sys.stdout
        links_file = open_output(links_path) if links_path else None
        for document, groups in align_corpus(documents, threads, embed):
            for group in groups:
                if links_file:
                    sides_of_group = zip(sentence_numbers, group, strict=True)
                    lists = ([numbers[i] for i in indices] for numbers, indices in sides_of_group)
                    print(*lists, sep=":", file=links_file)
                if all(group):
                    spans = zip(document, group, strict=True)
                    texts = (join_sentences(side[span.start : span.stop]) for side, span in spans)
                    print(*texts, sep="\t", file=pairs_file)
                counts["pairs" if all(group) else "source" if group.source else "target"] += 1
    log.info(
        f"{counts['pairs']:,} pairs; {counts['source']:,} source and {counts['target']:,} target "
        "sentences have no translation"
    )


def _read_document(path: Path, files: DocumentFiles) -> tuple[Sequence[int], list[str]]:
    """Return the numbers and the texts of the file's sentences."""
    lines = [normalise_text(cells[0]) for _, cells in read_sentences(path, files.layout)]
    numbers: Sequence[int] = [index for index, line in enumerate(lines) if line]
    sentences = [lines[index] for index in numbers]
    if not files.is_presplit:
        sentences = [text for line in _unwrap_lines(lines) for text in split_sentences(line)]
        numbers = range(len(sentences))
    require(sentences, f"{path} has no text")
    _check_document_size(sentences, str(path))
    return numbers, sentences


def _unwrap_lines(lines: list[str]) -> Iterator[str]:
    """Join each line that does not end a sentence to the next, unless it is a short heading or the
    next is blank. A line is short if the next line's first word would have fitted after it."""
    width, parts = max(map(len, lines)), []
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        parts.append(line)
        is_full = len(line) + len(next_line.partition(" ")[0]) >= 0.9 * width
        is_wrapped = (is_full and width <= MAX_WRAPPED_WIDTH) or next_line[:1].islower()
        if not (line and next_line and is_wrapped) or (ends_sentence(line) and not is_full):
            yield join_sentences(filter(None, parts))
            parts = []


def _read_line_pairs(files: DocumentFiles, counts: Counter[str]) -> Iterator[DocumentPair]:
    """The sentences of a line whose translation is blank are added to `counts`."""
    columns = [Column("source"), Column("target")]
    for line_number, cells in read_rows(files.paths, columns, files.layout):
        document = DocumentPair(*(split_sentences(normalise_text(cell)) for cell in cells))
        for path, sentences in zip(files.paths, document, strict=True):
            _check_document_size(sentences, f"line {line_number} of {path}")
        if all(document):
            yield document
        else:
            counts.update(source=len(document.source), target=len(document.target))


def _check_document_size(sentences: Sequence[str], name: str) -> None:
    require(
        len(sentences) <= MAX_DOCUMENT_SENTENCES,
        f"{name} has {len(sentences):,} sentences, and a document may have "
        f"{MAX_DOCUMENT_SENTENCES:,}. Put each paragraph on one line, and add --by-line",
    )

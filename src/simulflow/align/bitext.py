"""Sentence pairs as token columns, and their alignment links.

Links are always stored next to the tokens that they index, as a flat list i, j, i, j, ... of
zero-based source and target indices.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.parallel import iter_batches
from simulflow.base.progress import log
from simulflow.base.ragged import Array, Ragged, compute_offsets
from simulflow.base.tables import ROW_GROUP_SIZE, build_list_array, combine_chunks
from simulflow.corpus.formats.delimited import BAR_SEPARATOR
from simulflow.corpus.reader import read_parallel
from simulflow.errors import SimulflowError, require
from simulflow.text.lines import read_lines
from simulflow.text.words import tokenise_text

TOKEN_COLUMNS = ("source_tokens", "target_tokens")
TOKEN_SCHEMA = pa.schema(dict.fromkeys(TOKEN_COLUMNS, pa.list_(pa.string())))
LINKED_SCHEMA = TOKEN_SCHEMA.append(pa.field("links", pa.list_(pa.int32())))
_LINK_LINE = re.compile(r"\s*(?:\d{1,9}-\d{1,9}(?:\s+|$))*", re.ASCII)


def add_token_columns(pairs: pa.Table) -> pa.Table:
    """Add the token columns to a table of normalised `source` and `target` text."""
    if TOKEN_COLUMNS[0] in pairs.column_names:
        return pairs
    for side, name in zip(("source", "target"), TOKEN_COLUMNS, strict=True):
        pairs = pairs.append_column(name, tokenise_lines(combine_chunks(pairs[side])))
    return pairs


def tokenise_lines(lines: pa.Array) -> pa.Array:
    """Return a list of lower-cased tokens for each line of normalised text."""
    words = split_at_spaces(lines)
    # An ASCII alphanumeric word is one token, so only other words need the tokeniser.
    flat_words = words.flatten()
    is_single_token = pc.ascii_is_alnum(flat_words)
    other_words = flat_words.filter(pc.invert(is_single_token)).dictionary_encode()
    tokenised_words = pa.array(
        list(map(_tokenise_word, other_words.dictionary.to_pylist())), pa.string()
    )
    flat_words = pc.replace_with_mask(
        pc.ascii_lower(flat_words),
        pc.invert(is_single_token),
        tokenised_words.take(other_words.indices),
    )
    return split_at_spaces(pc.binary_join(build_list_array(flat_words, words.offsets), " "))


@lru_cache(1 << 17)
def _tokenise_word(word: str) -> str:
    return " ".join(tokenise_text(word))


def split_at_spaces(lines: pa.Array) -> pa.Array:
    """Split at ASCII whitespace only, as other aligners do."""
    lines = pc.ascii_trim_whitespace(lines)
    tokens = pc.ascii_split_whitespace(pc.if_else(pc.equal(lines, ""), None, lines))
    return build_list_array(tokens.values, tokens.offsets)


def count_tokens(pairs: pa.Table) -> Array:
    """Return the sentence lengths in tokens, with shape [side, pair]."""
    lengths = [pc.list_value_length(pairs[name]).to_numpy() for name in TOKEN_COLUMNS]
    return np.array(lengths, np.int64)


def encode_tokens(tokens: pa.Array | pa.ChunkedArray) -> tuple[Ragged, pa.Array]:
    """Return a column of token lists as word ids, and the vocabulary that the ids index."""
    words = combine_chunks(pc.list_flatten(tokens).dictionary_encode())
    starts = compute_offsets(pc.list_value_length(tokens).to_numpy())
    return Ragged(words.indices.to_numpy().copy(), starts), words.dictionary


def read_bitext(corpus: Path, encoding: str = "utf-8") -> Iterator[pa.Table]:
    """Read tokenised `source ||| target` lines. A blank or ambiguous line yields an empty row."""
    return _parse_bitext_groups(
        corpus,
        ((line_number, [line]) for line_number, line in enumerate(read_lines(corpus, encoding), 1)),
    )


def read_aligned_bitext(
    corpus: Path, links_path: Path, encoding: str = "utf-8"
) -> Iterator[pa.Table]:
    """Like `read_bitext`, with a `links` column from a file of `0-0 1-2` lines."""
    for group in iter_batches(read_parallel([corpus, links_path], encoding), ROW_GROUP_SIZE):
        (tokens,) = _parse_bitext_groups(corpus, iter(group))
        parsed = [
            parse_links(cells[1], f"{links_path}, line {line_number}")
            for line_number, cells in group
        ]
        rows = Ragged.from_rows(parsed)
        sentence_lengths = count_tokens(tokens).T
        row_of_link = np.repeat(np.arange(rows.row_count), rows.lengths // 2)
        link_pairs = rows.values.reshape(-1, 2)
        is_out_of_range = (link_pairs >= sentence_lengths[row_of_link]).any(1)
        for link_index in np.flatnonzero(is_out_of_range)[:1]:
            i, j = link_pairs[link_index]
            source_length, target_length = sentence_lengths[row_of_link[link_index]]
            raise SimulflowError(
                f"{links_path}, line {group[row_of_link[link_index]][0]}: link {i}-{j} "
                f"is outside a pair of {source_length} and {target_length} tokens. "
                "Links are source-target, and count from 0"
            )
        yield tokens.append_column("links", build_list_array(*rows))


def _parse_bitext_groups(corpus: Path, rows: Iterator[tuple[int, list[str]]]) -> Iterator[pa.Table]:
    for group in iter_batches(rows, ROW_GROUP_SIZE):
        sides, ambiguous_lines = [], []
        for line_number, (line, *_) in group:
            cells = line.split("|||")
            if len(cells) > 2:
                cells = BAR_SEPARATOR.split(line)
            require(
                len(cells) > 1 or not line.strip() or "|||" in line,
                f"{corpus}, line {line_number}: no ' ||| ' between source and target",
            )
            if len(cells) != 2 and line.strip():
                ambiguous_lines.append(line_number)
            sides.append(cells if len(cells) == 2 else ["", ""])
        if ambiguous_lines:
            other_count = len(ambiguous_lines) - 1
            log.warning(
                f"{corpus}, line {ambiguous_lines[0]}: more than one '|||', so the pair is left "
                "without links" + (f" (as are {other_count} more near it)" if other_count else "")
            )
        columns = [
            split_at_spaces(pa.array(side, pa.string())) for side in zip(*sides, strict=True)
        ]
        yield pa.table(columns, schema=TOKEN_SCHEMA)


def parse_links(line: str, location: str) -> list[int]:
    require(
        _LINK_LINE.fullmatch(line),
        f"{location}: expected links such as '0-0 1-2', not '{line[:40]}'",
    )
    return list(map(int, line.replace("-", " ").split()))


def format_links(rows: Ragged) -> pa.Array:
    indices = pa.array(rows.values).cast(pa.string())
    link_strings = pc.binary_join(build_list_array(indices, np.arange(0, len(indices) + 1, 2)), "-")
    return pc.binary_join(build_list_array(link_strings, rows.starts // 2), " ")


def unflatten_links(flat_links: list[int]) -> list[tuple[int, int]]:
    return list(zip(flat_links[::2], flat_links[1::2], strict=True))


def build_links_column(rows: Iterable[Iterable[tuple[int, int]]]) -> pa.Array:
    return pa.array(
        [list(chain.from_iterable(row)) for row in rows], LINKED_SCHEMA.field("links").type
    )

"""Searching an aligned corpus for the sentence pairs that contain a phrase or a pattern."""

from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from simulflow.base.ragged import Array
from simulflow.base.tables import open_table, report_read_errors, view_utf8_bytes
from simulflow.paraphrase.matching import find_matches
from simulflow.paraphrase.settings import SLOT


class Concordance:
    """A table with SENTENCE_SCHEMA, which may be missing. Row groups are cached on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = open_table(path, ["text", "other", "links"]) if path.exists() else None
        self.group_count = self.file.num_row_groups if self.file else 0
        self._get_group = lru_cache(None)(self._read_group)

    def find_examples(self, phrase: str) -> Iterator[tuple[str, str]]:
        """Yield sentence pairs, with `phrase` and the tokens aligned to it in square brackets."""
        needle = f" {max(phrase.split(SLOT), key=len).strip()} ".encode()
        for rows, text_bytes, row_offsets in map(self._get_group, range(self.group_count)):
            search_start = 0
            while (offset := text_bytes.find(needle, search_start)) >= 0:
                row_index = int(row_offsets.searchsorted(offset, "right")) - 1
                (row,) = rows[row_index : row_index + 1].to_pylist()
                search_start = row_offsets[row_index + 1]
                tokens = row["text"].split(" ")[1:-1]
                if match := next(find_matches(tokens, phrase.split()), None):
                    span = range(*match[:2])
                    links = zip(row["links"][::2], row["links"][1::2], strict=True)
                    aligned = {other_index for index, other_index in links if index in span}
                    yield (
                        _bracket_tokens(tokens, span),
                        _bracket_tokens(row["other"].split(" "), aligned),
                    )

    def _read_group(self, group_index: int) -> tuple[pa.Table, bytes, Array]:
        """Return the rows, the concatenated bytes of their "text", and each row's byte offset."""
        assert self.file
        with report_read_errors(self.path):
            rows = self.file.read_row_group(group_index)
        text_bytes, row_offsets = view_utf8_bytes(rows["text"])
        return rows, text_bytes.tobytes(), row_offsets


def _bracket_tokens(tokens: list[str], indices: Container[int]) -> str:
    """Join `tokens`, with square brackets around each run of the tokens at `indices`."""
    runs = groupby(enumerate(tokens), lambda item: item[0] in indices)
    texts = ((is_marked, " ".join(token for _, token in run)) for is_marked, run in runs)
    return " ".join(f"[{text}]" if is_marked else text for is_marked, text in texts)

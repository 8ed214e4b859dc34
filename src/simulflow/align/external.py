"""External sources of links: the user's `fast_align` program, and precomputed link files."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simulflow.align.aligner import compute_alignable_mask
from simulflow.align.bitext import (
    TOKEN_COLUMNS,
    build_links_column,
    count_tokens,
    parse_links,
    unflatten_links,
)
from simulflow.align.settings import Alignment
from simulflow.align.symmetrise import FORWARD, REVERSE, symmetrise_links
from simulflow.base.ragged import Array, Ragged, compute_offsets
from simulflow.base.tables import build_list_array
from simulflow.corpus.scoring import SIDES
from simulflow.errors import require
from simulflow.text.lines import read_lines
from simulflow.text.markup import unescape_entities
from simulflow.text.normalise import normalise_text

GroupFactory = Callable[[], Iterable[pa.Table]]


def run_fast_align(read_groups: GroupFactory, settings: Alignment) -> Iterator[pa.Array]:
    """Yield a links column for each group. `read_groups` is called twice.

    The program receives word ids, so no token can collide with its reserved symbols. It runs with
    one thread per direction, because its multi-threaded output is not deterministic.
    """
    require(
        shutil.which("fast_align"), "the engine fast_align needs the program fast_align on the PATH"
    )
    require(
        settings.heuristic != "posterior",
        "`symmetrise: posterior` needs posteriors, which fast_align does not output",
    )
    with tempfile.TemporaryDirectory() as name:
        corpus, *output_paths = (Path(name, part) for part in ("corpus", "forward", "reverse"))
        word_ids: dict[str, int] = {}
        pair_count = 0
        with corpus.open("w") as file:
            for group in read_groups():
                rows = group.select(TOKEN_COLUMNS).filter(
                    _get_alignable_lengths(group, settings)[0] > 0
                )
                pair_count += len(rows)
                for pair in zip(*rows.to_pydict().values(), strict=True):
                    sides = (
                        [word_ids.setdefault(word, len(word_ids)) for word in tokens]
                        for tokens in pair
                    )
                    print(*next(sides), "|||", *next(sides), file=file)
        _run_both_directions(corpus, output_paths, pair_count)
        directions = {FORWARD: read_lines(output_paths[0]), REVERSE: read_lines(output_paths[1])}
        for group in read_groups():
            source_lengths, target_lengths = _get_alignable_lengths(group, settings)
            cell_counts = source_lengths * target_lengths
            cells = Ragged(np.zeros(cell_counts.sum(), np.uint8), compute_offsets(cell_counts))
            for flag, lines in directions.items():
                for row in np.flatnonzero(source_lengths).tolist():
                    i, j = np.reshape(parse_links(next(lines), "fast_align"), (-1, 2)).T.astype(int)
                    require(
                        (i < source_lengths[row]).all() and (j < target_lengths[row]).all(),
                        "fast_align's links are out of range",
                    )
                    cells.get_row(row)[i * target_lengths[row] + j] |= flag
            yield build_list_array(*symmetrise_links(cells, target_lengths, settings.heuristic))


def _get_alignable_lengths(group: pa.Table, settings: Alignment) -> tuple[Array, Array]:
    """Return the source and target lengths in tokens, with 0 for pairs that cannot be aligned."""
    source_lengths, target_lengths = count_tokens(group)
    is_alignable = compute_alignable_mask(source_lengths, target_lengths, settings)
    return source_lengths * is_alignable, target_lengths * is_alignable


def _run_both_directions(corpus: Path, output_paths: list[Path], pair_count: int) -> None:
    processes = []
    for output_path, flags in zip(output_paths, ([], ["-r"]), strict=True):
        command = ["env", "OMP_NUM_THREADS=1", "fast_align", "-i", str(corpus), "-d", "-o", "-v"]
        with output_path.open("wb") as links, output_path.with_suffix(".log").open("wb") as log:
            processes.append(subprocess.Popen(command + flags, stdout=links, stderr=log))
    for output_path, status in zip(
        output_paths, [process.wait() for process in processes], strict=True
    ):
        log_tail = output_path.with_suffix(".log").read_text(errors="replace")[-400:]
        has_links = [bool(line.strip()) for line in read_lines(output_path)]
        require(
            not status
            and len(has_links) == pair_count
            and 2 * sum(has_links) >= pair_count
            and "nan" not in log_tail,
            f"fast_align exited with status {status} and linked {sum(has_links)} of "
            f"{pair_count} pairs: {log_tail}",
        )


class PrecomputedLinkReader:
    """Reads links between the space-separated words of a raw corpus, one line per pair."""

    def __init__(self, path: Path, raw_groups: Iterable[pa.Table]) -> None:
        self.path = path
        self.lines = enumerate(read_lines(path), 1)
        self.rows = (row for group in raw_groups for row in group.to_pylist())

    def read_links(self, group: pa.Table) -> pa.Array:
        """Convert the links to the tokens of cleaned pairs, which must be in corpus order."""
        return build_links_column(map(self._convert_links, group.to_pylist()))

    def check_line_count(self) -> None:
        remaining_pair_count = sum(1 for _ in self.rows)
        remaining_lines = [line for _, line in self.lines]
        # Blank lines at the end of a corpus are not pairs.
        require(
            len(remaining_lines) >= remaining_pair_count
            and not "".join(remaining_lines[remaining_pair_count:]).strip(),
            f"{self.path} does not have one line per pair of its corpus",
        )

    def _convert_links(self, pair: dict[str, Any]) -> list[tuple[int, int]]:
        for raw_pair in self.rows:
            line_number, line = next(self.lines, (0, ""))
            require(line_number, f"{self.path} has fewer lines than its corpus has pairs")
            if raw_pair["line"] == pair["line"]:
                break
        location = f"{self.path}, line {line_number}"
        source, target = (
            _map_words_to_tokens(raw_pair[side], pair[name])
            for side, name in zip(SIDES, TOKEN_COLUMNS, strict=True)
        )
        links = unflatten_links(parse_links(line, location))
        require(
            all(i < len(source) and j < len(target) for i, j in links),
            f"{location}: a link is out of range",
        )
        return sorted(
            {
                (source_index, target_index)
                for i, j in links
                for source_index in source[i]
                for target_index in target[j]
            }
        )


def _map_words_to_tokens(raw_text: str, tokens: list[str]) -> list[set[int]]:
    """Return the token indices of each raw word.

    Cleaning changes spacing and case, but preserves the sequence of letters and digits.
    """
    token_of_character = (
        index for index, token in enumerate(tokens) for character in token if character.isalnum()
    )
    words = (
        normalise_text(unescape_entities(word)).lower() for word in raw_text.split(" ") if word
    )
    return [set(islice(token_of_character, sum(map(str.isalnum, word)))) for word in words]

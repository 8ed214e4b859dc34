"""Line-parallel text: a file for each language."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from simulflow.corpus.formats.columns import Row
from simulflow.errors import SimulflowError


def zip_parallel_lines(
    sides: Iterable[Iterable[str]], names: Sequence[object], trim: bool = True
) -> Iterator[Row]:
    """Zip the lines of `sides` into rows, and raise an error if their counts differ.

    With `trim`, trailing blank lines are ignored. `names` identifies the sides in the error.
    """
    rows, last_yielded = enumerate(zip_longest(*sides), 1), 0
    line_counts: list[int] = []  # Filled once the first side is exhausted.
    for line_number, cells in rows:
        if None in cells:
            line_counts = line_counts or [line_number - 1] * len(cells)
            line_counts = [
                count + (cell is not None) for count, cell in zip(line_counts, cells, strict=True)
            ]
        if trim and not any(cell and not cell.isspace() for cell in cells):
            continue
        if line_counts:
            for _, remaining_cells in rows:
                line_counts = [
                    count + (cell is not None)
                    for count, cell in zip(line_counts, remaining_cells, strict=True)
                ]
            description = " and ".join(
                f"{name} has {count} lines" for name, count in zip(names, line_counts, strict=True)
            )
            raise SimulflowError(f"the line counts differ: {description}")
        for blank_line_number in range(last_yielded + 1, line_number):
            yield blank_line_number, [""] * len(cells)
        yield line_number, list(cells)
        last_yielded = line_number

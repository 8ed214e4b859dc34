"""Reads lines of text. Only a line feed ends a line, so that parallel files stay aligned."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from simulflow.errors import SimulflowError, require

MAX_LINE_LENGTH = 1 << 22  # Characters.
MAX_IN_MEMORY_BYTES = 256 << 20  # Bytes, once decompressed.
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_CR_ONLY_MESSAGE = "its lines end in CR alone. Save it with LF or CRLF line ends"


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix before any compression suffix: `.tsv` for `a.TSV.gz`."""
    return Path(
        path.stem if path.suffix.lower() in COMPRESSION_SUFFIXES else path.name
    ).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, decompressing it according to its suffix."""
    openers: dict[str, Any] = {
        ".gz": gzip.open,
        ".bz2": bz2.open,
        ".xz": lzma.open,
        ".zst": _open_zstd,
    }
    try:
        with openers.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SimulflowError(f"cannot read {path}: {reason}") from None


def read_lines(
    path: Path, encoding: str = "utf-8", max_length: int = MAX_LINE_LENGTH
) -> Iterator[str]:
    with open_bytes(path) as file:
        yield from decode_file_lines(file, str(path), encoding, max_length)


def read_all_lines(path: Path, encoding: str) -> list[str]:
    """Return all lines, with a limit on the file's size and not on a line's length."""
    with open_bytes(path) as file:
        content = file.read(MAX_IN_MEMORY_BYTES + 1)
    require(len(content) <= MAX_IN_MEMORY_BYTES, f"{path} is over this format's limit of 256 MB")
    return list(decode_file_lines(io.BytesIO(content), str(path), encoding, MAX_IN_MEMORY_BYTES))


def decode_file_lines(
    file: IO[bytes], name: str, encoding: str, max_length: int = MAX_LINE_LENGTH
) -> Iterator[str]:
    """Like `decode_lines`, but it reads three lines ahead to reject a file with CR line ends."""
    lines = decode_lines(file, name, encoding, max_length)
    first_lines = list(islice(lines, 3))
    require(
        any(first_lines[1:]) or "\r" not in "".join(first_lines).strip(),
        f"{name}, line 1: {_CR_ONLY_MESSAGE}",
    )
    yield from first_lines
    yield from lines


def decode_lines(
    file: IO[bytes], name: str, encoding: str = "utf-8", max_length: int = MAX_LINE_LENGTH
) -> Iterator[str]:
    """Yield each line without its LF, CRLF or byte order mark. Errors call the file `name`."""
    text = io.TextIOWrapper(file, encoding, "simulflow.mark", newline="\n")
    try:
        for number, line in enumerate(iter(lambda: text.readline(max_length + 1), ""), 1):
            if len(line) > max_length:
                raise SimulflowError(
                    f"{name}, line {number}: longer than the limit of {max_length:,} characters"
                )
            # UTF-16 without a byte order mark is valid UTF-8, with a NUL per Latin letter.
            if _UNDECODABLE_MARKER in line or (
                "\0" in line and 3 * line.count("\0") > len(line) > 4
            ):
                raise SimulflowError(
                    f"{name}, line {number}: not {encoding.upper()} text. Save it as UTF-8, or "
                    "name its encoding with the `encoding` setting, such as cp1252 or utf-16"
                )
            if number == 1 and line.count("\r") > 1 and not line.endswith("\n"):
                raise SimulflowError(f"{name}, line 1: {_CR_ONLY_MESSAGE}")
            yield line.removesuffix("\n").removesuffix("\r").removeprefix("\ufeff")
    except UnicodeError as error:
        raise SimulflowError(f"{name}, line 1: not {encoding.upper()} text: {error}") from None


def _open_zstd(path: Path, _mode: str) -> IO[bytes]:
    import pyarrow

    return io.BufferedReader(pyarrow.input_stream(str(path), compression="zstd"))


# Decoding works in blocks, so invalid bytes get a marker, to be reported with their line number.
_UNDECODABLE_MARKER = "\udcff"
codecs.register_error("simulflow.mark", lambda error: (_UNDECODABLE_MARKER, error.end))

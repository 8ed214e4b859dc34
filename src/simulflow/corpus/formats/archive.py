"""Zip files with a line-parallel file for each language, such as the Moses downloads of OPUS."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from simulflow.corpus.formats.columns import Column, Row
from simulflow.corpus.formats.plain import zip_parallel_lines
from simulflow.errors import SimulflowError, require
from simulflow.text.languages import select_language_labels
from simulflow.text.lines import decode_file_lines

MAX_MEMBERS = 10_000
# Text compresses about 5:1, so a far higher ratio is accepted only for a small uncompressed size.
MAX_COMPRESSION_RATIO, ALWAYS_ALLOWED_BYTES = 200, 32 << 20
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open an archive, enforcing the limits on its member count and uncompressed size."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            require(len(members) <= MAX_MEMBERS, f"{path} contains over {MAX_MEMBERS:,} files")
            # zipfile reads no more than a member's declared size.
            uncompressed_bytes = sum(member.file_size for member in members)
            require(
                uncompressed_bytes
                <= max(ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size),
                f"{path} would unpack to {uncompressed_bytes >> 20:,} MB, over the limit of "
                f"{MAX_COMPRESSION_RATIO} times its size",
            )
            yield archive
    except SimulflowError:
        raise
    except (*_READ_ERRORS, ValueError) as error:
        raise SimulflowError(f"cannot read {path} as a zip file: {error}") from None


def read_zip(path: Path, columns: Sequence[Column], encoding: str) -> Iterator[Row]:
    with open_zip(path) as archive:
        names = []
        for column in columns:
            matches = _find_members(archive, column)
            require(
                len(matches) <= 1,
                f"{path} has several files for {column}: {', '.join(matches)}. "
                "Name one for each side with the `columns` setting",
            )
            names += matches
        sides = [_read_member_lines(archive, name, encoding) for name in names]
        yield from zip_parallel_lines(sides, [f"{path}/{name}" for name in names])


def read_zip_texts(path: Path, columns: Sequence[Column], encoding: str) -> Iterator[str]:
    with open_zip(path) as archive:
        for column in columns:
            for name in _find_members(archive, column):
                yield from _read_member_lines(archive, name, encoding)


def _find_members(archive: zipfile.ZipFile, column: Column) -> list[str]:
    """Return the members whose file suffix matches the column's language or name."""
    files = [PurePosixPath(member.filename) for member in archive.infolist() if not member.is_dir()]
    # macOS adds hidden metadata files to archives.
    files = [file for file in files if not file.name.startswith(".")]
    suffixes = {str(file): file.name.removesuffix(".txt").rpartition(".")[2] for file in files}
    if column.language:
        best_labels = select_language_labels(suffixes.values(), column.language)[:1]
        matches = [name for name, suffix in suffixes.items() if suffix in best_labels]
    else:
        matches = [
            str(file_path)
            for file_path in files
            if column.name in (str(file_path), file_path.name, suffixes[str(file_path)])
        ]
    require(
        matches or column.optional,
        f"{archive.filename} has no file whose name ends in {column.language or column.name}; it "
        f"has {', '.join(list(suffixes)[:12])}. If these are in another format, unpack them",
    )
    return matches


def _read_member_lines(archive: zipfile.ZipFile, name: str, encoding: str) -> Iterator[str]:
    member = next(
        entry for entry in archive.infolist() if str(PurePosixPath(entry.filename)) == name
    )
    with archive.open(member) as file:
        yield from decode_file_lines(file, f"{archive.filename}/{name}", encoding)

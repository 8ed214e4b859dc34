"""Outputs that need more than one atomic write: incrementally written files, and file groups."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from simulflow.base.files import is_special_file, report_write_errors
from simulflow.base.progress import log


class RecordAppender(Protocol):
    def __call__(self, record: str, trailer: str = "") -> None:
        """Append `record`. `trailer` ends the file until the next call overwrites it."""


@contextmanager
def open_incremental_output(
    path: Path, is_complete: Callable[[], bool] = lambda: True
) -> Iterator[RecordAppender]:
    """Yield a function that appends one record to `path`, whole and unbuffered.

    An existing file is untouched until the first record, and then moves to `<name>.previous`.
    That backup is deleted on success and kept on an interruption. On an error it is restored, and
    the new records move to `<name>.partial`. A block that ends with `is_complete()` false counts
    as interrupted.
    """
    if is_special_file(path):
        with path.open("w", buffering=1, encoding="utf-8") as stream:
            last_trailer = ""  # A pipe cannot be overwritten, so it receives only this one.

            def print_record(record: str, trailer: str = "") -> None:
                nonlocal last_trailer
                last_trailer = trailer
                stream.write(record)

            try:
                yield print_record
            finally:
                stream.write(last_trailer)
        return
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.open("ab").close()  # A directory or a read-only file must not be renamed.
    file, backup_path = None, None

    def append_record(record: str, trailer: str = "") -> None:
        nonlocal file, backup_path
        if not file:
            if path.exists():
                backup_path = path.rename(_find_unused_path(path, "previous"))
            file = stack.enter_context(path.open("wb", buffering=0))
        offset, data = file.tell(), (record + trailer).encode()
        with report_write_errors(path):
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                file.truncate(offset)
                raise
            file.truncate()
            file.seek(offset + len(record.encode()))

    try:
        with ExitStack() as stack:
            yield append_record
    except BrokenPipeError:  # The reader of standard output has exited, which is an interruption.
        raise
    except Exception:
        if backup_path:
            if path.exists() and path.stat().st_size:
                partial_path = path.rename(_find_unused_path(path, "partial"))
                log.info(f"{path} is unchanged, and the incomplete output is in {partial_path}")
            backup_path.replace(path)
        raise
    if backup_path and not is_complete():
        log.info(f"the previous {path} is kept as {backup_path}")
    elif backup_path:
        backup_path.unlink()
    elif not path.exists():
        path.touch()


def _find_unused_path(path: Path, suffix: str) -> Path:
    candidates = (Path(f"{path}.{suffix}{f'-{n}' if n > 1 else ''}") for n in count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


@contextmanager
def stage_outputs(path: Path) -> Iterator[Path]:
    """Yield a substitute for the file or directory `path`, in a temporary directory.

    Everything written to that directory moves to the parent of `path` once the block succeeds, so
    a failure never leaves new files among old ones.
    """
    if is_special_file(path):
        yield path
        return
    path = Path(os.path.abspath(path))  # noqa: PTH100
    parent = path if path.is_dir() else path.parent
    parent.mkdir(parents=True, exist_ok=True)
    with report_write_errors(path), TemporaryDirectory(dir=parent, prefix=".") as name:
        yield Path(name, path.name)
        for file in sorted(filter(Path.is_file, Path(name).rglob("*"))):
            destination = (path.parent / file.relative_to(name)).resolve()
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, destination)

"""Files that are built once per test session, however many xdist workers need them."""

import shutil
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock


class Session(NamedTuple):
    directory: Path  # Temporary, and the same for all workers.
    pid: int  # Of the main pytest process.

    @property
    def lock_directory(self):
        return self.directory / "locks"


session = Session(Path(), 0)  # Replaced by conftest.py.


def build_once(name, build):
    """Return the directory `name`, which the first caller fills by calling `build(directory)`.

    Other workers wait for it. Tests must not modify its content.
    """
    directory = session.directory / name
    marker_path = session.directory / f"{name}.complete"
    with FileLock(session.lock_directory / name):
        if not marker_path.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            marker_path.touch()
    return directory

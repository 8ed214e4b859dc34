"""A cache of job outputs, keyed by the job's code, settings and input content.

Each experiment stores hard links to its own outputs in `.cache`, so an entry uses no extra space
until the output is replaced. It also reads the caches of its sibling experiments. Entries are
restored by copying, because Snakemake touches outputs, and touching a shared inode would make the
other experiment out of date.
"""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from simulflow.base.files import compute_sha256
from simulflow.workflow.digests import compute_digest, list_files

CACHE_DIRECTORY, _CHECKSUM_FILENAME = ".cache", ".checksum"
RETENTION_DAYS = 14  # How long an entry is kept after its outputs were replaced or removed.
# Marks the entries of trained networks, which only `simulflow prune` deletes.
PERMANENT_KEY_PREFIX = "trained-"


@dataclass(frozen=True)
class JobCache:
    experiment_directory: Path

    def store_entry(self, key: str, items: Mapping[str, Path]) -> None:
        """`items` maps names inside the entry to files or directories."""
        with self._create_temporary_entry() as staged_entry:
            for name, path in items.items():
                (staged_entry / name).parent.mkdir(parents=True, exist_ok=True)
                if path.is_dir():
                    shutil.copytree(path, staged_entry / name, copy_function=link_or_copy)
                else:
                    link_or_copy(path, staged_entry / name)
            (staged_entry / _CHECKSUM_FILENAME).write_text(_compute_checksum(staged_entry))
            remove_path(entry := self.experiment_directory / CACHE_DIRECTORY / key)
            with suppress(OSError):  # A concurrent job has just stored an entry with this key.
                staged_entry.rename(entry)

    def iterate_entry_copies(self, key: str) -> Iterator[tuple[Path, Path]]:
        """Yield each experiment with a valid entry, this one first, and a temporary copy of it."""
        siblings = self.experiment_directory.parent.iterdir()
        for directory in sorted(siblings, key=lambda path: path != self.experiment_directory):
            if not os.path.isdir(entry := directory / CACHE_DIRECTORY / key):  # noqa: PTH112
                continue
            with self._create_temporary_entry() as staged_entry:
                try:
                    shutil.copytree(entry, staged_entry, copy_function=shutil.copyfile)
                    expected = (staged_entry / _CHECKSUM_FILENAME).read_text()
                    is_intact = _compute_checksum(staged_entry) == expected
                except OSError:  # The other experiment is replacing the entry.
                    continue
                if is_intact:
                    yield directory, staged_entry

    def prune_expired_entries(self) -> None:
        """The retention period starts at the ctime, which changes when the output is unlinked."""
        cutoff_time = time.time() - RETENTION_DAYS * 24 * 3600
        for entry in (self.experiment_directory / CACHE_DIRECTORY).glob("*"):
            if entry.name.startswith(PERMANENT_KEY_PREFIX):
                continue
            with suppress(OSError):
                statuses = [path.stat() for path in (entry, *list_files(entry))]
                is_in_use = any(status.st_nlink > 1 for status in statuses[1:])
                if not is_in_use and max(status.st_ctime for status in statuses) < cutoff_time:
                    remove_path(entry)

    @contextmanager
    def _create_temporary_entry(self) -> Iterator[Path]:
        (self.experiment_directory / CACHE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(
            dir=self.experiment_directory / CACHE_DIRECTORY
        ) as temporary_directory:
            yield Path(temporary_directory, "entry")


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def link_or_copy(file: Path | str, destination: Path | str) -> None:
    try:
        os.link(file, destination)
    except OSError:  # Some file systems have no hard links.
        shutil.copyfile(file, destination)


def _compute_checksum(entry: Path) -> str:
    """Detects an output that was edited in place, which also changes its cached hard link."""
    return compute_digest(
        [(str(file.relative_to(entry)), compute_sha256(file)) for file in list_files(entry)]
    )

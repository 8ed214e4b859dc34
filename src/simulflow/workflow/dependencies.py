"""A job's dependencies that no rule can declare: the files that a user's code has read.

A job records them when it ends. While they keep their content, its result is valid. Otherwise its
`revision` parameter changes, and so Snakemake runs it again.
"""

from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from simulflow.base.files import read_json, write_json
from simulflow.workflow.access import AccessTracker
from simulflow.workflow.digests import compute_content_digest, compute_digest


@dataclass(frozen=True)
class DependencyRecord:
    revision: str  # The parameter's value in the run that wrote this record.
    content_digests: dict[str, str]  # By the path of a file or a directory.
    listing_digests: dict[str, str]  # By the path of a directory of which only names were read.
    is_complete: bool  # False if the job had inputs that could not be recorded.

    @staticmethod
    def from_tracker(tracker: AccessTracker, revision: str) -> "DependencyRecord":
        return DependencyRecord(
            revision,
            {path: _digest_content(path) for path in tracker.list_read_paths()},
            {path: _digest_listing(path) for path in sorted(tracker.listed_directories)},
            not tracker.starts_process and not tracker.has_changed_input(),
        )

    @staticmethod
    def read(path: Path) -> "DependencyRecord":
        return DependencyRecord(**read_json(path))

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))

    def is_current(self) -> bool:
        return (
            self.is_complete
            and all(_digest_content(p) == digest for p, digest in self.content_digests.items())
            and all(_digest_listing(p) == digest for p, digest in self.listing_digests.items())
        )


@cache  # Snakemake must store the value that it planned with, though the job replaces the record.
def compute_revision(record_path: str) -> str:
    """The `revision` parameter of the job whose record is at `record_path`."""
    if not Path(record_path).exists():
        return ""
    record = DependencyRecord.read(Path(record_path))
    return record.revision if record.is_current() else compute_digest(record.revision)


def _digest_content(path: str) -> str:
    try:
        return compute_content_digest(Path(path))
    except OSError:
        return "unreadable"


def _digest_listing(directory: str) -> str:
    try:
        return compute_digest(sorted(p.name for p in Path(directory).iterdir() if p.name[0] != "."))
    except OSError:
        return "unreadable"

"""Digests of files and directories. Reruns depend on content, not on timestamps."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from simulflow.base.files import compute_sha256, write_atomically

STATE_DIRECTORY = Path(".snakemake", "simulflow")
_MIN_CACHED_BYTES = 1 << 20  # Hashing a smaller file is as fast as reading a cached digest.


def compute_digest(*values: object) -> str:
    return hashlib.sha256(os.fsencode(repr(values))).hexdigest()[:32]


def list_files(directory: Path) -> list[Path]:
    """List files recursively, sorted. Hidden ones are other tools' metadata, and are skipped."""
    files = []
    for path in sorted(directory.iterdir()):
        if not path.name.startswith("."):
            files += list_files(path) if path.is_dir() else [path]
    return files


def compute_content_digest(path: Path) -> str:
    if path.is_dir():
        return compute_digest(
            [(str(f.relative_to(path)), compute_content_digest(f)) for f in list_files(path)]
        )
    if not path.is_file():
        return "missing"
    if path.stat().st_size < _MIN_CACHED_BYTES:
        return compute_sha256(path)
    cache_path = STATE_DIRECTORY / "digests" / compute_digest(path.resolve())
    version = get_file_version(path)
    with suppress(FileNotFoundError):
        cached_version, _, digest = cache_path.read_text().partition(" ")
        if cached_version == version:
            return digest
    digest = compute_sha256(path)
    with write_atomically(cache_path) as temporary_path:
        temporary_path.write_text(f"{version} {digest}")
    return digest


def compute_metadata_digest(path: Path) -> str:
    """Digest a directory by its files' versions. A directory of photos is too large to read."""
    if not path.is_dir():
        return compute_content_digest(path)
    return compute_digest(
        [(str(file), get_file_version(file)) for file in list_files(path) if file.exists()]
    )


def get_file_version(file: Path) -> str:
    """A digest of metadata that changes with every write, even if the mtime is restored."""
    try:
        status = file.stat()
    except OSError:
        return "missing"
    return compute_digest(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

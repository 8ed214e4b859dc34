"""The local paths and digests of the files that a config names.

Rules ignore the timestamps of these files, and have their digests in their parameters.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from simulflow.config.sources import FileLocation
from simulflow.workflow.digests import compute_content_digest


def get_download_key(file: FileLocation) -> str:
    """The path under resources/downloads."""
    directory = (file.sha256 or hashlib.sha256(str(file.url).encode()).hexdigest())[:12]
    return f"{directory}/{re.sub(r'[^A-Za-z0-9._-]', '_', Path(file.name).name) or 'file'}"


def get_local_path(file: FileLocation) -> str:
    if file.url:
        return f"resources/downloads/{get_download_key(file)}"
    if file.is_generated:
        return file.name
    return str(file.find_in_data_directory() or Path(file.name).expanduser())


def compute_file_digests(
    files: Iterable[FileLocation], digest_file: Callable[[Path], str] = compute_content_digest
) -> list[str]:
    """A downloaded or generated file may not exist yet, so its download key is used instead."""
    return [
        get_download_key(file)
        if file.url or file.is_generated
        else digest_file(Path(get_local_path(file)))
        for file in files
    ]


def find_config_keys(path: str, section: object, key: str = "") -> Iterator[str]:
    """Yield the dotted keys in `section` whose value names `path` or its directory."""
    if isinstance(section, dict):
        for name, value in section.items():
            yield from find_config_keys(path, value, f"{key}.{name}" if key else str(name))
    elif isinstance(section, str) and section:
        named_path = Path(get_local_path(FileLocation(section)))
        if named_path in (Path(path), Path(path).parent):
            yield key

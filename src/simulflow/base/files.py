"""Atomic writes, checks of output paths, and versioned JSON files."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simulflow.errors import SimulflowError, require

FORMAT_VERSION = 1
_MODEL_FILENAME = re.compile(r".*\.(json|safetensors|model)")
Migration = Callable[[dict[str, Any]], dict[str, Any]]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    if is_special_file(path):
        with report_write_errors(path):
            yield path
        return
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        with report_write_errors(path):
            yield temporary_path
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def is_special_file(path: Path) -> bool:
    """Whether `path` is a pipe or a device, such as /dev/stdout, which cannot be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


class WriteError(OSError):
    """A failure to write the file or directory `filename`."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


@contextmanager
def report_write_errors(path: Path | str) -> Iterator[None]:
    """Raise a `WriteError` for `path` if the block fails for lack of space or of permission.

    The operating system's error names no file, or only the hidden temporary one.
    """
    try:
        yield
    except (BrokenPipeError, SimulflowError):
        raise
    except OSError as error:
        if error.filename and not _is_temporary_path(str(error.filename), Path(path)):
            raise
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise WriteError(error.errno, reason, str(path)) from None
    except Exception as error:
        # Libraries in Rust, such as safetensors, have the error number only in their message.
        if not (match := re.search(r"\(os error (\d+)\)", str(error))):
            raise
        raise WriteError(int(match[1]), os.strerror(int(match[1])), str(path)) from None


def _is_temporary_path(filename: str, destination: Path) -> bool:
    prefixes = (f"{directory.absolute()}/." for directory in (destination, destination.parent))
    return str(Path(filename).absolute()).startswith(tuple(prefixes))


def get_cache_directory() -> Path:
    return Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "simulflow"


def check_output_paths(
    outputs: Iterable[Path | None],
    inputs: Iterable[Path | None],
    uses_standard_streams: bool = False,
) -> None:
    """Reject an output that would overwrite an input, another output or a file of any model.

    Args:
        outputs: The paths that a command will write. None entries are ignored.
        inputs: The files and directories that it reads. None entries are ignored.
        uses_standard_streams: Whether it also reads standard input and writes standard output.
    """
    roles = {_identify_file(path): "an input" for path in inputs if path}
    if uses_standard_streams:
        roles[_identify_file(0)] = "the standard input"
        roles[_identify_file(1)] = "the standard output"
    hint = "Choose another name for the output"
    for path in filter(None, outputs):
        if is_special_file(path):
            continue
        if role := roles.get(_identify_file(path)):
            raise SimulflowError(f"{path} is {role} too. {hint}")
        resolved_path = path.resolve()
        for directory in resolved_path.parents if path.is_file() else ():
            is_input = roles.get(_identify_file(directory)) == "an input"
            require(not is_input, f"{path} is in the input directory {directory}. {hint}")
        is_model_file = _MODEL_FILENAME.fullmatch(resolved_path.name)
        if is_model_file and resolved_path.with_name("model.json").exists():
            raise SimulflowError(f"{path} is part of a model. {hint}")
        roles[_identify_file(path)] = "another output"


def _identify_file(file: Path | int) -> object:
    """Return a key that is equal for all paths, links and descriptors of one file."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return file.resolve() if isinstance(file, Path) else file
    return status.st_dev, status.st_ino


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(path: Path, version: object, max_version: int = FORMAT_VERSION) -> None:
    require(
        version in range(1, max_version + 1),
        f"{path} has format version {version}, but this release reads up to version {max_version}",
    )


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any], version: int = FORMAT_VERSION) -> None:
    text = json.dumps({"format_version": version, **content}, indent=1, ensure_ascii=False)
    write_text(path, text + "\n")


def read_json(path: Path, migrations: Sequence[Migration] = ()) -> dict[str, Any]:
    return parse_json(path.read_bytes(), path, migrations)


def parse_json(data: bytes, path: Path, migrations: Sequence[Migration]) -> dict[str, Any]:
    """Parse the content of `path`, and upgrade it to the latest format version.

    `migrations[n - 1]` converts version n to version n + 1.
    """
    try:
        content = dict(json.loads(data))
    except (ValueError, TypeError) as error:
        raise SimulflowError(f"{path} is not a valid simulflow JSON file: {error}") from None
    check_version(path, version := content.pop("format_version", None), 1 + len(migrations))
    for migrate in migrations[int(version) - 1 :]:
        content = migrate(content)
    return content

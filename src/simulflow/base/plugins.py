"""Loads plugins: users' code, named as `file.py:name` or `package.module:name`.

A model directory may name a plugin too. Since models are shared between people, such a plugin is
loaded only if this user has named it before, in a config or on a command line.
"""

import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from simulflow.base.files import get_cache_directory
from simulflow.errors import SimulflowError, require


def is_plugin(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def get_plugin_file(name: str) -> Path | None:
    """Return the file of plugin `name`, or None if it names a module."""
    path = Path(name.rpartition(":")[0]).expanduser()
    return path if path.suffix == ".py" else None


def load_plugin(name: str, base_directory: Path = Path()) -> Any:
    """Import and return a plugin that the user named, and record its file or module as trusted.

    A relative file path is resolved against `base_directory`.
    """
    origin, attribute = _resolve_origin(name, base_directory), name.rpartition(":")[2]
    try:
        module = _import_origin(origin)
    except Exception as error:
        location = f" (line {line})" if (line := find_error_line(error, origin)) else ""
        raise SimulflowError(f"cannot load {name}: {error}{location}") from None
    require(hasattr(module, attribute), f"cannot load {name}: it defines no '{attribute}'")
    with suppress(OSError):  # The cache directory may be read-only.
        _get_trust_marker(origin).parent.mkdir(parents=True, exist_ok=True)
        _get_trust_marker(origin).touch()
    return getattr(module, attribute)


def load_stored_plugin(name: str, model_directory: Path) -> Any:
    """Load a plugin that `model_directory` names, if it is trusted.

    Its file is searched in the working directory, and then in the ancestors of `model_directory`.
    """
    for base_directory in (Path(), *model_directory.resolve().parents):
        origin = _resolve_origin(name, base_directory)
        if isinstance(origin, Path) and not origin.is_file():
            continue
        if _get_trust_marker(origin).exists() or os.getenv("SIMULFLOW_TRUST_CODE") == "1":
            return load_plugin(name, base_directory)
        raise SimulflowError(
            f"the model in {model_directory} would run {origin}, which you have not used before. "
            "If you trust that code, run once with the variable SIMULFLOW_TRUST_CODE=1"
        )
    raise SimulflowError(
        f"the model in {model_directory} needs {name}. Run it from the directory of that file"
    )


def find_error_line(error: Exception, file: Path | str) -> int | None:
    """Return the line number of the innermost frame in `file` that `error` passed through."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame.lineno for frame in frames if frame.filename == str(file)), None)


def _resolve_origin(name: str, base_directory: Path) -> Path | str:
    file = get_plugin_file(name)
    return (base_directory / file).resolve() if file else name.rpartition(":")[0]


@cache
def _import_origin(origin: Path | str) -> ModuleType:
    sys.path.append(str(origin.parent if isinstance(origin, Path) else Path.cwd()))
    if isinstance(origin, str):
        return importlib.import_module(origin)
    # Two files may share a stem, with each other or with a library.
    spec = importlib.util.spec_from_file_location(
        f"{origin.stem}_{_hash_origin(origin)[:8]}", origin
    )
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Cached bytecode would miss an edit of the same length within the same second.
    exec(compile(origin.read_bytes(), origin, "exec"), vars(module))
    return module


def _get_trust_marker(origin: Path | str) -> Path:
    return get_cache_directory() / "trusted" / _hash_origin(origin)


def _hash_origin(origin: Path | str) -> str:
    return hashlib.sha256(os.fsencode(origin)).hexdigest()

"""Tracks which files a user's code reads while a job runs.

Python's audit events report what Python itself opens. A native library opens files without them,
so the paths that the user's code spells out or passes to a call are recorded too.
"""

import os
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from simulflow.base.files import get_cache_directory
from simulflow.workflow.digests import get_file_version

_MONITORING_TOOL_ID = 4  # One of those that Python reserves for no debugger or profiler.
_MAX_ARGUMENTS = 50
_MAX_PATH_LENGTH = 4096
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_PROCESS_EVENTS = frozenset(("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"))
_LISTING_EVENTS = frozenset(("os.listdir", "os.scandir"))
_OPEN_EVENTS = frozenset(("open", "sqlite3.connect"))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_PACKAGE = str(Path(__file__).parents[1]) + os.sep


class AccessTracker:
    """Records the accesses that are made while a frame of the user's code is on the stack.

    `source_files` are the user's modules that the job's fingerprint covers.
    """

    def __init__(self, source_files: Collection[str]) -> None:
        self.source_files = source_files
        self.listed_directories: set[str] = set()
        self.starts_process = False
        self._versions: dict[str, str] = {}  # By path, at its first access.
        self._written_paths: set[str] = set()
        self._is_active = False

    def list_read_paths(self) -> list[str]:
        """The files and directories that were read and not written. Some may not exist."""
        return sorted(self._versions.keys() - self._written_paths)

    def has_changed_input(self) -> bool:
        """Whether one of the read paths has changed since its first access."""
        return any(get_file_version(Path(p)) != self._versions[p] for p in self.list_read_paths())

    @contextmanager
    def track(self) -> Iterator[None]:
        monitoring, events = sys.monitoring, sys.monitoring.events
        earlier_modules = set(sys.modules)
        sys.addaudithook(self._handle_audit_event)
        monitoring.use_tool_id(_MONITORING_TOOL_ID, "simulflow")
        monitoring.register_callback(_MONITORING_TOOL_ID, events.PY_START, self._handle_start)
        monitoring.register_callback(_MONITORING_TOOL_ID, events.CALL, self._handle_call)
        monitoring.set_events(_MONITORING_TOOL_ID, events.PY_START)
        monitoring.restart_events()
        self._is_active = True
        try:
            yield
        finally:
            self._is_active = False  # An audit hook cannot be removed.
            monitoring.set_events(_MONITORING_TOOL_ID, events.NO_EVENTS)
            monitoring.free_tool_id(_MONITORING_TOOL_ID)
        for name in sys.modules.keys() - earlier_modules:
            # A library may generate modules of its own, as torch's compiler does.
            file, package_file = map(_get_module_file, (name, name.partition(".")[0]))
            is_user_module = file and self._is_user_file(package_file or file)
            if is_user_module and self._is_user_file(file) and file not in self.source_files:
                self._versions.setdefault(_normalise_path(file), get_file_version(Path(file)))

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_active:
            return
        if event in _OPEN_EVENTS and (path := _to_path(arguments[0])):
            is_file_or_missing = os.path.isfile(path) or not os.path.exists(path)  # noqa: PTH110, PTH113
            if event == "open" and arguments[2] & _WRITE_FLAGS:
                self._written_paths.add(_normalise_path(path))
            elif is_file_or_missing and any(
                map(self._is_user_frame, _walk_stack(sys._getframe(1)))
            ):
                self._record(path)
        elif event in _PROCESS_EVENTS:
            self.starts_process |= self._is_direct_request(sys._getframe(1))
        elif event in _LISTING_EVENTS and self._is_direct_request(sys._getframe(1)):
            path = _to_path(arguments[0] or ".")
            if path and not _is_system_path(path):
                self.listed_directories.add(_normalise_path(path))

    def _handle_start(self, code: CodeType, _offset: int) -> object:
        """A function stays monitored only while the user's code calls it with a path."""
        frame = sys._getframe(1)
        if self._is_user_file(code.co_filename):
            sys.monitoring.set_local_events(_MONITORING_TOOL_ID, code, sys.monitoring.events.CALL)
            literals = [value for value in code.co_consts if isinstance(value, str)]
            siblings = [f"{Path(code.co_filename).parent}/{literal}" for literal in literals]
            self._record_existing([*literals, *siblings], include_directories=False)
        elif frame.f_back and self._is_user_frame(frame.f_back):
            is_library = not _is_standard_library(code.co_filename)
            if self._record_existing(_flatten_arguments(frame), include_directories=is_library):
                return None
        return sys.monitoring.DISABLE

    def _handle_call(self, _code: CodeType, _offset: int, callee: object, first: object) -> object:
        """A call site stays monitored only while its `first` argument is an existing path."""
        if self._is_active and (path := _to_path(first)):
            if self._record_existing([path], self._is_library_function(callee)):
                return None
            if isinstance(first, Path) or os.sep in path:
                self._record(path)  # The code may test whether it exists.
        return sys.monitoring.DISABLE

    def _record_existing(self, values: Iterable[object], include_directories: bool) -> bool:
        """Record the values that are existing paths, and return whether there are any."""
        paths = list(filter(os.path.exists, filter(None, map(_to_path, values))))
        for path in map(Path, paths):
            is_input_directory = include_directories and not Path.cwd().is_relative_to(
                path.resolve()
            )
            if path.is_file() or (path.is_dir() and is_input_directory):
                self._record(str(path))
        return bool(paths)

    def _record(self, path: str) -> None:
        if not path.endswith((".py", ".pyc")) and not _is_system_path(path):
            self._versions.setdefault(_normalise_path(path), get_file_version(Path(path)))

    def _is_user_file(self, filename: str) -> bool:
        return filename in self.source_files or not _is_installed_code(filename)

    def _is_user_frame(self, frame: FrameType) -> bool:
        return self._is_user_file(frame.f_code.co_filename)

    def _is_library_function(self, function: object) -> bool:
        name = getattr(function, "__module__", None) or ""
        file = _get_module_file(name)
        is_standard = name.partition(".")[0] in sys.stdlib_module_names
        return bool(name) and not is_standard and not (file and self._is_user_file(file))

    def _is_direct_request(self, innermost_frame: FrameType) -> bool:
        """Whether only the standard library, without its importer, lies below the user's code."""
        for frame in _walk_stack(innermost_frame):
            filename = frame.f_code.co_filename
            if "importlib" in filename or not _is_standard_library(filename):
                return self._is_user_frame(frame)
        return False


def _get_module_file(module_name: str) -> str:
    """Empty if it has none. Attribute access could make a lazy module import others."""
    file = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""


def _walk_stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _flatten_arguments(frame: FrameType) -> Iterator[object]:
    """The arguments of a function that is starting, with those in `*args` and `**kwargs`."""
    for value in list(frame.f_locals.values()):
        items = (
            value.values() if type(value) is dict else value if type(value) is tuple else [value]
        )
        yield from islice(items, _MAX_ARGUMENTS)


def _is_standard_library(filename: str) -> bool:
    return filename.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in filename


def _to_path(value: object) -> str | None:
    """`value` as a string, if it has the type of a path and could be one."""
    if not isinstance(value, str | bytes | Path):
        return None
    try:
        path = os.fsdecode(value)
    except AttributeError:  # It is the `self` of Path.__init__.
        return None
    return path if len(path) < _MAX_PATH_LENGTH and path.isprintable() else None


def _normalise_path(path: str) -> str:
    """Relative inside the project, so that the project can be moved. Links are not resolved."""
    absolute_path = Path(path).absolute()
    is_inside = absolute_path.is_relative_to(Path.cwd())
    return str(absolute_path.relative_to(Path.cwd()) if is_inside else absolute_path)


@cache
def _is_installed_code(filename: str) -> bool:
    return not os.path.isabs(filename) or _is_system_path(filename)  # noqa: PTH117


def _is_system_path(path: str) -> bool:
    """Whether `path` belongs to the operating system, to Python, to a library or to a cache."""
    absolute_path = Path(path).absolute()
    prefixes = (
        _STANDARD_LIBRARY,
        _PACKAGE,
        f"{get_cache_directory()}/",
        "/proc/",
        "/sys/",
        "/etc/",
    )
    return f"{absolute_path}/".startswith(prefixes) or not {*absolute_path.parts}.isdisjoint(
        ("site-packages", "dist-packages", "__pycache__", ".snakemake")
    )

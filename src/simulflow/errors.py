"""`SimulflowError`, which is shown to users without a traceback, and helpers that raise it."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class SimulflowError(ValueError):
    """A problem with an input or a setting, which the user can fix."""


def require(condition: object, message: str) -> None:
    """Raise a `SimulflowError` with `message` unless `condition` is true."""
    if not condition:
        raise SimulflowError(message)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error with the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SimulflowError(f"{error.name} is missing: {format_install_command(extra)}") from None


def format_install_command(extra: str) -> str:
    """Return a pip command that lists the requirements of `extra`.

    It cannot name `simulflow[extra]`, since the project is not on a package index.
    """
    from importlib.metadata import requires

    entries = (entry.partition(";") for entry in requires("simulflow") or ())
    requirements = [library.strip() for library, _, marker in entries if f"'{extra}'" in marker]
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])


@contextmanager
def wrap_library_errors(message: str) -> Iterator[None]:
    """Raise any library error as a `SimulflowError` that begins with `message`."""
    try:
        yield
    except SimulflowError:
        raise
    except Exception as error:  # Each library under transformers has its own error types.
        cause = str(error).strip().partition("\n")[0]
        raise SimulflowError(f"{message}: {cause}") from None

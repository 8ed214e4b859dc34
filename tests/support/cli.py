"""Runs a `simulflow` command in the test's process, in a forked process, or in a new one."""

import gc
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from tests.support.forking import get_forking_python

COMMAND_TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class CommandResult:
    returncode: int
    stdout: bytes
    stderr: bytes

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def err(self):
        return self.stderr.decode()


def invoke_cli(*arguments, stdin=b"", cwd=None, ok=True, env=None):
    """Call `simulflow.cli.main` in this process, with file descriptors 0 to 2 redirected.

    Args:
        arguments: The command line after `simulflow`.
        stdin: Text, bytes, or the path of a file.
        cwd: The working directory during the call.
        ok: Whether the exit code is expected to be 0.
        env: Environment variables to add during the call.
    """
    from simulflow import cli

    with ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(3)]
        streams[0].write(stdin.read_bytes() if isinstance(stdin, Path) else _encode(stdin))
        streams[0].seek(0)
        with (
            chdir(cwd or "."),
            mock.patch.dict(os.environ, {key: str(value) for key, value in (env or {}).items()}),
            mock.patch.object(sys, "argv", ["simulflow", *map(str, arguments)]),
            mock.patch.multiple(cli.log, handlers=[], propagate=cli.log.propagate),
            _redirect_standard_streams(streams),
            ExitStack() as cleanup,
        ):
            cleanup.callback(gc.set_threshold, *gc.get_threshold())
            cleanup.callback(cli.log.setLevel, cli.log.level)
            returncode = _call_main(cli.main)
        for stream in streams:
            stream.seek(0)
        return _check_result(CommandResult(returncode, streams[1].read(), streams[2].read()), ok)


def fork_cli(*arguments, python=None, **options):
    """Like `run_cli`, with the command and its Python subprocesses forked by fork_server.py."""
    return run_cli(*arguments, python=python or get_forking_python(), **options)


def run_cli(*arguments, stdin=b"", cwd=None, ok=True, env=None, python=sys.executable):
    """Run `python -m simulflow` in a subprocess. The other parameters are those of `invoke_cli`."""
    with ExitStack() as stack:
        if isinstance(stdin, Path):
            input_options = {"stdin": stack.enter_context(stdin.open("rb"))}
        else:
            input_options = {"input": _encode(stdin)}
        process = subprocess.run(
            [python, "-m", "simulflow", *map(str, arguments)],
            **input_options,
            capture_output=True,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            timeout=COMMAND_TIMEOUT_SECONDS,
        )
    return _check_result(CommandResult(process.returncode, process.stdout, process.stderr), ok)


def _encode(text):
    return text.encode() if isinstance(text, str) else text


def _check_result(result, ok):
    assert "Traceback" not in result.err and "nanobind: leaked" not in result.err, result.err
    assert (result.returncode == 0) == ok, result.err[-4000:]
    return result


def _call_main(main):
    """Return the exit code, and print a message given to `sys.exit`, as the interpreter does."""
    try:
        main()
    except SystemExit as system_exit:
        if isinstance(system_exit.code, str):
            print(system_exit.code, file=sys.stderr)
            return 1
        return system_exit.code or 0
    return 0


@contextmanager
def _redirect_standard_streams(files):
    with ExitStack() as stack:
        for descriptor, name in enumerate(["stdin", "stdout", "stderr"]):
            original_descriptor = os.dup(descriptor)
            stack.callback(os.close, original_descriptor)
            stack.callback(os.dup2, original_descriptor, descriptor)
            os.dup2(files[descriptor].fileno(), descriptor)
            mode = "w" if descriptor else "r"
            stream = stack.enter_context(open(descriptor, mode, 1, "utf-8", closefd=False))
            stack.enter_context(mock.patch.object(sys, name, stream))
        stack.callback(lambda: sys.stdout.flush())  # `main` replaces sys.stdout.
        yield

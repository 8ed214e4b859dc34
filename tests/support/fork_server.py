"""A server that forks Python processes whose libraries are already imported.

A workflow starts a process per job, and most of a tiny job's time goes to importing torch, Numba,
pyarrow and Snakemake. fork_client.py stands in for the `python` executable: it sends its arguments,
environment, working directory and standard streams here, and a forked child runs the program.
The child's `sys.executable` is the client too, so Snakemake's jobs are forked as well.

Usage: python -m tests.support.fork_server DIRECTORY LOCK_DIRECTORY OWNER_PID MODULE...
"""

import atexit
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import signal
import socket
import socketserver
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import psutil

from tests.support.kernel_locks import install_kernel_locks

# Variables that the interpreter or a library reads once, at start-up. If a client's differ from
# the server's, it starts a new interpreter.
STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "NUMBA_", "HF_", "CUDA_", "ATEN_", "XDG_")


def preload(module_names):
    """Import each module. `package.*` stands for all modules of a package."""
    for name in module_names:
        module = importlib.import_module(name.removesuffix(".*"))
        if name.endswith(".*"):
            for submodule in pkgutil.walk_packages(module.__path__, f"{module.__name__}."):
                importlib.import_module(submodule.name)


def fill_caches():
    """Do the work that every child would otherwise repeat."""
    from numba.core.registry import cpu_target
    from snakemake.cli import get_argument_parser

    from simulflow.base.fingerprint import analyse_code
    from simulflow.workflow.project import SCRIPTS_DIRECTORY

    cpu_target.target_context.refresh()  # Registers Numba's implementations.
    get_argument_parser()  # Searches for plugins.
    analyse_code(*SCRIPTS_DIRECTORY.glob("*.py"))  # Resolves the names in the package's modules.


def hide_support_frames():
    """Keep simulflow from treating this server's frames, which lie below every job, as user code.
    It would then record every file that the job reads as a dependency."""
    from simulflow.workflow import access

    is_installed, directory = access._is_installed_code, str(Path(__file__).parent)
    access._is_installed_code = lambda name: name.startswith(directory) or is_installed(name)


def select_startup_variables(environment):
    return {k: v for k, v in environment.items() if k.startswith(STARTUP_VARIABLE_PREFIXES)}


class ForkServer(socketserver.ForkingUnixStreamServer):
    max_children = request_queue_size = 200
    block_on_close = False

    def __init__(self, directory, owner_pid):
        super().__init__(str(directory / "socket"), None)
        self.executable, self.owner_pid = str(directory / "python"), owner_pid
        self.startup_variables = select_startup_variables(os.environ)

    def service_actions(self):
        super().service_actions()
        if not psutil.pid_exists(self.owner_pid):
            os._exit(0)

    def finish_request(self, connection, _address):
        """Runs in the child. Sends its PID (0 to decline), and later its exit code."""
        self.socket.close()
        _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
        arguments, environment, working_directory = marshal.load(connection.makefile("rb"))
        if select_startup_variables(environment) != self.startup_variables:
            connection.sendall(b"0\n")
            return
        os.setsid()
        for target, descriptor in enumerate(descriptors):
            os.dup2(descriptor, target)
            os.close(descriptor)
        os.chdir(working_directory)
        os.environ.clear()
        os.environ.update(environment)
        sys.executable, tempfile.tempdir = self.executable, None
        os.execv = exec_program  # type: ignore
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=kill_on_disconnect, args=[connection], daemon=True).start()
        connection.sendall(b"%d\n" % os.getpid())
        exit_code = run_program(arguments)
        threading._shutdown()  # type: ignore
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        connection.sendall(b"%d\n" % exit_code)


def kill_on_disconnect(connection):
    """If the client is killed, kill this process and its children."""
    connection.recv(1)
    os.killpg(0, signal.SIGKILL)


def exec_program(executable, arguments):
    """Replaces `os.execv`, which would close the connection before the exit code is sent."""
    assert executable == sys.executable
    sys.exit(run_program(arguments[1:]))


def run_program(arguments):
    """Run `-m MODULE ...` or `SCRIPT ...` as the interpreter does, and return the exit code."""
    try:
        if arguments[0] == "-m":
            sys.argv[:], sys.path[0] = arguments[1:], str(Path.cwd())
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv[:], sys.path[0] = arguments, str(Path(arguments[0]).resolve().parent)
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as system_exit:
        if system_exit.code is None or isinstance(system_exit.code, int):
            return system_exit.code or 0
        print(system_exit.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    server = ForkServer(Path(sys.argv[1]), int(sys.argv[3]))
    install_kernel_locks(Path(sys.argv[2]))
    gc.disable()
    preload(sys.argv[4:])
    fill_caches()
    hide_support_frames()
    atexit._clear()  # The libraries' exit handlers would delete files that all children share.
    gc.freeze()  # A collection in a child would copy every page.
    gc.enable()
    print("ready", flush=True)
    server.serve_forever()

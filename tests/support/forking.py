"""Starts fork_server.py, whose children run commands without importing the libraries again."""

import os
import subprocess
import sys

from tests.support import shared
from tests.support.paths import REPOSITORY_ROOT, SUPPORT_DIRECTORY

WORKFLOW_MODULES = (
    "simulflow.cli",  # First, since the package sets OpenMP's variables.
    *(f"simulflow.{name}.*" for name in ("workflow", "config", "corpus", "align", "report")),
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_svg",
    "sacremoses",
    "snakemake.cli",
    "snakemake.workflow",
    "snakemake.executors.local",
    "snakemake.executors.dryrun",
)
TRAINING_MODULES = (
    *WORKFLOW_MODULES,
    *(f"simulflow.{name}.*" for name in ("experiment", "paraphrase", "style", "training")),
    "torch._dynamo",  # Every optimiser imports it.
)
ALL_MODULES = (*TRAINING_MODULES, "peft")  # It imports most of transformers.


def start_fork_server(directory, modules=ALL_MODULES, command_prefix=()):
    """Start a server, and return its process and its `python` executable.

    The server exits with the main pytest process.
    """
    executable = directory / "python"
    client_source = (SUPPORT_DIRECTORY / "fork_client.py").read_text()
    executable.write_text(f"#!{sys.executable} -IS\n{client_source}")
    executable.chmod(0o755)
    command = [sys.executable, "-m", "tests.support.fork_server", directory]
    command += [shared.session.lock_directory, str(shared.session.pid), *modules]
    with (directory / "server.log").open("w") as log:
        process = subprocess.Popen(
            [*command_prefix, *command],
            cwd=REPOSITORY_ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    with process.stdout:
        assert process.stdout.readline() == b"ready\n", (directory / "server.log").read_text()
    return process, executable


def get_forking_python(name="fork-server", modules=ALL_MODULES):
    """The `python` executable of the session's server `name`, which is started on first use."""
    return shared.build_once(name, lambda path: start_fork_server(path, modules)) / "python"

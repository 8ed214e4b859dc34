"""Creating a conda environment from its file in workflow/envs."""

import shutil
import subprocess
from pathlib import Path

from simulflow.base.files import write_json
from simulflow.base.progress import log
from simulflow.errors import SimulflowError, require

CONDA_TOOLS = ("micromamba", "mamba", "conda")


def create_environment(specification_path: Path, marker_path: Path) -> None:
    """Create the directory `env` beside `marker_path`, which is written if fairseq imports."""
    tool = next(filter(None, map(shutil.which, CONDA_TOOLS)), None)
    if not tool:
        raise SimulflowError(f"engine: fairseq needs one of {', '.join(CONDA_TOOLS)} on the PATH")
    prefix = marker_path.with_name("env").absolute()
    shutil.rmtree(prefix, ignore_errors=True)
    log.info(f"creating {prefix} with {tool}")
    for command in (
        [
            tool,
            "env",
            "create",
            "--yes",
            "--quiet",
            "--prefix",
            prefix,
            "--file",
            specification_path,
        ],
        [prefix / "bin" / "python", "-I", "-c", "import fairseq_cli.train"],
    ):
        process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        output = process.stdout + process.stderr
        require(not process.returncode, f"{command[0]} failed: {output[-2000:]}")
    write_json(marker_path, {})

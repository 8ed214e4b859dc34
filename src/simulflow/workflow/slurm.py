"""Patches for two behaviours of Snakemake's Slurm plugins that no setting controls.

They replace internals of the plugins, so pyproject.toml has upper bounds on their versions.
"""

import os
import subprocess
from collections.abc import AsyncIterator
from types import SimpleNamespace
from typing import Any

import snakemake_executor_plugin_slurm as slurm_plugin
import snakemake_executor_plugin_slurm_jobstep as job_step_plugin

_original_check_active_jobs = slurm_plugin.Executor.check_active_jobs


def patch_slurm_plugins() -> None:
    slurm_plugin.Executor.check_active_jobs = _check_active_and_purged_jobs
    job_step_plugin.subprocess = SimpleNamespace(
        **vars(subprocess) | {"Popen": _popen_with_slurm_conf}
    )


async def _check_active_and_purged_jobs(executor: Any, jobs: list[Any]) -> AsyncIterator[Any]:
    """Yield the jobs that are still active, like the plugin's `check_active_jobs`.

    Slurm purges a job's record `MinJobAge` after the job ends, and the plugin's polls can be three
    minutes apart. The plugin would wait for a purged job forever. It also drops its jobs when
    `squeue` fails.
    """
    if jobs and executor.get_status_command() == "squeue":
        command = ["squeue", "--all", "--array", "--states=all", "--noheader", "--format=%i"]
        squeue = subprocess.run(
            [*command, "--name", executor.run_uuid], capture_output=True, text=True
        )
        if squeue.returncode:
            for job in jobs:
                yield job
            return
        purged_jobs = [job for job in jobs if job.external_jobid not in squeue.stdout.split()]
        for job in purged_jobs:  # Snakemake retries the job if its outputs are missing.
            executor.report_job_success(job)
        jobs = [job for job in jobs if job not in purged_jobs]
    async for job in _original_check_active_jobs(executor, jobs):
        yield job


def _popen_with_slurm_conf(command: str, env: dict[str, str], **options: Any) -> Any:
    """The plugin removes `SLURM_*` variables, but at some sites `srun` needs `SLURM_CONF`."""
    slurm_conf = {name: value for name, value in os.environ.items() if name == "SLURM_CONF"}
    return subprocess.Popen(command, env=env | slurm_conf, **options)

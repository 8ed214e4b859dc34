"""What the controlling Snakemake process does before it starts the first job.

This module uses Snakemake's DAG and persistence objects, which have no public interface.
"""

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulflow.base.files import read_json, write_json, write_text
from simulflow.errors import require
from simulflow.workflow.digests import compute_content_digest
from simulflow.workflow.job import REUSED_MESSAGE, CachedJob
from simulflow.workflow.protection import OWNER_FILENAME, refuse_overwriting_inputs


def get_experiment_name(config_path: Path) -> str:
    """The file's stem. For `config.yaml` it is the directory's name, or `demo` in the project."""
    if config_path.stem != "config":
        return config_path.stem
    directory = config_path.absolute().parent
    return "demo" if directory.name == "config" or directory.samefile(Path()) else directory.name


@dataclass(frozen=True)
class ResultsOwnership:
    """Ties a results directory to one config file, so that no other config overwrites it."""

    experiment_directory: Path
    config_path: Path
    systems: Sequence[str]
    named_results: dict[Path, str]  # The config's inputs under results/, each with its key.

    def check_owner(self) -> None:
        """Require that the config has the recorded owner's path or content."""
        if not self._owner_path.exists():
            return
        owner = read_json(self._owner_path)
        require(
            owner["config"] == self._relative_config_path
            or owner["content"] == compute_content_digest(self.config_path),
            f"{self.experiment_directory} holds the results of {owner['config']}, and "
            f"{self.config_path} would replace them. Give it a `name` of its own. If it is the "
            f"same experiment, delete {self._owner_path}",
        )

    def write_owner(self) -> None:
        """Record the config's digest, systems and inputs. An owner that still exists is kept."""
        owner = read_json(self._owner_path)["config"] if self._owner_path.exists() else None
        results_directory = self.experiment_directory.parent.resolve()
        record = {
            "config": owner if owner and Path(owner).exists() else self._relative_config_path,
            "content": compute_content_digest(self.config_path),
            "systems": list(self.systems),
            "inputs": [os.path.relpath(path, results_directory) for path in self.named_results],
        }
        write_json(self._owner_path, record)

    @property
    def _owner_path(self) -> Path:
        return self.experiment_directory / OWNER_FILENAME

    @property
    def _relative_config_path(self) -> str:
        return os.path.relpath(self.config_path.resolve())


def restore_cached_jobs(workflow: Any, ownership: ResultsOwnership, barrier_path: str) -> str:
    """Restore the outputs of cached jobs, and mark these jobs as finished in the DAG.

    A job's script would find the same cache entry, but only after waiting in a cluster's queue.

    Args:
        workflow: Snakemake's workflow object.
        ownership: The experiment's results directory and config.
        barrier_path: The output of a job that only orders other jobs, and has nothing to run.

    Returns:
        The number of restored jobs per rule, as text for the log. Empty if there are none.
    """
    dag, experiment_directory = workflow.dag, ownership.experiment_directory
    output_paths = [Path(path) for job in dag.needrun_jobs() for path in job.output]
    refuse_overwriting_inputs(output_paths, ownership.named_results, experiment_directory)
    ownership.write_owner()
    if workflow.touch:
        return ""
    cached_jobs = {
        job: CachedJob(job)
        for job in dag.needrun_jobs()
        if _is_cacheable(job, experiment_directory)
    }
    for job, cached_job in cached_jobs.items():
        if dag.reason(job).forced:
            write_text(cached_job.force_marker_path, "")
    visited_jobs, restored_counts = set(), Counter[str]()
    while ready_jobs := [job for job in dag.ready_jobs if job not in visited_jobs]:
        visited_jobs.update(ready_jobs)
        for job in ready_jobs:
            if job in cached_jobs and _restore_job(workflow, job, cached_jobs[job]):
                restored_counts[job.rule.name] += 1
            elif job.is_group() or barrier_path not in job.output:
                continue
            dag.register_running({job})
            workflow.async_run(job.postprocess())
            workflow.async_run(dag.finish(job))
            workflow.scheduler.finished_jobs += 1
    return ", ".join(f"{count} {rule}" for rule, count in restored_counts.items())


def _is_cacheable(job: Any, experiment_directory: Path) -> bool:
    """False for the report, which describes this run, and for shared files under resources/."""
    return (
        bool(job.params.get("stamp"))
        and experiment_directory in Path(job.output[0]).parents
        and job.rule.name != "report"
    )


def _restore_job(workflow: Any, job: Any, cached_job: CachedJob) -> bool:
    """Restore the outputs from the first reusable cache entry, and return whether there is one."""
    start_time = time.time()
    job.reset_params_and_resources()
    for experiment_directory, entry_directory in cached_job.iterate_reusable_entries():
        workflow.persistence.started(job)
        cached_job.delete_previous_outputs()
        write_text(cached_job.log_path, REUSED_MESSAGE.format(experiment_directory) + "\n")
        model_files = cached_job.restore_outputs(entry_directory)
        cached_job.record_outputs(model_files, time.time() - start_time)
        return True
    return False

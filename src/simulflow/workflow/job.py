"""The context in which each rule's script runs: its files, its log and the job cache.

A script imports its stage inside `run_job`, so that a cached job exits without that import.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from simulflow.base.garbage_collection import configure_gc
from simulflow.base.progress import DURATION_MESSAGE, log, log_job
from simulflow.models.settings import MODEL_CONFIG_FILENAME
from simulflow.workflow.access import AccessTracker
from simulflow.workflow.cache import PERMANENT_KEY_PREFIX, JobCache, remove_path
from simulflow.workflow.dependencies import DependencyRecord
from simulflow.workflow.digests import compute_content_digest, compute_digest, list_files
from simulflow.workflow.manifest import ManifestStore
from simulflow.workflow.parameters import JobSpecification, RuleParameters, ScreeningParameters

if TYPE_CHECKING:
    from simulflow.base.tables import Shard

REUSED_MESSAGE = "reused the same job's result from {}"
# These inputs are not part of the cache key. The parameters have a digest of `photos`, which is
# too large to read, and the others do not affect any output.
_UNKEYED_INPUTS = ("validation_set", "sets_ready", "metadata_marker", "photos")
# A cache entry has each output under its index, and these two names.
_UNDECLARED_FILES_DIRECTORY, _DEPENDENCY_RECORD_FILENAME = "undeclared", "dependencies.json"


@dataclass(frozen=True)
class JobContext[P: RuleParameters]:
    """A script's typed view of its job. Inputs and outputs have the names that the rule gives."""

    parameters: P
    specification: JobSpecification
    _snakemake: Any

    def list_inputs(self, name: str) -> list[Path]:
        return _to_paths(self._snakemake.input[name])

    def get_input(self, name: str) -> Path:
        """The first file of the input `name`."""
        return self.list_inputs(name)[0]

    def find_input(self, name: str) -> Path | None:
        """The first file of the input `name`, or None if it is empty."""
        return next(iter(self.list_inputs(name)), None)

    def get_output(self, name: str) -> Path:
        """The first file of the output `name`."""
        return _to_paths(self._snakemake.output[name])[0]

    def get_wildcard(self, name: str) -> str:
        return str(self._snakemake.wildcards[name])

    @property
    def shard(self) -> "Shard":
        from simulflow.base.tables import Shard

        return Shard(int(self.get_wildcard("shard")) - 1, int(self.get_wildcard("shards")))

    @property
    def threads(self) -> int:
        return int(self._snakemake.threads)

    @property
    def gpu_count(self) -> int:
        return int(self._snakemake.resources.get("gpu", 0))

    @property
    def log_path(self) -> Path:
        return Path(self._snakemake.log[0])

    @property
    def label(self) -> str:
        return " ".join([self._snakemake.rule, *self._snakemake.wildcards])


class CachedJob:
    """Stores a job's outputs in the cache, or restores them from it.

    `job` is a job of Snakemake's scheduler, or a script's `snakemake` object.
    """

    def __init__(self, job: Any) -> None:
        self._job, self.log_path = job, Path(job.log[0])
        self._outputs = _to_paths(job.output)
        self._inputs = {
            name: _to_paths(files)
            for name, files in job.input.items()
            if name not in _UNKEYED_INPUTS
        }
        model_configs = (path for path in self._outputs if path.name == MODEL_CONFIG_FILENAME)
        self._model_directory = next((path.parent for path in model_configs), None)
        self._experiment_directory = next(
            path.parent for path in reversed(self.log_path.parents) if path.match("results/*/logs")
        )
        self._manifests = ManifestStore(self._experiment_directory)
        self._manifest_path = self._manifests.get_manifest_path(self._outputs[-1])
        self.force_marker_path = self._manifest_path.with_suffix(".forced")

    @property
    def _specification(self) -> JobSpecification:
        specification: JobSpecification = self._job.params.specification
        return specification

    @cached_property
    def _cache_key(self) -> str:
        """Directory names are left out, so renaming an experiment or a system keeps the key."""
        inputs = {name: list(map(_identify_input, paths)) for name, paths in self._inputs.items()}
        output_names = [path.name for path in self._outputs]
        key = compute_digest(self._specification.stamp, inputs, output_names)
        is_training = "history" in dict(self._job.output.items())
        return PERMANENT_KEY_PREFIX + key if is_training else key

    def iterate_reusable_entries(self) -> Iterator[tuple[Path, Path]]:
        """Yield each experiment with a valid entry for this job, and a temporary copy of it."""
        key = self._cache_key  # Computed even if forced, as inputs may change while the job runs.
        if self.force_marker_path.exists():
            return
        cache = JobCache(self._experiment_directory)
        for experiment_directory, entry in cache.iterate_entry_copies(key):
            if self._is_entry_valid(entry):
                yield experiment_directory, entry

    def _is_entry_valid(self, entry: Path) -> bool:
        """Check the dependencies that the cache key does not cover."""
        if self._specification.dependency_record_path:
            record = DependencyRecord.read(entry / _DEPENDENCY_RECORD_FILENAME)
            if not record.is_current():
                return False
        if isinstance(parameters := self._specification.parameters, ScreeningParameters):
            return parameters.held_out.matches_screening_record(entry / str(len(self._outputs) - 1))
        return True

    def delete_previous_outputs(self) -> None:
        self._manifests.delete_job_outputs(self._manifest_path, kept_paths=[self.log_path])

    def restore_outputs(self, entry: Path) -> list[Path]:
        """Move the files of `entry` to the job's outputs. Return the undeclared model files."""
        destinations = {entry / str(index): path for index, path in enumerate(self._outputs)}
        undeclared = {
            file: self._model_directory / file.name
            for file in entry.glob(f"{_UNDECLARED_FILES_DIRECTORY}/*")
            if self._model_directory
        }
        for file, destination in (destinations | undeclared).items():
            remove_path(destination)
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.rename(destination)
        if record_path := self._specification.dependency_record_path:
            record = DependencyRecord.read(entry / _DEPENDENCY_RECORD_FILENAME)
            replace(record, revision=self._specification.revision).write(record_path)
        return list(undeclared.values())

    def record_outputs(self, undeclared_files: list[Path], duration_seconds: float) -> None:
        """Write the cache entry, the manifest and the last log line of the finished job."""
        files = {str(index): path for index, path in enumerate(self._outputs)}
        files |= {f"{_UNDECLARED_FILES_DIRECTORY}/{path.name}": path for path in undeclared_files}
        if record_path := self._specification.dependency_record_path:
            files[_DEPENDENCY_RECORD_FILENAME] = record_path
        JobCache(self._experiment_directory).store_entry(self._cache_key, files)
        inputs = [path for paths in self._inputs.values() for path in paths]
        outputs = self._outputs + undeclared_files
        self._manifests.write_manifest(self._manifest_path, inputs, outputs, self.log_path)
        self.force_marker_path.unlink(missing_ok=True)
        with self.log_path.open("a", encoding="utf-8") as file:
            print(DURATION_MESSAGE.format(f"{duration_seconds:.1f}"), file=file)

    def list_undeclared_model_files(self) -> set[tuple[Path, int]]:
        """The files in the model directory that are not outputs, each with its inode.

        A model's files depend on its type, so a rule cannot declare them all. Files are written by
        replacing them, so a new inode shows that the job wrote a file.
        """
        directory = self._model_directory
        files = list_files(directory) if directory and directory.is_dir() else []
        return {(file, file.stat().st_ino) for file in files if file not in self._outputs}


@contextmanager
def run_uncached_job[P: RuleParameters](
    snakemake: Any, parameters_type: type[P]
) -> Iterator[JobContext[P]]:
    """Send the block's messages and errors to the job's log.

    Args:
        snakemake: The object that Snakemake defines in a script.
        parameters_type: The type of the record that the rule passes.
    """
    configure_gc()
    specification = snakemake.params.get("specification", JobSpecification())
    assert isinstance(specification.parameters, parameters_type)
    context = JobContext(specification.parameters, specification, snakemake)
    with log_job(context.log_path, context.label):
        yield context


@contextmanager
def run_job[P: RuleParameters](snakemake: Any, parameters_type: type[P]) -> Iterator[JobContext[P]]:
    """Like `run_uncached_job`, but cache the outputs. On a cache hit, exit before the block."""
    job, start_time = CachedJob(snakemake), psutil.Process().create_time()
    with run_uncached_job(snakemake, parameters_type) as context:
        job.delete_previous_outputs()
        for experiment_directory, entry in job.iterate_reusable_entries():
            log.info(REUSED_MESSAGE.format(experiment_directory))
            job.record_outputs(job.restore_outputs(entry), time.time() - start_time)
            sys.exit()
        specification, previous_files = context.specification, job.list_undeclared_model_files()
        record_path = specification.dependency_record_path
        tracker = AccessTracker(specification.user_files)
        with tracker.track() if record_path else nullcontext():
            yield context
        if record_path:
            if tracker.starts_process:
                log.warning("your code starts another program, so every run repeats this job")
            DependencyRecord.from_tracker(tracker, specification.revision).write(record_path)
        new_files = sorted(file for file, _ in job.list_undeclared_model_files() - previous_files)
        job.record_outputs(new_files, time.time() - start_time)


def _to_paths(files: Any) -> list[Path]:
    return [Path(files)] if isinstance(files, str) else list(map(Path, files))


def _identify_input(path: Path) -> tuple[str, str]:
    """A model's config file stands for its whole directory."""
    is_model = path.name == MODEL_CONFIG_FILENAME
    return path.name, compute_content_digest(path.parent if is_model else path)

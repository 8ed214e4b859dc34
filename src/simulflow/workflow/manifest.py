"""Records each job's inputs and outputs, to find and delete stale results.

Pruning deletes only files that a job has written, and never a model or a checkpoint.
"""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import filterfalse
from pathlib import Path

from simulflow.base.files import write_text
from simulflow.models.settings import MODEL_CONFIG_FILENAME
from simulflow.workflow.cache import remove_path
from simulflow.workflow.digests import compute_digest
from simulflow.workflow.protection import is_protected

MANIFEST_DIRECTORY = ".jobs"


@dataclass(frozen=True)
class JobManifest:
    """All paths are relative to the experiment's directory. The field names are stored keys."""

    inputs: list[str]
    outputs: list[str]
    log: str


@dataclass(frozen=True)
class ManifestStore:
    experiment_directory: Path

    def get_manifest_path(self, last_output: Path) -> Path:
        """A job is identified by its last output."""
        digest = compute_digest(*self._make_relative([last_output]))
        return self.experiment_directory / MANIFEST_DIRECTORY / f"{digest}.json"

    def write_manifest(
        self, manifest_path: Path, inputs: list[Path], outputs: list[Path], log_path: Path
    ) -> None:
        (log,) = self._make_relative([log_path])
        manifest = JobManifest(self._make_relative(inputs), self._make_relative(outputs), log)
        write_text(manifest_path, json.dumps(asdict(manifest)))

    def delete_job_outputs(self, manifest_path: Path, kept_paths: Iterable[Path] = ()) -> None:
        """Delete a manifest, and the outputs and the log that it lists, except `kept_paths`."""
        if manifest_path.exists():
            manifest = _read_manifest(manifest_path)
            for name in {*manifest.outputs, manifest.log} - {*self._make_relative(kept_paths)}:
                remove_path(self.experiment_directory / name)
            manifest_path.unlink()

    def prune_stale_outputs(
        self, needed_paths: Iterable[Path], protected_paths: Collection[Path] = ()
    ) -> None:
        """Delete the outputs of the jobs on which none of `needed_paths` depends.

        These belong to removed systems, sets, corpora and shards. A paraphrase table may have been
        requested as a target, so it is kept as long as its inputs are. Of a job that wrote a model
        or one of `protected_paths`, only the log is deleted.
        """
        root, manifests = self.experiment_directory, self._read_manifests()
        producers = {name: path for path, job in manifests.items() for name in job.outputs}
        live_jobs, pending_names = set(), self._make_relative(needed_paths)
        while pending_names:
            if (path := producers.get(pending_names.pop())) and path not in live_jobs:
                live_jobs.add(path)
                pending_names += manifests[path].inputs

        def should_keep(path: Path) -> bool:
            is_table = manifests[path].outputs[0].startswith("paraphrases/")
            parents = (producers[name] for name in manifests[path].inputs if name in producers)
            return path in live_jobs or (is_table and all(map(should_keep, parents)))

        live_outputs = [root / name for path in live_jobs for name in manifests[path].outputs]
        for path in filterfalse(should_keep, manifests):
            manifest = manifests[path]
            if any(
                output.name == MODEL_CONFIG_FILENAME or is_protected(output, protected_paths)
                for output in map(root.joinpath, manifest.outputs)
            ):
                remove_path(root / manifest.log)
            else:
                self.delete_job_outputs(path, live_outputs)
            for name in (*manifest.outputs, manifest.log):
                for directory in Path(name).parents[:-1]:
                    with suppress(OSError):  # The directory is not empty.
                        (root / directory).rmdir()

    def _read_manifests(self) -> dict[Path, JobManifest]:
        manifests = {}
        for path in (self.experiment_directory / MANIFEST_DIRECTORY).glob("[!.]*.json"):
            with suppress(FileNotFoundError):  # Its job has just restarted and deleted it.
                manifests[path] = _read_manifest(path)
        return manifests

    def _make_relative(self, paths: Iterable[Path]) -> list[str]:
        """Paths outside the experiment's directory are dropped."""
        root = self.experiment_directory
        return [str(path.relative_to(root)) for path in paths if root in path.parents]


def _read_manifest(path: Path) -> JobManifest:
    return JobManifest(**json.loads(path.read_bytes()))

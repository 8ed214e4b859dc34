"""Finds and deletes the weights and checkpoints that an experiment no longer uses."""

import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from simulflow.errors import require
from simulflow.models.settings import MODEL_CONFIG_FILENAME, WEIGHTS_FILENAME
from simulflow.workflow.archive import (
    ARCHIVE_DIRECTORY,
    compute_model_id,
    find_archived_model,
    list_models,
)
from simulflow.workflow.cache import CACHE_DIRECTORY, PERMANENT_KEY_PREFIX
from simulflow.workflow.manifest import MANIFEST_DIRECTORY
from simulflow.workflow.protection import is_protected, read_protected_paths, read_systems

CHECKPOINTS_DIRECTORY = "checkpoints"


@dataclass(frozen=True)
class UnusedDirectory:
    path: Path
    system: str | None  # The cache does not record it.
    description: str

    def count_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file())

    def delete(self) -> None:
        from simulflow.training.checkpoints import lock_checkpoint_directory

        with (
            lock_checkpoint_directory(self.path, 0)
            if self.path.parent.name == CHECKPOINTS_DIRECTORY
            else nullcontext()
        ):
            shutil.rmtree(self.path)
        with suppress(OSError):  # It is not empty.
            self.path.parent.rmdir()


def find_unused_directories(experiment_directory: Path) -> list[UnusedDirectory]:
    """All stored weights but those of the config's current systems, those that any
    sibling experiment has as inputs, and the checkpoints of a training that can resume."""
    require(
        any(
            (experiment_directory / name).is_dir()
            for name in (MANIFEST_DIRECTORY, "networks", "models")
        ),
        f"{experiment_directory} is not an experiment's directory, such as results/demo",
    )
    protected_paths = read_protected_paths(experiment_directory)
    candidates = _list_candidates(experiment_directory)
    return [entry for entry in candidates if not is_protected(entry.path, protected_paths)]


def _list_candidates(experiment_directory: Path) -> Iterator[UnusedDirectory]:
    systems, current_models = read_systems(experiment_directory), []
    for path in list_models(experiment_directory):
        if systems is None or path.name in systems:
            current_models.append(path)
        else:
            yield UnusedDirectory(path, path.name, "model of a removed system")
    current_copies = set(map(find_archived_model, current_models))
    for path in list_models(experiment_directory / ARCHIVE_DIRECTORY, "*/*"):
        if path not in current_copies:
            yield UnusedDirectory(path, path.parent.name, "archived model")

    current_ids = {
        compute_model_id(path / MODEL_CONFIG_FILENAME, path / WEIGHTS_FILENAME)
        for path in current_models
    }
    for path in sorted((experiment_directory / CACHE_DIRECTORY).glob(f"{PERMANENT_KEY_PREFIX}*")):
        # An entry's files are named by their index among the outputs of the rule `train`.
        if compute_model_id(path / "0", path / "1") not in current_ids:
            yield UnusedDirectory(path, None, "cached copy of a replaced network")

    for path in sorted((experiment_directory / CHECKPOINTS_DIRECTORY).glob("*/")):
        if systems is not None and path.name not in systems:
            yield UnusedDirectory(path, path.name, "checkpoints of a removed system")
        elif experiment_directory / "networks" / path.name in current_models:
            yield UnusedDirectory(path, path.name, "checkpoints of a trained system")

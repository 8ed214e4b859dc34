"""Saves and restores the weights, the optimiser's state and the step.

The step determines the position in the data and all random seeds. A checkpoint's filename holds a
hash of the data, settings and code of its training.
"""

import errno
import json
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from simulflow.base.files import FORMAT_VERSION, check_version, write_atomically
from simulflow.base.progress import log
from simulflow.errors import SimulflowError, require
from simulflow.training.optimiser import Optimiser

KEPT_CHECKPOINT_COUNT = 2
LEASE_SECONDS = 60.0
_STATE_METADATA_KEY = "position"


@dataclass
class TrainingState:
    """The field names are keys in a checkpoint's metadata."""

    step: int = 0
    seconds: float = 0.0  # Spent on updates, without validation and saving.
    history: list[dict[str, Any]] = field(default_factory=list)  # One entry per validation.


@contextmanager
def lock_checkpoint_directory(directory: Path, timeout_seconds: float = 5) -> Iterator[None]:
    """Exclude other trainers, and delete the temporary files of an interrupted save."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquire_lock(directory, timeout_seconds)
    except filelock.Timeout:
        raise SimulflowError(
            f"another trainer is writing to {directory}. On a cluster, check squeue"
        ) from None
    with lock:
        for temporary_path in directory.glob(".*.safetensors"):
            temporary_path.unlink()
        yield


def _acquire_lock(directory: Path, timeout_seconds: float) -> AbstractContextManager[Any]:
    """Take a lock that cannot go stale. The operating system releases its lock when the process
    ends. On a file system without locks, a lease expires when its holder stops renewing it."""
    try:
        lock = filelock.FileLock(directory / "lock", fallback_to_soft=False)
        return lock.acquire(timeout_seconds)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    lease = filelock.SoftFileLease(directory / "lease", lease_duration=LEASE_SECONDS)
    return lease.acquire(LEASE_SECONDS + timeout_seconds)


def require_finite(optimiser: Optimiser, step: int, loss: float = 0) -> None:
    require(
        math.isfinite(loss + optimiser.master_weights.sum().item()),
        f"the loss or the weights are not finite at step {step}. The last good checkpoint is "
        "intact. Lower training.learning_rate",
    )


@dataclass(frozen=True)
class CheckpointStore:
    """The files `<key>-<step>.safetensors` in `directory`."""

    directory: Path
    key: str

    def save(self, optimiser: Optimiser, state: TrainingState) -> None:
        """Write a checkpoint atomically, and delete the oldest ones."""
        require_finite(optimiser, state.step)
        path = self.directory / f"{self.key}-{state.step:09}.safetensors"
        state_json = json.dumps({"format_version": FORMAT_VERSION, **asdict(state)})
        try:
            with write_atomically(path) as temporary_path:
                content = save(optimiser.get_state(), {_STATE_METADATA_KEY: state_json})
                temporary_path.write_bytes(content)
        except OSError as error:
            raise SimulflowError(
                f"cannot write {path}: {error.strerror}. Earlier checkpoints are intact"
            ) from None
        earlier_paths = [other for other in self._list_newest_first() if other <= path]
        for old_path in earlier_paths[KEPT_CHECKPOINT_COUNT:]:
            old_path.unlink()

    def restore(self, optimiser: Optimiser) -> TrainingState:
        """Load the newest readable checkpoint into `optimiser`. Without one, the step is 0."""
        for path in self._list_newest_first():
            try:
                with safe_open(path, "pt") as file:
                    values = json.loads(file.metadata()[_STATE_METADATA_KEY])
                    check_version(path, values.pop("format_version"))
                    tensors = {name: file.get_tensor(name) for name in optimiser.get_state()}
                    optimiser.load_state(tensors)
            except SafetensorError as error:
                log.warning(f"{path} is damaged ({error}); trying the previous checkpoint")
            else:
                log.info(f"resuming from step {values['step']}")
                return TrainingState(**values)
        return TrainingState()

    def _list_newest_first(self) -> list[Path]:
        return sorted(self.directory.glob(f"{self.key}-*.safetensors"), reverse=True)

"""The training loop. It makes updates, validates, saves checkpoints, and stops on a signal."""

import ctypes
import hashlib
import math
import platform
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed

from simulflow.base.arrays import open_npy
from simulflow.base.device import get_compute_dtype
from simulflow.base.files import compute_sha256, write_json
from simulflow.base.fingerprint import compute_fingerprint
from simulflow.base.plugins import is_plugin
from simulflow.base.progress import Progress, log
from simulflow.errors import SimulflowError, require
from simulflow.models.base import BaseNetwork
from simulflow.models.build import build_network
from simulflow.models.kinds import NetworkKind
from simulflow.models.model import Model, read_vocabulary
from simulflow.models.pretrained.network import PretrainedNetwork
from simulflow.models.pretrained.vocabulary import PretrainedVocabulary
from simulflow.models.settings import WEIGHTS_FILENAME, Architecture
from simulflow.models.vocabulary import Vocabulary
from simulflow.training.checkpoints import CheckpointStore, TrainingState, require_finite
from simulflow.training.examples import Examples
from simulflow.training.optimiser import Optimiser
from simulflow.training.settings import TrainingSettings
from simulflow.training.updates import get_rank_and_world_size, run_updates

Validator = Callable[[Model], dict[str, float]]  # Returns dev scores by metric name.
HISTORY_FILENAME = "training.json"
LOSS_CHECK_INTERVAL_STEPS = 20  # Reading the loss synchronises the host with the GPU.


@dataclass(frozen=True)
class TrainingRun:
    """The inputs, settings and output paths of one training."""

    kind: NetworkKind
    architecture: Architecture
    settings: TrainingSettings
    vocabulary_path: Path
    example_paths: tuple[Path, ...]
    start_from: Path | None  # A model directory with the initial weights.
    output_directory: Path
    checkpoint_directory: Path
    checkpoint_seconds: float = 600  # The interval between checkpoints.
    image_features_path: Path | None = None
    is_start_optional: bool = False  # If true, incompatible weights in `start_from` are skipped.
    languages: tuple[str, str] | None = None  # The source and target codes, for model.json.

    @property
    def key(self) -> str:
        """A hash of the data, settings and code that determine the weights."""
        initial_weights_path = self.start_from and self.start_from / WEIGHTS_FILENAME
        paths = self.vocabulary_path, *self.example_paths, self.image_features_path
        checksums = [compute_sha256(path) for path in (*paths, initial_weights_path) if path]
        settings, family = replace(self.settings, validations=1), self.architecture.family
        modules = [__name__, family] if is_plugin(family) else [__name__]
        parts = self.kind, self.architecture, settings, checksums, compute_fingerprint(*modules)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def train_model(run: TrainingRun, device: torch.device, validate: Validator | None = None) -> None:
    """Train from the newest checkpoint, if any, and write the model directory.

    The caller must hold `lock_checkpoint_directory`. On a stop signal, this saves a checkpoint and
    raises `SimulflowError`. In a process group, only rank 0 validates and writes files.
    """
    _configure_malloc()
    settings, vocabulary = run.settings, read_vocabulary(run.vocabulary_path)
    examples = Examples.concatenate([Examples.load(path) for path in run.example_paths])
    require(examples.source.row_count, "there are no training examples")
    features = open_npy(run.image_features_path) if run.image_features_path else None
    torch.manual_seed(settings.seed)
    image_size = 0 if features is None else features.shape[2]
    initial_model = Model.load(run.start_from) if run.start_from else None
    max_source_length = max(32, int(examples.source.lengths.max()))
    common_token_ids = examples.find_common_token_ids(vocabulary)
    dtype = get_compute_dtype(device)
    network: BaseNetwork
    if initial_model and isinstance(vocabulary, PretrainedVocabulary):
        network = PretrainedNetwork(
            vocabulary, initial_model.weights, settings.lora, settings.dropout
        )
        max_source_length = initial_model.max_source_length
        if dtype == torch.float16:  # T5's activations overflow float16.
            dtype = torch.float32
    else:
        network = build_network(
            run.kind, run.architecture, vocabulary.size, settings.dropout, image_size
        )
        if initial_model:
            _copy_initial_weights(run, initial_model, network, vocabulary)
            max_source_length = max(max_source_length, initial_model.max_source_length)
    optimiser = Optimiser(network.to(device), settings, dtype)
    checkpoints = CheckpointStore(run.checkpoint_directory, run.key)
    state = checkpoints.restore(optimiser)

    def export_model() -> Model:
        return Model(
            run.kind,
            run.architecture,
            vocabulary,
            {name: weight.cpu().numpy().copy() for name, weight in optimiser.get_weights().items()},
            max_source_length,
            common_token_ids,
            languages=list(run.languages) if run.languages else None,
        )

    def run_validation() -> None:
        entry = state.history[-1]
        entry |= validate(export_model()) if validate else {}
        log.info(", ".join(f"{name} {value:.5g}" for name, value in entry.items()))

    monitor = _TrainingMonitor(run, optimiser, checkpoints, state)
    is_main_process = get_rank_and_world_size()[0] == 0
    starts_word = np.array(vocabulary.starts_word)
    updates = run_updates(optimiser, examples, starts_word, state.step, features)
    with catch_stop_signals() as stop_event, closing(updates):
        while state.step < settings.steps:
            loss, token_count = next(updates)
            state.step += 1
            try:
                if is_main_process:
                    monitor.record_update(loss, token_count, run_validation)
            except SimulflowError:
                _all_reduce_any(True)  # The other processes stop at this step too.
                raise
            if _all_reduce_any(stop_event.is_set()):
                break
        if not is_main_process:
            return
        if state.step < settings.steps:
            checkpoints.save(optimiser, state)
            raise SimulflowError(
                f"stopped by a signal; step {state.step} is saved, and a rerun resumes there"
            )
    run_validation()  # After the final checkpoint, so that a failure here loses no updates.
    export_model().save(run.output_directory)
    write_json(run.output_directory / HISTORY_FILENAME, {"history": state.history})


class _TrainingMonitor:
    """Reports progress, validates and saves checkpoints between updates."""

    def __init__(
        self,
        run: TrainingRun,
        optimiser: Optimiser,
        checkpoints: CheckpointStore,
        state: TrainingState,
    ) -> None:
        self.run, self.optimiser = run, optimiser
        self.checkpoints, self.state = checkpoints, state
        steps, count = run.settings.steps, run.settings.validations
        self.validation_steps = {math.ceil(steps * (index + 1) / count) for index in range(count)}
        device = optimiser.master_weights.device
        self.progress = Progress(f"training on {device.type}", steps, state.step)
        self.loss_sum, self.token_count = optimiser.master_weights.new_zeros(()), 0
        self.mean_loss = math.nan
        self.last_save_time = self.update_start_time = time.monotonic()

    def record_update(
        self, loss: Tensor, token_count: int, run_validation: Callable[[], None]
    ) -> None:
        state, step = self.state, self.state.step
        self.loss_sum += loss
        self.token_count += token_count
        if step % LOSS_CHECK_INTERVAL_STEPS == 0 or step in self.validation_steps:
            self.mean_loss, self.token_count = self.loss_sum.item() / self.token_count, 0
            self.loss_sum.zero_()
            require_finite(self.optimiser, step, self.mean_loss)
        state.seconds += time.monotonic() - self.update_start_time
        self.progress.advance(
            suffix="" if math.isnan(self.mean_loss) else f"(step {step}, loss {self.mean_loss:.2f})"
        )
        if step in self.validation_steps:
            state.history.append({"step": step, "seconds": state.seconds, "loss": self.mean_loss})
            if step < self.run.settings.steps:
                run_validation()
        is_save_due = time.monotonic() - self.last_save_time > self.run.checkpoint_seconds
        if is_save_due or step == self.run.settings.steps:
            self.checkpoints.save(self.optimiser, state)
            self.last_save_time = time.monotonic()
        self.update_start_time = time.monotonic()


def _copy_initial_weights(
    run: TrainingRun, initial_model: Model, network: BaseNetwork, vocabulary: Vocabulary
) -> None:
    """Copy the tensors that both networks have. The others keep their random initialisation."""
    tensors, weights = network.get_stored_tensors(), initial_model.weights
    initial, requested = initial_model.architecture, run.architecture
    shared_names = [name for name in tensors if name in weights]
    matching_names = [name for name in shared_names if tensors[name].shape == weights[name].shape]
    if all("embedding" in name for name in shared_names):
        mismatch = f"its layers are of the family {initial.family}"
    elif (initial.width, initial.heads) != (requested.width, requested.heads):
        mismatch = f"it has width {initial.width} and {initial.heads} heads"
    elif matching_names != shared_names and not run.is_start_optional:
        mismatch = f"its {min(set(shared_names) - set(matching_names))} has another shape"
    else:
        mismatch = ""
    if mismatch:
        message = f"the weights of {run.start_from} are incompatible: {mismatch}"
        require(
            run.is_start_optional,
            f"{message}. Give both systems the same `model`, or remove `start_from`",
        )
        log.info(f"{message}. This network starts from random weights")
        return
    require(
        initial_model.vocabulary.digest == vocabulary.digest,
        f"{run.start_from} has another vocabulary",
    )
    for name in matching_names:
        tensors[name].detach().copy_(torch.from_numpy(weights[name]))
    log.info(f"{len(matching_names)} of {len(tensors)} weight tensors start from {run.start_from}")


def _all_reduce_any(condition: bool) -> bool:
    """Whether `condition` is true in any process. It uses a CPU tensor, and waits for no GPU."""
    if not distributed.is_initialized():
        return condition
    count = torch.tensor(int(condition))
    distributed.all_reduce(count)
    return bool(count)


@contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that a stop signal sets. Slurm sends SIGTERM on cancellation and pre-emption,
    and SIGURG before the time limit."""
    stop_event = threading.Event()
    signals = (signal.SIGTERM, signal.SIGINT, signal.SIGURG, signal.SIGUSR1)
    previous_handlers = [signal.signal(number, lambda *_: stop_event.set()) for number in signals]
    try:
        yield stop_event
    finally:
        for number, handler in zip(signals, previous_handlers, strict=True):
            signal.signal(number, handler)


def _configure_malloc() -> None:
    """Keep glibc from returning large freed blocks to the kernel, which would cause the same page
    faults in every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD.
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)

"""The training loop, the optimiser and checkpoints, in this process."""

import errno
import fcntl
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from simulflow import SimulflowError
from simulflow.base.files import read_json
from simulflow.models.build import build_network
from simulflow.models.model import Model
from simulflow.training import checkpoints
from simulflow.training.checkpoints import lock_checkpoint_directory
from simulflow.training.loop import HISTORY_FILENAME, train_model
from simulflow.training.optimiser import Optimiser
from simulflow.training.updates import run_updates
from tests.support.training import build_short_run, load_flat_weights, load_training_data

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _use_one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def teacher_directory(make_training_run, tmp_path_factory):
    run = make_training_run("autoregressive", tmp_path_factory.mktemp("teacher"), steps=2)
    train_model(run, CPU)
    return run.output_directory


@pytest.mark.parametrize("kind", ["autoregressive", "waitk", "gsimt", "levt", "parallel-levt"])
def test_update_reads_no_value_from_device(make_training_run, tmp_path, kind, monkeypatch):
    """Tensors on the meta device have no values, so any read would fail. The asynchronous copy of
    a LevT's sampled tokens is the only exception, and is mocked."""
    run, original_to = make_training_run(kind, tmp_path, dropout=0.1), torch.Tensor.to
    examples, starts_word = load_training_data(run)

    def copy_tensor(tensor, *arguments, **options):
        if arguments == ("cpu",) and options.get("non_blocking"):
            return torch.full(tensor.shape, 300)
        return original_to(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", copy_tensor)
    network = build_network(kind, run.architecture, len(starts_word), 0.1).to("meta")
    optimiser = Optimiser(network, run.settings, torch.bfloat16)
    loss, token_count = next(run_updates(optimiser, examples, starts_word))
    assert loss.is_meta and token_count > 0


@pytest.mark.slow
def test_resuming_after_signal_and_truncated_checkpoint_gives_same_weights(tmp_path):
    train_model(reference := build_short_run(tmp_path / "reference"), CPU)
    run = build_short_run(tmp_path / "interrupted")
    with pytest.raises(SimulflowError, match="step 4 is saved"):
        train_model(run, CPU, lambda _: os.kill(os.getpid(), signal.SIGTERM) or {})
    newest_path = max(run.checkpoint_directory.glob("*.safetensors"))
    newest_path.write_bytes(newest_path.read_bytes()[:-100])
    train_model(run, CPU)
    assert (load_flat_weights(run) == load_flat_weights(reference)).all()


@pytest.mark.slow
def test_failed_final_validation_repeats_no_update(tmp_path, monkeypatch):
    run = replace(build_short_run(tmp_path, validations=1), checkpoint_seconds=600)
    with pytest.raises(ZeroDivisionError):
        train_model(run, CPU, lambda _: {"bleu": 1 / 0})
    monkeypatch.delattr(Optimiser, "step")
    train_model(run, CPU, lambda _: {"bleu": 7})
    (entry,) = read_json(run.output_directory / HISTORY_FILENAME)["history"]
    assert (entry["step"], entry["bleu"]) == (12, 7)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["levt", "parallel-levt"])
def test_thread_count_does_not_change_weights(tmp_path, kind):
    weights = []
    for thread_count in (1, 2):
        settings = {"steps": 4, "batch_pieces": 2000, "batches_per_step": 1}
        run = build_short_run(tmp_path / str(thread_count), kind, **settings)
        torch.set_num_threads(thread_count)
        train_model(run, CPU)
        assert torch.get_num_threads() == thread_count
        weights.append(load_flat_weights(run))
    assert (weights[0] == weights[1]).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_parameters_are_aligned_for_tensor_cores(tmp_path, dtype):
    run = build_short_run(tmp_path)
    network = build_network("levt", run.architecture, 301)
    Optimiser(network, run.settings, dtype)
    for parameter in network.parameters():
        assert parameter.data_ptr() % 16 == 0 and parameter.dtype == dtype


@pytest.mark.slow
def test_float16_training_converges_and_recovers_from_overflow(tmp_path):
    run = build_short_run(tmp_path, steps=30, batches_per_step=1)
    examples, starts_word = load_training_data(run)
    torch.manual_seed(0)
    network = build_network("levt", run.architecture, len(starts_word))
    optimiser = Optimiser(network, run.settings, torch.float16)
    optimiser.loss_scale.fill_(1e9)
    updates = islice(run_updates(optimiser, examples, starts_word), 30)
    losses = [loss.item() / token_count for loss, token_count in updates]
    assert losses[-1] < 0.5 * losses[0]
    loss_scale, gradient = optimiser.loss_scale.item(), optimiser.create_gradient()
    gradient.values[0] = torch.inf
    optimiser.accumulate_gradient(gradient)
    optimiser.step(30)
    assert optimiser.master_weights.isfinite().all()
    assert 1 < optimiser.loss_scale == loss_scale / 2 <= 512


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{"width": 32}, {"heads": 4}, {"feed_forward": 64}, {"family": "lstm"}]
)
def test_incompatible_initial_weights_are_rejected_unless_optional(
    make_training_run, teacher_directory, tmp_path, change
):
    run = make_training_run("autoregressive", tmp_path, steps=1)
    architecture = replace(run.architecture, **change)
    run = replace(run, start_from=teacher_directory, architecture=architecture)
    with pytest.raises(SimulflowError, match="are incompatible"):
        train_model(run, CPU)
    train_model(replace(run, is_start_optional=True), CPU)
    assert Model.load(run.output_directory).architecture == architecture


@pytest.mark.slow
def test_student_of_another_kind_starts_from_shared_weights(
    make_training_run, teacher_directory, tmp_path
):
    run = make_training_run("levt", tmp_path, steps=1, learning_rate=0, seed=2)
    train_model(replace(run, start_from=teacher_directory), CPU)
    student_weights = Model.load(run.output_directory).weights
    for name, weight in Model.load(teacher_directory).weights.items():
        assert (student_weights[name] == weight).all()


@pytest.mark.slow
def test_changed_settings_ignore_existing_checkpoints(tmp_path):
    train_model(build_short_run(tmp_path / "reused", steps=3), CPU)
    train_model(reused := build_short_run(tmp_path / "reused", steps=3, seed=2), CPU)
    train_model(fresh := build_short_run(tmp_path / "fresh", steps=3, seed=2), CPU)
    assert (load_flat_weights(reused) == load_flat_weights(fresh)).all()


@pytest.mark.slow
@pytest.mark.parametrize("message", ["No space left", "not finite"])
def test_failed_step_keeps_last_valid_checkpoints(tmp_path, monkeypatch, message):
    run, original_step = build_short_run(tmp_path), Optimiser.step

    def write_partially(path, content):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "full disk")

    def fail_at_sixth_step(optimiser, step_number, *arguments):
        if step_number == 6 and message == "No space left":
            monkeypatch.setattr(Path, "write_bytes", write_partially)
        elif step_number == 6:
            optimiser.gradient.fill_(torch.nan)
        original_step(optimiser, step_number, *arguments)

    monkeypatch.setattr(Optimiser, "step", fail_at_sixth_step)
    with pytest.raises(SimulflowError, match=message):
        train_model(run, CPU)
    monkeypatch.undo()
    assert sorted(path.stem[-1] for path in run.checkpoint_directory.iterdir()) == ["4", "5"]
    train_model(run, CPU)
    assert np.isfinite(load_flat_weights(run)).all()


def test_checkpoint_directory_lock_is_exclusive(tmp_path):
    with (
        lock_checkpoint_directory(tmp_path),
        pytest.raises(SimulflowError, match="another trainer"),
        lock_checkpoint_directory(tmp_path, 0),
    ):
        pass


def test_lease_replaces_unsupported_flock_and_expires(tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    monkeypatch.setattr(checkpoints, "LEASE_SECONDS", 0.6)
    lease_path = tmp_path / "lease"
    with lock_checkpoint_directory(tmp_path), ThreadPoolExecutor(1) as executor:
        lease = lease_path.read_text()
        with pytest.raises(SimulflowError, match="another trainer"):
            executor.submit(lock_checkpoint_directory(tmp_path, 0.3).__enter__).result()
    lease_path.write_text(lease.replace(socket.gethostname(), "crashed-node"))
    with lock_checkpoint_directory(tmp_path):
        assert lease_path.read_text() != lease

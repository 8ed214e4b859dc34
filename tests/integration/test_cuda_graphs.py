"""Training and streaming through graphs give the results of eager execution. A CPU replays the
recorded operators with their recorded arguments and buffers, as a GPU replays kernels."""

from contextlib import nullcontext
from functools import partial
from itertools import islice
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from simulflow.base import cuda_graphs
from simulflow.models import attention, blocks
from simulflow.models.build import build_network
from simulflow.runtimes import torch_runtime
from simulflow.training import losses, optimiser, updates
from tests.support.attention import attend_by_definition
from tests.support.runtimes import collect_responses, create_random_model
from tests.support.training import load_training_data

CPU = torch.device("cpu")


class RecordedGraph(TorchDispatchMode):
    replay_count = 0

    def capture_begin(self, **_):
        self.calls, self.has_just_run = [], True
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator != torch.ops.aten._local_scalar_dense.default, "a value reached the host"
        result = operator(*args, **kwargs or {})
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            # Detached aliases keep their shapes if the originals are reshaped in place.
            alias = partial(torch.utils._pytree.tree_map_only, torch.Tensor, torch.Tensor.detach)
            self.calls.append((operator, *alias((args, kwargs or {}, result))))
        return result

    def replay(self):
        if self.has_just_run:  # Unlike a GPU, the CPU has computed while it recorded.
            self.has_just_run = False
            return
        RecordedGraph.replay_count += 1
        for operator, args, kwargs, result in self.calls:
            values = tree_leaves(operator(*args, **kwargs))
            for buffer, value in zip(tree_leaves(result), values, strict=True):
                if isinstance(buffer, torch.Tensor) and buffer.data_ptr() != value.data_ptr():
                    buffer.copy_(value)


@pytest.fixture
def enable_graphs(monkeypatch):
    """Replace the Numba kernels, which cannot be recorded, and return a function that turns on
    the fast paths."""

    def attend(queries, keys_values, bias, mask):
        is_packed = isinstance(mask, attention.PackedAttentionMask)
        function = attend_by_definition if is_packed else attention.attend_fused
        return function(queries, keys_values, bias, mask)

    def enable_fast_paths():
        cuda = mock.Mock(CUDAGraph=RecordedGraph, stream=lambda _: nullcontext())
        monkeypatch.setattr(cuda_graphs, "torch", mock.Mock(wraps=torch, cuda=cuda))
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        for module in (optimiser, torch_runtime):
            monkeypatch.setattr(module, "has_fast_paths", lambda _: True)

    torch.set_num_threads(1)
    RecordedGraph.replay_count = 0
    monkeypatch.setattr(blocks, "attend", attend)
    for name in ("_apply_softmax", "_apply_fused_softmax"):
        monkeypatch.setattr(losses, name, lambda logits: logits.softmax(-1))
    monkeypatch.setattr(losses, "_sample_tokens", lambda probs: probs.argmax(1))
    return enable_fast_paths


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["levt", "parallel-levt"])
def test_replayed_training_matches_eager_training(make_training_run, tmp_path, enable_graphs, kind):
    run = make_training_run(
        kind, tmp_path, batch_pieces=50, batches_per_step=2, learning_rate=0.002
    )
    examples, starts_word = load_training_data(run)

    def train_network():
        torch.manual_seed(0)
        network = build_network(kind, run.architecture, len(starts_word))
        instance = optimiser.Optimiser(network, run.settings, torch.float32)
        steps = updates.run_updates(instance, examples, starts_word)
        return (
            [loss.item() for loss, _ in islice(steps, 5)],
            instance.momentum,
            instance.master_weights,
        )

    expected = train_network()
    enable_graphs()
    torch.testing.assert_close(train_network(), expected, atol=1e-4, rtol=1e-4)
    assert RecordedGraph.replay_count > 40


@pytest.mark.parametrize(
    ("kind", "image"), [("levt", "first"), ("gsimt", None), ("parallel-levt", None)]
)
def test_replayed_passes_match_eager_passes(enable_graphs, kind, image):
    model = create_random_model(kind, image)
    expected = collect_responses(torch_runtime.TorchRuntime(model, CPU), kind, range(24))
    enable_graphs()
    runtime = torch_runtime.TorchRuntime(model, CPU)
    runtime.stream_count, runtime.group_count = 2, 2
    torch.testing.assert_close(
        collect_responses(runtime, kind, range(24)), expected, atol=1e-3, rtol=1e-3
    )
    assert RecordedGraph.replay_count > 5

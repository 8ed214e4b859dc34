"""Compares the fast runtime with the torch runtime, and each with and without its caches."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from simulflow.base.device import choose_device
from simulflow.models.settings import BOS, EOS
from simulflow.runtimes.fast_runtime import FastRuntime
from simulflow.runtimes.requests import Decode, Edit, Encode
from simulflow.runtimes.torch_runtime import TorchRuntime
from tests.support.runtimes import collect_responses, create_random_model

CPU = torch.device("cpu")
NETWORKS = [(kind, None) for kind in ("autoregressive", "waitk", "gsimt", "levt", "parallel-levt")]


@cache
def compute_reference(kind, image):
    return collect_responses(TorchRuntime(create_random_model(kind, image), CPU), kind)


@pytest.mark.parametrize("precision", ["int8", "bfloat16", "float16"])
@pytest.mark.parametrize(("kind", "image"), [*NETWORKS, ("levt", "first")])
def test_reduced_precision_stays_close_to_float32(kind, image, precision):
    model = create_random_model(kind, image)
    expected_ids, expected_arrays = compute_reference(kind, image)
    if precision == "int8":
        actual_ids, actual = collect_responses(FastRuntime(model), kind)
    else:
        actual_ids, actual = collect_responses(
            TorchRuntime(model, CPU, getattr(torch, precision)), kind
        )
    assert (actual_ids == expected_ids).mean() >= 0.9
    for name, expected in expected_arrays.items():
        errors = np.abs(actual[name] - expected)
        assert errors.max() < {"log_probs": 0.2, "logits": 0.1, "probs": 0.03}[name], name
        assert errors.mean() < 0.1 * expected.std(), name


def test_incremental_edit_equals_edit_without_cache():
    runtime, source = FastRuntime(create_random_model("levt")), Encode([270, 271, 272])
    memory, rng, draft = runtime.answer_request(source), np.random.default_rng(0), []

    def edit_draft(memory, candidate_count):
        step, edit_probs = runtime.answer_request(
            Edit(Decode(memory, [BOS, *draft], None, 0, candidate_count, [*draft, EOS]))
        )
        return step.cache.tolist(), *step[1:], list(edit_probs)

    for _ in range(60):
        index, candidate_count = rng.integers(len(draft) + 1), 1 + int(rng.random() < 0.2)
        draft[index : index + rng.integers(2)] = rng.integers(270, 273, rng.integers(3)).tolist()
        assert edit_draft(memory, candidate_count) == edit_draft(
            runtime.answer_request(source), candidate_count
        )


@pytest.mark.parametrize(("kind", "image"), [*NETWORKS, ("levt", "first")])
def test_bucketing_and_stream_groups_preserve_responses(kind, image):
    """On a GPU, the later rounds of requests run as CUDA graphs."""
    model, device = create_random_model(kind, image), choose_device("auto", 1)
    expected_ids, expected = collect_responses(TorchRuntime(model, CPU), kind, range(11))
    runtime = TorchRuntime(model, device, torch.float32)
    runtime.is_bucketed, runtime.group_count, runtime.stream_count = True, 2, 4
    for _ in range(3 if device.type == "cuda" else 1):
        actual_ids, actual = collect_responses(runtime, kind, range(11))
        assert (actual_ids == expected_ids).all()
        for name, values in expected.items():
            assert actual[name] == pytest.approx(values, abs=1e-3)


def test_batches_reuse_pool_rows_and_isolate_streams():
    runtime = TorchRuntime(create_random_model("levt"), CPU)
    runtime.stream_count = 4
    with ThreadPoolExecutor(2) as pool:
        batched_results = list(
            pool.map(lambda _: collect_responses(runtime, "levt", range(40))[1], range(2))
        )
    # Without reuse, the 80 streams would need 3,500 rows.
    assert runtime.passes.caches.data.shape[1] < 2 * 4 * 3 * 80
    runtime.stream_count = 1
    for name, expected in collect_responses(runtime, "levt", range(40))[1].items():
        assert all(actual[name] == pytest.approx(expected, abs=1e-4) for actual in batched_results)


@pytest.mark.parametrize("kind", [kind for kind, _ in NETWORKS])
def test_operation_count_is_independent_of_stream_count(kind):
    class OperationCounter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += 1
            return operation(*args, **kwargs or {})

    runtime, counts = TorchRuntime(create_random_model(kind), CPU), []
    collect_responses(runtime, kind)
    for stream_count in (2, 20):
        with OperationCounter() as counter:
            collect_responses(runtime, kind, range(stream_count))
        counts.append(counter.count)
    assert counts[1] <= counts[0] + 10

from itertools import pairwise

import pytest

import simulflow
from simulflow.base.device import choose_device
from simulflow.training.loop import train_model
from tests.support.corpora import generate_reordering_pairs

SOURCES, TARGETS, _ = zip(*generate_reordering_pairs(60, 9), strict=True)


@pytest.mark.slow
def test_gate_learns_to_wait_for_verb_and_cap_limits_lag(make_training_run, tmp_path):
    # The verb comes up to four words late. With the default prior, the gate would write before it.
    run = make_training_run("gsimt", tmp_path, lag_rate=3, steps=200)
    train_model(run, choose_device("auto", 1))

    def translate_sources(**options):
        return list(simulflow.load(run.output_directory, **options).generate_traces(SOURCES))

    traces = translate_sources(cap=4)
    assert sum(trace.final == target for trace, target in zip(traces, TARGETS, strict=True)) >= 54
    assert all(b.startswith(a) for trace in traces for a, b in pairwise(trace.outputs))
    for trace in translate_sources(cap=1):
        for read_count, output in enumerate(trace.outputs[:-1], 1):
            assert read_count - 1 <= len(output.split()) <= read_count
    torch_traces = translate_sources(runtime="torch")
    assert sum(a.outputs == b.outputs for a, b in zip(traces, torch_traces, strict=True)) >= 54

import json
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pytest

import simulflow
from simulflow import SimulflowError
from simulflow.models.model import Model
from simulflow.models.settings import BOS, EOS
from simulflow.runtimes.factory import create_network_backend
from simulflow.runtimes.requests import Decode, Edit, Encode, Step
from simulflow.streaming.policy import policy
from simulflow.translation.translator import Translator
from tests.support.cli import fork_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.files import write_lines
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.slow
SOURCES, TARGETS, _ = zip(*generate_reordering_pairs(40, 7), strict=True)
EXAMPLE_PATH = REPOSITORY_ROOT / "examples/my_policy.py"


@pytest.fixture(scope="module")
def backends(trained_models):
    return {name: simulflow.load(trained_models[name]).backend for name in ("fretna", "reta")}


def mock_decoder(monkeypatch, backend, create_step, edit_prob):
    """Answer each decoder pass with `create_step(decode)`, and each edit head with `edit_prob`."""

    def answer_request(request):
        match request:
            case list():
                return list(map(answer_request, request))
            case Edit(decode):
                return create_step(decode), [[edit_prob] * 2] * (len(decode.pieces) - 1)
            case Decode():
                return create_step(request)

    monkeypatch.setattr(backend.runtime, "answer_request", answer_request)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("fretna", {}), ("levt", {}), ("levt", {"bias": 0.3}), ("reta", {}), ("reta", {"beam": 2})],
)
@pytest.mark.parametrize("prefers_eos", [False, True])
@pytest.mark.parametrize("patience", [2, 4])
@pytest.mark.parametrize("mask", [0, 2])
def test_waiting_times_out(backends, monkeypatch, name, settings, prefers_eos, patience, mask):
    """The mock network gives every token a low probability, and may rank `eos` first."""
    backend = backends["reta" if name == "reta" else "fretna"]
    word_ids = backend.tokeniser.encode(["one", "two", "three", "four", "five", "six", "seven"])

    def create_step(decode):
        length = len(decode.pieces)
        best = [[word_ids[(decode.kept + row) % 7], EOS] for row in range(length)]
        if prefers_eos:
            best[-1].reverse()
        return Step(None, best, [[0.02, 0.01]] * length, [0.01] * length, [0.1] * length)

    mock_decoder(monkeypatch, backend, create_step, 0.0)
    translator = Translator.from_backend(
        backend, name, confidence=0.9, patience=patience, mask=mask, **settings
    )
    trace = next(translator.generate_traces(["eins zwei drei vier fünf " * 3]))
    run_lengths = [len(list(run)) for _, run in groupby(["", *trace.outputs[:-1]])]
    assert max(run_lengths) == patience + 1


def test_search_terminates_if_network_always_edits(backends, monkeypatch):
    backend, requests = backends["fretna"], []

    def create_step(decode):
        requests.append(decode)
        length, token_id = len(decode.pieces), backend.common_word_ids[len(requests) % 2]
        return Step(None, [[token_id]] * length, [[1.0]] * length, [0.0] * length, [1.0] * length)

    mock_decoder(monkeypatch, backend, create_step, 1.0)
    final = next(Translator.from_backend(backend).generate_traces(["eins zwei drei"])).final
    assert len(final.split()) <= 18 and len(requests) < 97


@pytest.mark.parametrize("name", ["fretna", "reta"])
def test_output_repeats_phrase_no_more_often_than_source(backends, monkeypatch, name):
    backend = backends[name]
    (token_id,) = backend.tokeniser.encode(["one"])

    def create_step(decode):
        length, count = len(decode.pieces), decode.candidates
        best, probs = [[token_id, EOS][:count]] * length, [[0.9, 0.1][:count]] * length
        return Step(None, best, probs, [0.0] * length, [1.0] * length)

    mock_decoder(monkeypatch, backend, create_step, 0.5)
    finals = Translator.from_backend(backend).translate_lines(["eins zwei drei vier", "eins " * 6])
    assert [len(text.split()) for text in finals] == [5, 8]


@pytest.mark.parametrize("runtime", ["fast", "torch"])
def test_cross_attention_aligns_with_source_words(trained_models, runtime):
    backend = create_network_backend(Model.load(trained_models["reta"]), runtime)
    source = backend.tokeniser.encode(["drei", "acht", "eins", "zehn", "sieht"])
    target = backend.tokeniser.encode(["three", "sees", "eight", "one", "ten"])

    def request_attention(layer):
        memory = yield Encode([*source, EOS])
        return (yield Decode(memory, [BOS, *target[:-1]], attention=layer)).attention

    layers = list(backend.runtime.run_tasks(map(request_attention, [0, 1, -1])))
    assert layers[0].shape == (5, 6) and np.allclose(layers[0].sum(1), 1, atol=1e-3)
    assert np.allclose(layers[1], layers[2]) and not np.allclose(layers[0], layers[1])
    assert ((layers[0] + layers[1]).argmax(1) == [0, 4, 1, 2, 3]).sum() >= 4


@pytest.mark.parametrize("runtime", ["fast", "torch"])
def test_alignatt_only_appends_and_waits_longer_with_more_frames(trained_models, runtime):
    backend, word_counts = create_network_backend(Model.load(trained_models["reta"]), runtime), []
    for frames in (0, 1, 9):
        translator = Translator.from_backend(backend, "alignatt", frames=frames)
        traces = list(translator.generate_traces(SOURCES))
        assert all(new.startswith(old) for trace in traces for old, new in pairwise(trace.outputs))
        word_counts.append(sum(len(trace.outputs[-2].split()) for trace in traces))
    assert word_counts[0] > word_counts[1] > word_counts[2] == 0
    assert [trace.final for trace in traces] == list(translator.translate_lines(SOURCES))


def test_example_policy_has_typed_settings_and_reads_attention(trained_models):
    def generate_traces(**settings):
        name = f"{EXAMPLE_PATH}:focused"
        translator = simulflow.load(trained_models["reta"], policy=name, **settings)
        return list(translator.generate_traces(SOURCES))

    delayed, immediate = generate_traces(share=0), generate_traces(share=1)
    assert sum(trace.final == target for trace, target in zip(delayed, TARGETS, strict=True)) >= 38
    assert not any(trace.outputs[-2] for trace in delayed)
    assert all(trace.outputs[-2] for trace in immediate)
    with pytest.raises(SimulflowError, match="recent must be a whole number"):
        generate_traces(recent=0.5)


def test_stored_policy_runs_only_after_user_has_named_it(trained_models, tmp_path):
    directory, env = tmp_path / "results/model", {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    marker_path = tmp_path / "executed"
    replace(Model.load(trained_models["reta"]), decoding={"policy": "my.py:focused"}).save(
        directory
    )
    write_lines(tmp_path / "my.py", EXAMPLE_PATH.read_text(), f"open({str(marker_path)!r}, 'w')")
    assert "not used before" in fork_cli("translate", directory, env=env, ok=False).err
    assert not marker_path.exists()
    arguments = "translate", directory, "--set", "policy=my.py:focused"
    expected = fork_cli(*arguments, stdin=SOURCES[0], cwd=tmp_path, env=env).out
    assert fork_cli("translate", directory, stdin=SOURCES[0], env=env).out == expected != "\n"


def test_policy_that_revises_committed_tokens_is_rejected(backends):
    @policy(appends=True)
    def revising(state, _):
        yield state.encode()
        return state.source[-1:]

    with pytest.raises(SimulflowError, match="policy revising must return"):
        Translator(backends["reta"], revising.configure()).stream().push("eins zwei")


def test_notes_belong_to_policy_alone(backends):
    observed_notes = []

    @policy()
    def copying(state, _):
        yield state.encode()
        observed_notes.append(dict(state.notes))
        state.notes["history"] = len(state.source)
        return list(state.source)

    Translator(backends["reta"], copying.configure(agreement=2)).stream().push("eins zwei drei")
    assert observed_notes == [{}, {"history": 1}, {"history": 2}]


def test_batched_traces_have_no_durations(trained_models):
    translator = simulflow.load(trained_models["reta"], runtime="torch")
    assert next(translator.generate_traces(SOURCES[:2])).ms is None


def test_trace_size_is_linear_in_line_length(backends):
    lines = [" . ".join(SOURCES * count) for count in (2, 20)]
    traces = Translator.from_backend(backends["fretna"]).generate_traces(lines)
    short, long = (trace.to_json_line() for trace in traces)
    assert len(long) < 11 * len(short) and json.loads(long)["final"].count("one") > 100

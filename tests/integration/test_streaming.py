import json
import os
import pty
import select
import shutil
import subprocess
from functools import cache
from itertools import pairwise

import pytest
import torch

import simulflow
from simulflow.metrics.scores import score_sentences
from simulflow.metrics.sentences import ScoredSentence
from simulflow.translation.translator import Translator
from tests.support.cli import fork_cli, invoke_cli, run_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.files import write_lines
from tests.support.forking import get_forking_python
from tests.support.updates import generate_updates

pytestmark = pytest.mark.slow
SOURCES, TARGETS, _ = zip(*generate_reordering_pairs(100, 99), strict=True)
SYSTEMS = [
    ("fretna", {"confidence": 0.1}),
    ("levt", {}),
    ("reta", {}),
    ("reta", {"beam": 3, "bias": 0.1}),
    ("waitk", {"k": 6}),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@cache
def load_backend(model_directory, runtime):
    return simulflow.load(model_directory, runtime=runtime).backend


def create_translator(models, policy, runtime="fast", **settings):
    return Translator.from_backend(load_backend(models[policy], runtime), policy, **settings)


def generate_traces(models, policy, sources=SOURCES, **settings):
    return list(create_translator(models, policy, **settings).generate_traces(sources))


def generate_finals(models, policy, sources=SOURCES, **settings):
    return [trace.final for trace in generate_traces(models, policy, sources, **settings)]


def score_traces(traces):
    return score_sentences(map(ScoredSentence.from_trace, traces), "en")


def count_correct(traces):
    return sum(trace.final == target for trace, target in zip(traces, TARGETS, strict=True))


@pytest.mark.parametrize(("policy", "settings"), SYSTEMS)
def test_every_system_learns_to_reorder(trained_models, policy, settings):
    assert count_correct(generate_traces(trained_models, policy, **settings)) >= 95


def test_fretna_revises_its_guess_in_place(trained_models):
    revised, unrevised = (
        generate_traces(trained_models, "fretna", confidence=0, revise_above=threshold)
        for threshold in (0.5, 1)
    )
    assert count_correct(revised) >= 90 and count_correct(unrevised) < 50
    scores = score_traces(revised)
    assert 0 < scores["ncne_rev"] < 0.7 * scores["ne"]


@pytest.mark.parametrize(("policy", "settings"), SYSTEMS)
def test_outputs_are_independent_of_later_words(trained_models, policy, settings):
    sources = ["eins zwei drei sieht", "eins zwei drei vier hört"]
    first, second = generate_traces(trained_models, policy, sources, **settings)
    assert first.outputs[:3] == second.outputs[:3]


def test_command_and_python_give_equal_traces(trained_models, tmp_path):
    directory, trace_path = trained_models["fretna"], tmp_path / "trace"
    source = "\r\n".join(SOURCES)
    invoke_cli("translate", directory, "--trace", trace_path, "--threads", 2, stdin=source)
    expected = [json.loads(line)["outputs"] for line in trace_path.read_text().splitlines()]
    stream = simulflow.load(directory, threads=1).stream()
    for words, outputs in zip(map(str.split, SOURCES), expected, strict=True):
        actual = [stream.push(word, count == len(words)) for count, word in enumerate(words, 1)]
        assert actual == outputs
    assert generate_traces(trained_models, "fretna", SOURCES[7:8])[0].outputs == expected[7]
    stream.push(SOURCES[0])
    assert stream.push("", last=True) == TARGETS[0]


@pytest.mark.parametrize("runtime", ["torch", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(("policy", "settings"), [*SYSTEMS, ("waitk", {"k": 2})])
def test_batched_streams_equal_single_streams(trained_models, policy, settings, runtime):
    translator = create_translator(trained_models, policy, runtime, **settings)
    for trace in list(translator.generate_traces([*SOURCES[:20], ""])):
        assert trace.outputs == next(translator.generate_traces([trace.source])).outputs


def test_process_pool_preserves_line_order(trained_models, tmp_path):
    source_path = write_lines(tmp_path / "source", *SOURCES * 7)
    output = fork_cli("translate", trained_models["fretna"], stdin=source_path).out
    assert output.splitlines() == generate_finals(trained_models, "fretna") * 7


def test_generic_cpu_gives_equal_translations(trained_models):
    env = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    output = run_cli("translate", trained_models["reta"], stdin="\n".join(SOURCES), env=env).out
    assert output.splitlines() == generate_finals(trained_models, "reta")


def test_wait_k_writes_one_word_per_source_word(trained_models):
    for trace in generate_traces(trained_models, "waitk", k=2):
        word_counts = [len(text.split()) for text in trace.outputs[:-1]]
        assert word_counts == list(range(len(word_counts)))
        assert all(new.startswith(old) for old, new in pairwise(trace.outputs))


@pytest.mark.parametrize("policy", ["fretna", "levt", "reta"])
def test_stabilisers_reduce_erasure(trained_models, policy):
    def measure_erasure(**settings):
        traces = generate_traces(trained_models, policy, **{"confidence": 0} | settings)
        return score_traces(traces)["ne"]

    baseline = measure_erasure()
    assert baseline > 0 == measure_erasure(agreement=2)
    for settings in ({"mask": 2}, {"dynamic_mask": 3}, {"confidence": 0.6}):
        assert measure_erasure(**settings) < baseline
    biases = {"deletion_bias": 60, "placeholder_bias": 60} if policy == "fretna" else {"bias": 0.6}
    assert measure_erasure(**biases) < baseline / 3


def test_verified_prefix_gives_result_of_greedy_search(trained_models):
    expected = create_translator(trained_models, "reta", confidence=0).translate_lines(SOURCES)
    assert generate_finals(trained_models, "reta", confidence=0) == list(expected)


@pytest.mark.parametrize("policy", ["fretna", "reta", "waitk"])
def test_sentences_in_one_line_are_translated_independently(trained_models, policy):
    translator = create_translator(trained_models, policy)
    sentences = [f"{source} ." for source, _, _ in generate_reordering_pairs(4, 5)]
    *finals, line_final = generate_finals(trained_models, policy, [*sentences, " ".join(sentences)])
    assert line_final == " ".join(finals)
    *finals, line_final = translator.translate_lines([*sentences, " ".join(sentences)])
    assert line_final == " ".join(finals)


def test_line_above_source_limit_is_split_at_sentence_boundaries(trained_models):
    sentence = f"{SOURCES[0]} ."
    final, line_final = generate_finals(trained_models, "fretna", [sentence, f"{sentence} " * 60])
    assert line_final.endswith(" ".join([final] * 40))


@pytest.mark.parametrize("policy", ["fretna", "reta", "waitk"])
def test_wrong_tentative_words_do_not_affect_committed_translation(trained_models, policy):
    translator = create_translator(trained_models, policy)
    for source, target, _ in generate_reordering_pairs(5, 3):
        first, *rest = source.split()
        wrong = ["zehn" if first != "zehn" else "eins", "neun", "acht", "sieben"]
        steps = [([], wrong, False), ([], [first], False), ([first], rest, False), (rest, [], True)]
        updates = list(map(translator.create_timed_stream().push_update, generate_updates(steps)))
        assert bool(updates[0].tentative) != translator.decoding.append_only
        assert updates[-1].committed == [(target, 2, 4)]


@pytest.mark.parametrize("policy", ["fretna", "reta", "waitk"])
def test_each_unusual_line_gives_one_output_line(trained_models, policy):
    unusual_lines = ["", "नमस्ते 世界 ▁", "😀 🎉", "\u200b", "a\u2028b\x0cc\rd", "x" * 100_000]
    unusual_lines.append("eins zwei " * 2500)
    lines = [line for unusual_line in unusual_lines for line in (unusual_line, SOURCES[0])]
    output = invoke_cli("translate", trained_models[policy], stdin="\n".join(lines)).out
    assert len(output.splitlines()) == output.count("\n") == len(lines)
    assert output.splitlines()[0] == ""
    assert set(output.splitlines()[1::2]) == set(
        generate_finals(trained_models, policy, SOURCES[:1])
    )


def test_command_parses_settings_and_reports_invalid_input(trained_models):
    command = "translate", trained_models["fretna"]
    assert invoke_cli(*command, "--set", "confidence=1e-3", stdin=SOURCES[0]).out.strip()
    for name in ("beam", "threads"):
        error = invoke_cli(*command, "--set", f"{name}=2", ok=False).err
        assert f"fretna has no setting '{name}'" in error
    assert "line 2: not UTF-8" in invoke_cli(*command, stdin=b"a\n\xff\n", ok=False).err


def test_trace_option_does_not_overwrite_inputs(trained_models, tmp_path):
    directory = shutil.copytree(trained_models["fretna"], tmp_path / "model")
    config_path, source_path = directory / "model.json", write_lines(tmp_path / "de", *SOURCES)
    config, command = config_path.read_bytes(), ("translate", directory, "--trace")
    assert "another name" in invoke_cli(*command, config_path, ok=False).err
    assert "standard input" in fork_cli(*command, source_path, stdin=source_path, ok=False).err
    assert config_path.read_bytes() == config
    assert source_path.read_text().splitlines() == list(SOURCES)


def test_live_mode_translates_before_line_ends(trained_models):
    controller, terminal = pty.openpty()
    arguments = "translate", trained_models["fretna"], "--live"
    process = subprocess.Popen(
        [get_forking_python(), "-m", "simulflow", *arguments],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
    )

    def wait_for_output(expected):
        received = b""
        while expected not in received:
            assert select.select([controller], [], [], 60)[0], received
            received += os.read(controller, 4096)

    try:
        wait_for_output(b"\x1b[?25l")  # Hides the cursor.
        os.write(controller, b"siebx\x7fen ")
        wait_for_output(b"seven")
        os.write(controller, b"zwei sieht\n")
        wait_for_output(b"seven sees two")
        os.write(controller, b"\x04")
        assert process.wait(60) == 0
    finally:
        process.kill()
    output = invoke_cli(*arguments, stdin=f"{SOURCES[0]} \r\n\n{SOURCES[1]}").out
    assert output == f"{TARGETS[0]}\n\n{TARGETS[1]}\n"

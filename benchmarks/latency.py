"""Time per source word on one thread, tokenising included, against re-translation by CTranslate2
and fairseq.

The peers get random weights of the same shape, and write as many tokens for each prefix as our
model displays. At the large size ours has random weights too: it computes every request that the
trained model made, and the policy receives the trained model's responses.

For AVX2 on both sides, set NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= CT2_FORCE_CPU_ISA=AVX2
ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2. Without the empty list of features, Numba
keeps using those of the real CPU.
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter

import numpy as np
from common import BENCHMARKS_DIRECTORY, DATA_DIRECTORY

import simulflow
from simulflow.models.model import Model
from simulflow.models.settings import SENTENCEPIECE_FILENAME, Architecture
from simulflow.models.transformer import TransformerNetwork
from simulflow.runtimes.fast_runtime import FastRuntime
from simulflow.runtimes.requests import Edit, Encode
from simulflow.text.lines import read_lines
from simulflow.translation.translator import Translator

LARGE_ARCHITECTURE, LARGE_VOCABULARY_SIZE = Architecture(512, 8, 2048, 6, 6), 32_000


def time_pushes(translator: Translator, sentences: list[str]) -> tuple[list[float], list[str]]:
    """Return the milliseconds of each `push`, and its output."""
    stream, times, outputs = translator.stream(), [], []
    for words in map(str.split, sentences):
        for count, word in enumerate(words, 1):
            start_time = perf_counter()
            outputs.append(stream.push(word, last=count == len(words)))
            times.append(1000 * (perf_counter() - start_time))
    return times, outputs


def time_large_model(
    translator: Translator, large_model: Model, sentences: list[str]
) -> list[float]:
    runtime, responses = translator.backend.runtime, []
    answer_trained, answer_large = runtime.answer_request, FastRuntime(large_model).answer_request
    runtime.answer_request = lambda request: (
        responses.append(answer_trained(request)) or responses[-1]
    )
    time_pushes(translator, sentences)
    recorded = iter(responses)

    def replay_response(request):
        large_response, trained_response = answer_large(request), next(recorded)
        if isinstance(request, Edit):
            if trained_response[1].computed is not None:  # The edit layer runs only if it is read.
                len(large_response[1])
            return trained_response[0]._replace(cache=large_response[0].cache), trained_response[1]
        return (
            large_response
            if isinstance(request, Encode)
            else trained_response._replace(cache=large_response.cache)
        )

    runtime.answer_request = replay_response
    times = time_pushes(translator, sentences)[0]
    del runtime.answer_request
    return times


def run_peer(environment: Path, script: str, job: dict) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as directory:
        command = [environment / "bin/python", BENCHMARKS_DIRECTORY / "peers" / script, directory]
        return json.loads(subprocess.check_output(command, input=json.dumps(job), text=True))


def print_report(
    title: str, simulflow_times_ms: list[float], peers: dict[str, list[float]]
) -> None:
    def summarise_times(times: list[float]) -> np.ndarray:
        return np.array([np.mean(times), *np.percentile(times, [50, 99])])

    print(f"{title}: mean, median and 99th percentile in ms")
    for name, times in {"simulflow": simulflow_times_ms, **peers}.items():
        summary = summarise_times(times)
        ratios = " ".join(
            f"{ratio:6.1f}x" for ratio in summary / summarise_times(simulflow_times_ms)
        )
        print(f"  {name:<22}", *(f"{value:8.2f}" for value in summary), ratios, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--peers", type=Path, help="an environment with ctranslate2 and sentencepiece"
    )
    parser.add_argument("--fairseq", type=Path, help="an environment with fairseq")
    arguments = parser.parse_args()
    model = Model.load(arguments.model)
    translator = simulflow.load(arguments.model)
    weights = TransformerNetwork(model.kind, LARGE_ARCHITECTURE, LARGE_VOCABULARY_SIZE).state_dict()
    large_model = replace(
        model, architecture=LARGE_ARCHITECTURE, weights={k: v.numpy() for k, v in weights.items()}
    )
    lines = list(read_lines(DATA_DIRECTORY / "multi30k/test_2016_flickr.de.gz"))
    sorted_lines = sorted(lines, key=lambda line: -len(line.split()))
    for name, sentences, large_count in (
        ("typical", lines[:60], 12),
        ("longest", sorted_lines[:15], 3),
    ):
        for architecture, vocabulary_size in (
            (model.architecture, model.vocabulary.size),
            (LARGE_ARCHITECTURE, LARGE_VOCABULARY_SIZE),
        ):
            selected = sentences[:large_count] if architecture is LARGE_ARCHITECTURE else sentences
            times, outputs = time_pushes(translator, selected)
            prefixes = [
                " ".join(words[:count])
                for words in map(str.split, selected)
                for count in range(1, len(words) + 1)
            ]
            lengths = [len(model.vocabulary.encode(output.split())) for output in outputs]
            job = {
                **asdict(architecture),
                "vocabulary_size": vocabulary_size,
                "sentencepiece_path": str(arguments.model / SENTENCEPIECE_FILENAME),
            }
            job["prefixes"] = list(zip(prefixes, lengths, strict=True))
            peers = (
                run_peer(arguments.peers, "ctranslate2_latency.py", job) if arguments.peers else {}
            )
            if arguments.fairseq and architecture is not LARGE_ARCHITECTURE:
                peers |= run_peer(arguments.fairseq, "fairseq_latency.py", job)
            if architecture is LARGE_ARCHITECTURE:
                times = time_large_model(translator, large_model, selected)
            mean_length = len(times) / len(selected)
            title = f"width {architecture.width}, {name} sentences ({mean_length:.0f} words)"
            print_report(title, times, peers)


if __name__ == "__main__":
    main()

"""Each pretrained family, as a tiny model of the real class, against transformers' `generate()`."""

import gc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers

from simulflow.models.model import Model
from simulflow.models.pretrained.network import PretrainedNetwork
from simulflow.models.settings import BOS, EOS
from simulflow.runtimes import pretrained
from simulflow.runtimes.factory import create_network_backend
from simulflow.runtimes.requests import Decode, Encode
from simulflow.translation.translator import Translator
from tests.support.corpora import generate_reordering_pairs
from tests.support.tiny_pretrained import (
    FAMILIES,
    get_auto_class,
    save_tiny_model,
    short_outputs,  # noqa: F401
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_outputs")]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
each_family = pytest.mark.parametrize("family", FAMILIES)
each_device = pytest.mark.parametrize("runtime", ["torch", pytest.param("cuda", marks=needs_gpu)])
SOURCES = ["eins zwei sieht", "zehn sucht"]


@pytest.fixture(scope="module")
def load_model(tmp_path_factory):
    @cache
    def load(family):
        prompt = "translate: " if family in ("MT5", "UMT5") else ""
        return Model.from_name(
            save_tiny_model(family, tmp_path_factory.mktemp(family)), ("de", "en"), prompt
        )

    return load


@pytest.fixture
def create_backend(load_model, monkeypatch):
    def create_family_backend(family, runtime="torch", dtype=torch.float32):
        monkeypatch.setattr(pretrained, "select_dtype", lambda _: dtype)
        return replace(create_network_backend(load_model(family), runtime), is_in_vocabulary=None)

    return create_family_backend


def generate_greedily(backend, source, dtype):
    """Return `generate()`'s tokens on a new copy of the model, and their log-probabilities."""
    vocabulary, device = backend.tokeniser, backend.runtime.device
    template, token_ids = vocabulary.template, [*vocabulary.encode(source.split()), EOS]
    network = get_auto_class(vocabulary.config).from_pretrained(
        vocabulary.reference.directory, dtype=dtype, attn_implementation="eager"
    )
    network.generation_config = transformers.GenerationConfig(
        max_new_tokens=vocabulary.get_max_output_length(len(token_ids)),
        suppress_tokens=vocabulary.forbidden_ids.tolist(),
        eos_token_id=sorted(vocabulary.stop_ids),
        pad_token_id=0,
        decoder_start_token_id=template.decoder_start_ids[0]
        if template.decoder_start_ids
        else None,
        return_dict_in_generate=True,
        output_scores=True,
    )
    prompt = (
        template.prefix_ids + vocabulary.to_native_source(token_ids, False) + template.suffix_ids
    )
    inputs = {"input_ids": prompt, "attention_mask": [1] * len(prompt)}
    inputs |= (
        {"decoder_input_ids": template.decoder_start_ids} if template.decoder_start_ids else {}
    )
    result = network.to(device).generate(
        **{name: torch.tensor([row], device=device) for name, row in inputs.items()}
    )
    tokens = result.sequences[0, len(template.decoder_start_ids or prompt) :].tolist()
    return tokens, torch.cat(result.scores).float().log_softmax(-1).cpu().numpy()


def convert_tokens(vocabulary, tokens):
    return [EOS if token in vocabulary.stop_ids else EOS + 1 + token for token in tokens]


def score_incrementally(vocabulary, source, token_ids):
    """A task that returns the log-probabilities of `token_ids`, with one decoder pass for each."""
    memory = yield Encode([*vocabulary.encode(source.split()), EOS])
    cache, probs = None, []
    for index, (previous, token_id) in enumerate(zip([BOS, *token_ids], token_ids, strict=False)):
        step = yield Decode(memory, [previous], cache, index, 1, [token_id])
        cache, probs = step.cache, probs + step.following
    return np.log(probs)


@each_device
@each_family
def test_batched_streams_end_in_the_output_of_generate(create_backend, family, runtime):
    backend = create_backend(family, runtime)
    vocabulary, translator = backend.tokeniser, Translator.from_backend(backend, bias=0)
    outputs = [generate_greedily(backend, source, torch.float32)[0] for source in SOURCES]
    expected = [vocabulary.decode(convert_tokens(vocabulary, tokens)) for tokens in outputs]
    assert any(expected)
    assert [
        translator.split_words(trace.final) for trace in translator.generate_traces(SOURCES)
    ] == expected


@pytest.mark.parametrize("family", ["T5", "chat"])
def test_the_default_bias_does_not_change_a_finished_sentence(create_backend, family):
    backend, sources = (
        create_backend(family),
        [source for source, *_ in generate_reordering_pairs(4, 1)],
    )
    offline = list(Translator.from_backend(backend).translate_lines(sources))
    default, biased = (
        [
            trace.final
            for trace in Translator.from_backend(backend, confidence=0, **changes).generate_traces(
                sources
            )
        ]
        for changes in ({"bias": 1}, {"bias": 1, "final_bias": 1})
    )
    assert default == offline != biased


@each_device
@each_family
def test_bfloat16_matches_generate(create_backend, family, runtime):
    """Without a cache, recurrent layers run another kernel, which rounds differently."""
    backend = create_backend(family, runtime, torch.bfloat16)
    assert backend.runtime.decoder.network.dtype == torch.bfloat16
    vocabulary = backend.tokeniser
    tokens, scores = generate_greedily(backend, SOURCES[0], torch.bfloat16)
    task = score_incrementally(vocabulary, SOURCES[0], [EOS + 1 + token for token in tokens])
    expected = scores[range(len(tokens)), tokens]
    assert next(backend.runtime.run_tasks([task])) == pytest.approx(expected, abs=0.1)


@each_family
def test_int8_agrees_with_float32(create_backend, family):
    def score_target(vocabulary):
        target = vocabulary.encode_target(["one", "sees", "two"])
        memory = yield Encode([*vocabulary.encode(SOURCES[0].split()), EOS])
        first = yield Decode(memory, [BOS, *target], None, 0, 1, [*target, EOS], -1)
        repeated = yield Decode(memory, target[1:], first.cache, 2, 1, [*target[2:], EOS])
        assert repeated.following == pytest.approx(first.following[2:], rel=0.1)
        return np.log(first.following), first.attention

    backends = (create_backend(family, runtime) for runtime in ("torch", "fast"))
    exact, fast = (next(b.runtime.run_tasks([score_target(b.tokeniser)])) for b in backends)
    # The error must be small against the spread of the log-probabilities, which varies by family.
    assert np.abs(exact[0] - fast[0]).mean() < min(0.2, 0.1 * np.std(exact[0]))
    assert np.abs(exact[1] - fast[1]).mean() < 0.02 < exact[1].max()


@pytest.mark.parametrize("family", ["M2M100", "gemma3n", "qwen3_5"])
def test_a_bfloat16_checkpoint_is_quantised(load_model, create_backend, tmp_path, family):
    vocabulary = load_model(family).vocabulary
    network = get_auto_class(vocabulary.config).from_pretrained(vocabulary.reference.directory)
    network.to(torch.bfloat16).save_pretrained(tmp_path)
    vocabulary.reference.load_component("AutoTokenizer").save_pretrained(tmp_path)
    backends = (
        create_backend(family),
        create_network_backend(Model.from_name(str(tmp_path), ("de", "en"))),
    )
    target = vocabulary.encode_target(["one", "sees", "two"])
    exact, fast = (
        next(backend.runtime.run_tasks([score_incrementally(vocabulary, SOURCES[0], target)]))
        for backend in backends
    )
    assert np.abs(exact - fast).mean() < 0.25


@each_device
@pytest.mark.parametrize("family", ["T5", "chat"])
def test_finished_streams_release_their_cache_rows(create_backend, family, runtime):
    backend = create_backend(family, runtime)
    sources = [source for source, *_ in generate_reordering_pairs(3, 1)]
    gc.disable()
    try:
        list(Translator.from_backend(backend).generate_traces(sources))
        pool, latest = backend.runtime.decoder.self_pool.pool, backend.runtime.latest_cache
        used_count = (
            pool.data.shape[1] - 1 - len(pool.free_indices) - sum(map(len, pool.released_indices))
        )
    finally:
        gc.enable()
    assert used_count <= (2 * len(latest.token_ids) if latest else 0)


@pytest.mark.parametrize("family", ["M2M100", "Marian", "chat"])
def test_fine_tuning_runs_in_bfloat16(load_model, family):
    vocabulary = load_model(family).vocabulary
    network = PretrainedNetwork(vocabulary, {}, lora=0, dropout=0.0)
    pair = [[*vocabulary.encode(["eins"]), EOS]], [vocabulary.encode_target(["one"])]
    expected = network.compute_logits(*pair)[0].detach()
    network.cast(torch.bfloat16)
    logits = network.compute_logits(*pair)[0].detach()
    assert logits.dtype == torch.bfloat16
    assert (logits - expected).abs().mean() < 0.1 * expected.std()

"""Greedy re-translation with CTranslate2. Reads a job from latency.py, and prints the times."""

import json
import sys

import ctranslate2
import numpy as np
from retranslate import time_prefixes

job, model_directory, rng = json.load(sys.stdin), sys.argv[1], np.random.default_rng(0)
width, feed_forward = job["width"], job["feed_forward"]


def create_random_matrix(*shape):
    return rng.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)


def initialise_block(block, *linears):
    block.layer_norm.gamma, block.layer_norm.beta = (
        np.ones(width, np.float32),
        np.zeros(width, np.float32),
    )
    for linear, shape in linears:
        linear.weight = create_random_matrix(*shape)


spec = ctranslate2.specs.TransformerSpec.from_config(
    (job["encoder_layers"], job["decoder_layers"]), job["heads"]
)
spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = create_random_matrix(
    job["vocabulary_size"], width
)
initialise_block(spec.encoder)
initialise_block(spec.decoder, (spec.decoder.projection, (job["vocabulary_size"], width)))
for layer in [*spec.encoder.layer, *spec.decoder.layer]:
    initialise_block(
        layer.ffn,
        (layer.ffn.linear_0, (feed_forward, width)),
        (layer.ffn.linear_1, (width, feed_forward)),
    )
    for name, factors in (("self_attention", (3, 1)), ("attention", (1, 2, 1))):
        if block := getattr(layer, name, None):
            initialise_block(
                block, *zip(block.linear, ((n * width, width) for n in factors), strict=True)
            )
tokens = ["<blank>", "<unk>", "<s>", "</s>", *map(str, range(4, job["vocabulary_size"]))]
token_ids = {token: token_id for token_id, token in enumerate(tokens)}
spec.register_source_vocabulary(tokens)
spec.register_target_vocabulary(tokens)
spec.validate()
spec.optimize()
spec.save(model_directory)


def measure_times(precision):
    translator = ctranslate2.Translator(model_directory, compute_type=precision, intra_threads=1)

    def translate(source, length):
        limits = {"min_decoding_length": length, "max_decoding_length": length}
        (result,) = translator.translate_batch(
            [[tokens[token_id] for token_id in source]], beam_size=1, **limits
        )
        return [token_ids[token] for token in result.hypotheses[0]]

    return time_prefixes(job, translate)


print(
    json.dumps(
        {f"CTranslate2 {precision}": measure_times(precision) for precision in ("float32", "int8")}
    )
)

"""Validates a network by streaming dev sentences. The loss can fall while the output collapses."""

import math
from itertools import pairwise
from pathlib import Path

from simulflow.base.tables import read_table
from simulflow.metrics.quality import compute_corpus_bleu
from simulflow.models.kinds import KINDS
from simulflow.models.model import Model
from simulflow.runtimes.factory import create_network_backend
from simulflow.runtimes.options import RuntimeName
from simulflow.text.words import split_words
from simulflow.translation.translator import Translator

MAX_SENTENCES, MAX_PRETRAINED_SENTENCES = 400, 50


def validate_model(
    dev_path: Path, language: str, threads: int, model: Model, runtime: RuntimeName = "fast"
) -> dict[str, float]:
    """Return BLEU and signs of collapse, for evenly spaced sentences of the dev set."""
    sources, references, *_ = read_table(dev_path).to_pydict().values()
    pairs = [pair for pair in zip(sources, references, strict=True) if all(pair)]
    max_count = MAX_PRETRAINED_SENTENCES if KINDS[model.kind].is_pretrained else MAX_SENTENCES
    sources, references = zip(*pairs[:: math.ceil(len(pairs) / max_count)], strict=True)
    translator = Translator.from_backend(create_network_backend(model, runtime, threads))
    traces = translator.generate_traces(sources, keep_outputs=False)
    outputs = [trace.final for trace in traces]
    words = [split_words(output) for output in outputs]
    word_count = sum(map(len, words))
    return {
        "bleu": compute_corpus_bleu(outputs, references, language),
        "length_ratio": word_count / sum(len(split_words(reference)) for reference in references),
        "empty_share": outputs.count("") / len(outputs),
        "repetition": sum(a == b for row in words for a, b in pairwise(row)) / max(1, word_count),
    }

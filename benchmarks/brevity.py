"""Compare `brevity` with a length penalty at equal output length, by the recall of the reference's
content words, on the dev lines of Zhao et al. (2021).

One beam search scores an end token after every hypothesis, and so gives the best translation for
any penalty. Content words are all words except the 100 most frequent in the references.
"""

import argparse
import math
from collections import Counter
from pathlib import Path

import numpy as np
from common import DATA_DIRECTORY

import simulflow
from simulflow.runtimes.requests import Decode, Encode, Task
from simulflow.streaming.processors import StyleSettings
from simulflow.style.incremental import IncrementalRewriter
from simulflow.style.rewriter import Rewriter
from simulflow.text.words import join_words, tokenise_text


def list_words(text: str) -> list[str]:
    return [token for token in tokenise_text(text) if token[0].isalnum()]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("style", type=Path)
parser.add_argument("--brevity", type=float, default=0.85)
parser.add_argument("--beam", type=int, default=5)
parser.add_argument("--every", type=int, default=3, help="use only every nth line")
arguments = parser.parse_args()
sources, references = (
    (DATA_DIRECTORY / f"interpretation/clean-translation/test.{code}").read_text().split("\n")[:300]
    for code in ("de", "en")
)
word_counts = Counter(word for text in references for word in list_words(text))
function_words = {word for word, _ in word_counts.most_common(100)}
sources, references = sources[:: arguments.every], references[:: arguments.every]
translator = simulflow.load(arguments.model, languages=("de", "en"))
backend = translator.backend


def search_hypotheses(source: str) -> Task[list[tuple[float, str]]]:
    """Return (log-probability, text) for each hypothesis in the beam, as if it ended there."""
    source_ids = [*backend.tokeniser.encode(source.split()), backend.eos]
    memory, beam, hypotheses = (yield Encode(source_ids)), [(0.0, [], None)], []
    while beam and len(beam[0][1]) < 2 * len(source_ids):
        steps = yield [
            Decode(
                memory, ids[-1:] or [backend.bos], cache, len(ids), arguments.beam, [backend.eos]
            )
            for _, ids, cache in beam
        ]
        candidates = []
        for (score, ids, _), step in zip(beam, steps, strict=True):
            text = join_words(backend.tokeniser.decode(ids))
            hypotheses.append((score + math.log(step.following[0] + 1e-30), text))
            for token_id, prob in zip(step.best[0], step.probs[0], strict=True):
                candidates.append((score + math.log(prob + 1e-30), [*ids, token_id], step.cache))
        candidates.sort(key=lambda candidate: -candidate[0])
        if candidates[0][1][-1] == backend.eos:
            break
        beam = [entry for entry in candidates if entry[1][-1] != backend.eos][: arguments.beam]
    return hypotheses


def select_translations(penalty: float) -> list[str]:
    """Return the best hypothesis of each source, with `penalty` subtracted per word."""
    return [
        max(hypotheses, key=lambda entry: entry[0] - penalty * len(entry[1].split()))[1]
        for hypotheses in hypotheses_by_source
    ]


def shorten_incrementally(text: str) -> str:
    incremental = IncrementalRewriter(rewriter, StyleSettings(brevity=arguments.brevity), False)
    words = text.split()
    for count in range(1, len(words)):
        incremental.rewrite_prefix(" ".join(words[:count]), is_complete=False)
    return incremental.rewrite_prefix(text, is_complete=True)


def count_content_words(text: str) -> Counter[str]:
    return Counter(word for word in list_words(text) if word not in function_words)


def measure_length(texts: list[str]) -> int:
    return len(" ".join(texts).split())


def measure_length_and_recall(texts: list[str]) -> tuple[float, float]:
    """Return the length relative to the baseline, and the content word recall in percent."""
    expected = list(map(count_content_words, references))
    pairs = zip(map(count_content_words, texts), expected, strict=True)
    match_count = sum((actual & counts).total() for actual, counts in pairs)
    recall = 100 * match_count / sum(counts.total() for counts in expected)
    return measure_length(texts) / measure_length(baseline), recall


rewriter = Rewriter.load(arguments.style)
hypotheses_by_source = list(backend.runtime.run_tasks(map(search_hypotheses, sources)))
outputs = [select_translations(penalty) for penalty in np.linspace(-5, 2, 141)]
# Both methods start from the beam output whose length is closest to that of greedy search.
greedy_length = measure_length(list(translator.translate_lines(sources)))
baseline = min(outputs, key=lambda texts: abs(measure_length(texts) - greedy_length))
curve = sorted(map(measure_length_and_recall, outputs))
for name, texts in (
    ("no brevity", baseline),
    ("style apply", [result.text for result in rewriter.rewrite(baseline, arguments.brevity)]),
    ("on a system", list(map(shorten_incrementally, baseline))),
):
    length, recall = measure_length_and_recall(texts)
    penalty_recall = np.interp(length, *zip(*curve, strict=True))
    print(
        f"{name}: length {length:.3f}, content words {recall:.1f}%; "
        f"with a penalty {penalty_recall:.1f}%"
    )

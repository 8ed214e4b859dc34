"""Evaluate style models on the official translations of Zhao et al. (2021), lines 301-1051: the
gain against the interpreter, the style profile and the rewriting speed. A Japanese model is
evaluated on the test set of Zhao et al. (2024)."""

import argparse
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import DATA_DIRECTORY, SIMULFLOW_COMMAND, measure_command

from simulflow.corpus.settings import Layout
from simulflow.metrics import scores
from simulflow.metrics.builtin import METRICS
from simulflow.metrics.metric import MetricStatistics
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.settings import ScoringSettings
from simulflow.metrics.significance import estimate_differences
from simulflow.style.data import read_profile_rows
from simulflow.style.profile import compute_style_profile
from simulflow.style.rewriter import Rewriter
from simulflow.text.words import TOKEN_PATTERN, join_words


def strip_punctuation(text: str) -> str:
    return join_words(token for token in TOKEN_PATTERN.findall(text) if token[0].isalnum())


def score_texts(
    texts: list[str], transform: Callable[[str], str]
) -> tuple[scores.ScoreSummary, MetricStatistics]:
    pairs = zip(texts, spoken, strict=True)
    return scores.evaluate_sentences(
        [
            ScoredSentence(transform(text), (transform(reference),), 1, [])
            for text, reference in pairs
        ],
        ScoringSettings(language),
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", type=Path, nargs="+", help="style models; the first is timed")
parser.add_argument("--sentences", type=int, nargs="*", default=[20_000, 200_000])
parser.add_argument("--sample", type=int, default=0, help="the number of rewrites to print")
arguments = parser.parse_args()
language = Rewriter.load(arguments.models[0]).language
if language == "ja":
    layout = Layout(columns=["offline_tgt", "interpreter", "eng_src"])
    rows = read_profile_rows([DATA_DIRECTORY / "interpretation/naist-en-ja.test.tsv"], layout)
    written, spoken, sources = map(list, zip(*rows, strict=True))
else:
    written, spoken, sources = (
        (DATA_DIRECTORY / f"interpretation/clean-{name}").read_text().split("\n")[300:1051]
        for name in ("translation/test.en", "interpretation/test.en", "translation/test.de")
    )
for model_path in arguments.models:
    rewritten = [result.text for result in Rewriter.load(model_path).rewrite(written)]
    for trait in compute_style_profile(
        [*zip(written, spoken, sources, strict=True)], Rewriter.load(model_path)
    ):
        print(trait.title, *(f"{value:.2f}" for value in trait.values.values()), sep="\t")
    pairs = zip(written, rewritten, strict=True)
    changed = [
        pair for pair in pairs if len({strip_punctuation(text).lower() for text in pair}) > 1
    ]
    print(f"words change in {len(changed)} of {len(written)} lines")
    for pair in random.Random(2).sample(changed, min(arguments.sample, len(changed))):
        print(*pair, "", sep="\n")
    for title, transform in (("with punctuation", str), ("without punctuation", strip_punctuation)):
        (_, after), (summary, before) = (
            score_texts(texts, transform) for texts in (rewritten, written)
        )
        gains = estimate_differences([after], [before], METRICS)
        for name in ("bleu", "chrf"):
            print(
                f"{model_path}, {title}: {name} {summary.get_value(name):.2f}",
                "{:+.2f} [{:.2f}, {:.2f}]".format(*gains[name]),
            )

for sentence_count in arguments.sentences:
    lines = (written * (sentence_count // len(written) + 1))[:sentence_count]
    with tempfile.TemporaryFile("w+") as file:
        print(*lines, sep="\n", file=file, flush=True)
        file.seek(0)
        usage = measure_command(
            *SIMULFLOW_COMMAND, "style", "apply", arguments.models[0], stdin=file
        )
    rewriter, start_time = Rewriter.load(arguments.models[0]), time.process_time()
    for start in range(0, sentence_count, 1000):
        rewriter.rewrite(lines[start : start + 1000])
    single_thread_rate = sentence_count / (time.process_time() - start_time)
    print(
        f"{sentence_count} sentences: command {sentence_count / usage.seconds:.0f}/s ({usage}), "
        f"one thread {single_thread_rate:.0f}/s"
    )

"""A pretrained T5 with untuned settings on one thread: streaming quality beside its own offline
decoding, and time per source word beside re-translation by CTranslate2 in int8.

The two alternate sentence by sentence, and both are timed in CPU time, so that
other load on the machine affects the ratio little.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import sacrebleu
from common import BENCHMARKS_DIRECTORY, DATA_DIRECTORY

import simulflow
from simulflow.base.hub import resolve_snapshot
from simulflow.base.settings import parse_assignments
from simulflow.metrics.quality import compute_corpus_bleu
from simulflow.metrics.scores import score_sentences
from simulflow.metrics.sentences import ScoredSentence
from simulflow.text.languages import get_english_name
from simulflow.text.lines import read_lines

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("langs", nargs=2)
parser.add_argument("--sentences", type=int, default=200, help="spread evenly over the text")
parser.add_argument("--first", type=int, default=1, help="the index of the first sentence")
parser.add_argument("--timed", type=int, default=30, help="the number of timed sentences")
parser.add_argument("--peers", type=Path, help="an environment with ctranslate2 and transformers")
parser.add_argument("--set", action="append", help="a decoding setting, as bias=0")
parser.add_argument("--scores", action=argparse.BooleanOptionalAction, default=True)
arguments = parser.parse_args()
source, target = arguments.langs

_, *lines = read_lines(DATA_DIRECTORY / f"speech/text/europarl-st.{source}-{target}.tsv.gz")
rows = [line.split("\t")[-2:] for line in lines]
rows = rows[arguments.first :: len(rows) // arguments.sentences][: arguments.sentences]
sources, references = zip(*rows, strict=True)
settings = parse_assignments(arguments.set)
translator = simulflow.load(arguments.model, languages=arguments.langs, **settings)

if arguments.peers:
    prompt = f"translate {get_english_name(source)} to {get_english_name(target)}: "
    script = BENCHMARKS_DIRECTORY / "peers/ctranslate2_pretrained.py"
    our_times, peer_times = [], []
    translator.backend.runtime.clock = time.thread_time
    with tempfile.TemporaryDirectory() as directory:
        command = [
            arguments.peers / "bin/python",
            script,
            resolve_snapshot(arguments.model),
            directory,
        ]
        with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as peer:
            for text in sources[:: len(sources) // arguments.timed][: arguments.timed]:
                words = text.split()
                prefixes = [prompt + " ".join(words[: index + 1]) for index in range(len(words))]
                print(json.dumps(prefixes), file=peer.stdin, flush=True)
                peer_times += json.loads(peer.stdout.readline())[0]
                our_times += next(translator.generate_traces([text])).ms
    summaries = [
        np.array([np.mean(ms), *np.percentile(ms, [50, 99])]) for ms in (our_times, peer_times)
    ]
    print(f"mean, median and 99th percentile in ms, over {len(our_times)} words")
    for name, values in zip(("simulflow", "CTranslate2"), summaries, strict=True):
        print(f"  {name:<12}", *(f"{value:8.1f}" for value in values))
    print(f"  {'ratio':<12}", *(f"{value:8.1f}" for value in summaries[1] / summaries[0]))

if not arguments.scores:
    raise SystemExit
traces = list(translator.generate_traces(sources))
scores = score_sentences(
    map(ScoredSentence.with_references, map(ScoredSentence.from_trace, traces), references), target
)
names = "bleu", "laal", "ne", "frozen", "passes", "ms_per_update"
print("streaming:", ", ".join(f"{name} {scores[name]:.2f}" for name in names), flush=True)
offline = list(translator.translate_lines(sources))
print(f"offline: bleu {compute_corpus_bleu(offline, references, target):.2f}")
chrf_gains = np.array(
    [
        sacrebleu.sentence_chrf(trace.final, [reference]).score
        - sacrebleu.sentence_chrf(greedy, [reference]).score
        for trace, greedy, reference in zip(traces, offline, references, strict=True)
    ]
)
for margin in (0, 5):
    worse_count, better_count = (chrf_gains < -margin).sum(), (chrf_gains > margin).sum()
    print(
        f"by over {margin} chrF: {worse_count} sentences worse than offline, {better_count} better"
    )

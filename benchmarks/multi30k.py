"""The prepared data of a finished Multi30k run, and fairseq trained on it with one thread."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

import simulflow
from simulflow.metrics.quality import compute_corpus_bleu
from simulflow.metrics.scores import Scores, score_sentences
from simulflow.metrics.sentences import ScoredSentence
from simulflow.models.fairseq.checkpoint import import_checkpoint
from simulflow.models.settings import SENTENCEPIECE_FILENAME
from simulflow.models.vocabulary import Vocabulary

FILES = {"train": "corpus/main/clean", "valid": "sets/dev", "test": "sets/test2016"}
SIZES = {"embed-dim": 128, "ffn-embed-dim": 512, "attention-heads": 4, "layers": 3}
COMMON_OPTIONS = """
    --share-all-embeddings --optimizer adam --adam-betas (0.9,0.98) --lr-scheduler inverse_sqrt
    --warmup-updates 400 --dropout 0.1 --label-smoothing 0.1 --max-tokens 2000 --max-update 999999
    --cpu --num-workers 0 --disable-validation --no-epoch-checkpoints
"""
# Per architecture: its training options, and the decoding options to choose from on the dev set.
RECIPES = {
    "levenshtein_transformer": (
        """--task translation_lev --criterion nat_loss --noise random_delete --early-exit 3,3,3
        --apply-bert-init --encoder-learned-pos --decoder-learned-pos --lr 0.002""",
        [f"--task translation_lev --iter-decode-eos-penalty {penalty}" for penalty in (0, 1, 2)],
    ),
    "transformer": ("--criterion label_smoothed_cross_entropy --lr 0.003", [""]),
}
ENVIRONMENT_VARIABLES = {"OMP_NUM_THREADS": "1", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}


def read_parallel_text(results: Path, name: str) -> list[list[str]]:
    columns = ["source", "target" if name == "train" else "translation"]
    table = pq.read_table(results / f"{FILES[name]}.parquet", columns=columns)
    return list(table.to_pydict().values())


def score_streaming(model: Path, results: Path, name: str, runtime: str = "fast") -> Scores:
    sources, references = read_parallel_text(results, name)
    traces = simulflow.load(model, runtime=runtime).generate_traces(sources)
    return score_sentences(
        map(ScoredSentence.with_references, map(ScoredSentence.from_trace, traces), references),
        "en",
    )


def benchmark_fairseq(environment: Path, results: Path, architecture: str, minutes: float) -> None:
    vocabulary = Vocabulary((results / SENTENCEPIECE_FILENAME).read_bytes())
    training, decodings = RECIPES[architecture]

    def run_fairseq(program: str, options: str) -> str:
        command = [environment / "bin" / f"fairseq-{program}", *options.split()]
        return subprocess.check_output(
            command,
            cwd=directory,
            env=os.environ | ENVIRONMENT_VARIABLES,
            text=True,
            stderr=subprocess.STDOUT,
        )

    def generate_hypotheses(name: str, options: str) -> list[str]:
        model = "data --path checkpoints/checkpoint_last.pt --cpu --beam 1 --batch-size 64"
        log = run_fairseq("generate", f"{model} --gen-subset {name} {options}")
        rows = sorted((int(n), text) for n, text in re.findall(r"(?m)^H-(\d+)\t.*\t(.*)$", log))
        return [text for _, text in rows]

    def score_hypotheses(name: str, rows: list[str]) -> float:
        token_ids = ([int(token) for token in text.split() if token.isdigit()] for text in rows)
        outputs = [" ".join(vocabulary.decode(row)) for row in token_ids]
        return compute_corpus_bleu(outputs, read_parallel_text(results, name)[1], "en")

    with tempfile.TemporaryDirectory() as directory:
        for name in FILES:
            for code, lines in zip(("de", "en"), read_parallel_text(results, name), strict=True):
                rows = (" ".join(map(str, vocabulary.encode(line.split()))) for line in lines)
                Path(directory, f"{name}.{code}").write_text("\n".join(rows) + "\n")
        prefixes = " ".join(f"--{name}pref {name}" for name in FILES)
        run_fairseq("preprocess", f"-s de -t en --joined-dictionary --destdir data {prefixes}")
        sizes = " ".join(f"--encoder-{key} {n} --decoder-{key} {n}" for key, n in SIZES.items())
        limit = f"--stop-time-hours {minutes / 60}"
        run_fairseq(
            "train", f"data --arch {architecture} {COMMON_OPTIONS} {training} {sizes} {limit}"
        )
        dev_bleu, options = max(
            (score_hypotheses("valid", generate_hypotheses("valid", options)), options)
            for options in decodings
        )
        test_bleu = score_hypotheses("test", expected := generate_hypotheses("test", options))
        files = (
            Path(directory, "checkpoints/checkpoint_last.pt"),
            [Path(directory, "data/dict.de.txt")],
        )
        import_checkpoint(*files).save(Path(directory, "imported"))
        penalty = {"eos_penalty": int(options[-1])} if options else {}
        sources = Path(directory, "test.de").read_text().splitlines()
        actual = simulflow.load(Path(directory, "imported"), **penalty).translate_lines(sources)
        equal_count = sum(map(str.__eq__, actual, expected))
        print(f"imported, it matches fairseq on {equal_count} of {len(expected)} lines")
    print(
        f"fairseq {architecture}, {minutes:.1f} core-minutes: "
        f"BLEU {dev_bleu:.1f} dev, {test_bleu:.1f} test"
    )

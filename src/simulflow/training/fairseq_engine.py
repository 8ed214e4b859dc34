"""`engine: fairseq`: exports the examples, runs fairseq's commands, and imports the result.

fairseq runs in a separate environment, since it needs an older Python than Snakemake does.
"""

import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from subprocess import PIPE, STDOUT

import numpy as np

from simulflow.base.files import compute_sha256, write_atomically, write_json
from simulflow.base.progress import log
from simulflow.errors import require
from simulflow.models.fairseq.checkpoint import import_checkpoint
from simulflow.models.fairseq.vocabulary import SPECIAL_TOKENS
from simulflow.models.kinds import KINDS
from simulflow.models.vocabulary import Vocabulary
from simulflow.training.batches import sample_prefix_lengths
from simulflow.training.examples import Examples
from simulflow.training.loop import HISTORY_FILENAME, TrainingRun, Validator
from simulflow.training.settings import TrainingSettings

DICTIONARY_FILENAME = "dict.txt"
_OPTIONS_BY_KIND = {
    "autoregressive": "--arch transformer --criterion label_smoothed_cross_entropy --lr 0.003",
    "fairseq-levt": """--arch levenshtein_transformer --task translation_lev --criterion nat_loss
        --noise random_delete --apply-bert-init --encoder-learned-pos --decoder-learned-pos
        --lr 0.002""",
}
_COMMON_OPTIONS = """--share-all-embeddings --optimizer adam --adam-betas (0.9,0.98) --num-workers 0
    --lr-scheduler inverse_sqrt --disable-validation --no-epoch-checkpoints
    --keep-interval-updates 1 --skip-invalid-size-inputs-valid-test --log-format json
    --valid-subset train"""
_PREPROCESS_OPTIONS = f"""-s source -t target --trainpref train --joined-dictionary
    --srcdict {DICTIONARY_FILENAME} --destdir=partial"""


def write_training_texts(
    examples: Examples, vocabulary: Vocabulary, settings: TrainingSettings, directory: Path
) -> None:
    """Write the dictionary, every full pair, and prefix pairs that make up `prefix_share` of the
    lines, at most one per full pair."""
    starts_word, rng = np.array(vocabulary.starts_word), np.random.default_rng(settings.seed)
    probability = min(1, settings.prefix_share / max(1e-9, 1 - settings.prefix_share))
    prefix_lengths = sample_prefix_lengths(examples.source, starts_word, probability, rng)
    tokens = np.array(vocabulary.tokens, object)
    with (
        (directory / "train.source").open("w", encoding="utf-8") as source_file,
        (directory / "train.target").open("w", encoding="utf-8") as target_file,
    ):
        for index, length in enumerate(prefix_lengths):
            source, target = examples.source.get_row(index), examples.target.get_row(index)
            target_prefix = target[examples.required_source_lengths.get_row(index) <= length]
            pairs = [(source, target)]
            if length < len(source) and len(target_prefix):
                pairs.append((source[:length], target_prefix))
            for source_ids, target_ids in pairs:
                print(*tokens[source_ids], file=source_file)
                print(*tokens[target_ids], file=target_file)
    lines = (f"{token} 1\n" for token in vocabulary.tokens[len(SPECIAL_TOKENS) :])
    (directory / DICTIONARY_FILENAME).write_text("".join(lines), encoding="utf-8")


def build_training_options(run: TrainingRun, gpus: int) -> list[str]:
    """Return the arguments of fairseq-train that follow from `run`."""
    architecture, settings = run.architecture, run.settings
    values = {
        "max-update": settings.steps,
        "warmup-updates": max(1, min(settings.steps // 5, 4000)),
        "max-tokens": settings.batch_pieces,
        "update-freq": max(1, settings.batches_per_step // max(1, gpus)),
        "dropout": settings.dropout,
        "label-smoothing": settings.label_smoothing,
        "seed": settings.seed,
    }
    for side, layer_count in (
        ("encoder", architecture.encoder_layers),
        ("decoder", architecture.decoder_layers),
    ):
        values |= {
            f"{side}-embed-dim": architecture.width,
            f"{side}-ffn-embed-dim": architecture.feed_forward,
            f"{side}-attention-heads": architecture.heads,
            f"{side}-layers": layer_count,
        }
    options = f"{_OPTIONS_BY_KIND[run.kind]} {_COMMON_OPTIONS}".split()
    if KINDS[run.kind].has_placeholders:
        options += ["--early-exit", ",".join([str(architecture.decoder_layers)] * 3)]
    return options + [f"--{name}={value}" for name, value in values.items()]


def train_with_fairseq(
    run: TrainingRun,
    environment: Path,
    extra_options: Sequence[str],
    gpus: int,
    threads: int,
    validate: Validator | None,
) -> None:
    """Train with the fairseq in the Python `environment`, and write the model directory.

    fairseq resumes from its own checkpoints, in a directory that is named by a hash of the data
    and the options. Each of `extra_options` is split as a shell would, and passed to fairseq-train.
    """
    options = build_training_options(run, gpus)
    options += [argument for option in extra_options for argument in shlex.split(option)]
    checksums = map(compute_sha256, (run.vocabulary_path, *run.example_paths))
    key = repr([*options, run.settings.prefix_share, *checksums])
    directory = run.checkpoint_directory / hashlib.sha256(key.encode()).hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    run_python = partial(_run_python, environment, directory, threads)
    if gpus:
        run_python(
            "-c", f"import torch; assert torch.cuda.device_count() >= {gpus}, 'too few GPUs'"
        )
    if not (directory / "data").exists():
        examples = Examples.concatenate([Examples.load(path) for path in run.example_paths])
        vocabulary = Vocabulary(run.vocabulary_path.read_bytes())
        write_training_texts(examples, vocabulary, run.settings, directory)
        shutil.rmtree(directory / "partial", ignore_errors=True)
        preprocess_options = *_PREPROCESS_OPTIONS.split(), f"--workers={threads}"
        run_python("-m", "fairseq_cli.preprocess", *preprocess_options)
        (directory / "partial").rename(directory / "data")
    # This file marks a finished training. A restarted fairseq-train would make one more update.
    duration_path = directory / "seconds.txt"
    if not duration_path.exists():
        device_option = f"--distributed-world-size={gpus}" if gpus else "--cpu"
        save_option = f"--save-interval-updates={max(100, run.settings.steps // 20)}"
        start_time = time.monotonic()
        run_python("-m", "fairseq_cli.train", "data", save_option, device_option, *options)
        with write_atomically(duration_path) as temporary_path:
            temporary_path.write_text(f"{time.monotonic() - start_time:.1f}")
    checkpoint_path = directory / "checkpoints" / "checkpoint_last.pt"
    dictionaries = [directory / DICTIONARY_FILENAME]
    model = import_checkpoint(checkpoint_path, dictionaries, run.vocabulary_path)
    model.save(run.output_directory)
    entry = {"step": run.settings.steps, "seconds": float(duration_path.read_text())}
    entry |= validate(model) if validate else {}
    write_json(run.output_directory / HISTORY_FILENAME, {"history": [entry]})


def _run_python(environment: Path, directory: Path, threads: int, *arguments: str) -> None:
    """Run the interpreter of `environment` in `directory`, and append its output to fairseq.log."""
    command = [str(environment.absolute() / "bin" / "python"), *arguments]
    variables = os.environ | {
        "OMP_NUM_THREADS": str(threads),
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
        "PYTHONPATH": "",
        "PYTHONNOUSERSITE": "1",
    }
    log_path = directory / "fairseq.log"
    with subprocess.Popen(
        command, cwd=directory, env=variables, stdout=PIPE, stderr=STDOUT, text=True
    ) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        for line in process.stdout or ():
            with log_path.open("a", encoding="utf-8") as file:
                file.write(line)
            if '"num_updates"' in line or "Error" in line:
                log.info(line.rstrip()[:300])
    require(not process.returncode, f"fairseq failed; see {log_path}")

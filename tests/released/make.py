"""Store small files of every format as the installed release writes them, on synthetic text.

    python tests/released/make.py EMPTY_DIRECTORY

writes <version>/files.tar.xz, and <version>/outputs.json with that release's outputs for them.
Run it once per release. tests/integration/test_released.py checks later code against these files.
"""

import json
import os
import random
import subprocess
import sys
import tarfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
import yaml

import simulflow

NOUNS = {
    "Hund": ["dog", "hound"],
    "Wagen": ["car", "wagon"],
    "Lehrer": ["teacher"],
    "Vogel": ["bird"],
    "Bauer": ["farmer"],
    "Fisch": ["fish"],
    "Gast": ["guest"],
}
VERBS = {"sehen": "see", "suchen": "seek", "malen": "paint", "rufen": "call"}
TIMES = {"heute": "today", "morgen": "tomorrow", "bald": "soon", "sofort": "without delay"}
MAX_WORDS = 12  # Per stored translation, since the model with random weights never emits EOS.
RESCORER_WEIGHTS = {name: [0.1] for name in ("language_model", "autoencoder", "dictionary")}
SYSTEMS = {
    "reta": {"rescore": True, "sweep": {"beam": [3], **RESCORER_WEIGHTS}},
    "fretna": {"sweep": {"confidence": [0.2, 0.5]}},
    "waitk": {"sweep": {"k": [3]}},
    "gsimt": {},
    "image-global": {},
    "pictured": {"policy": "reta", "model": {"image": "first"}, "sweep": {"bias": [0]}},
}


def run_command(command_line: str, stdin_path: str | None = None) -> str:
    text = Path(stdin_path).read_text() if stdin_path else ""
    arguments = [sys.executable, "-m", "simulflow", *command_line.split()]
    return subprocess.run(
        arguments, input=text, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def write_lines(name: str, lines: list[str]) -> None:
    Path(name).write_text("".join(f"{command_line}\n" for command_line in lines))


def write_data() -> None:
    rng, pairs = random.Random(0), {}
    while len(pairs) < 640:
        subject, object_ = rng.sample(list(NOUNS), 2)
        verb, time = rng.choice(list(VERBS)), rng.choice(list(TIMES))
        subject_english, object_english = rng.choice(NOUNS[subject]), rng.choice(NOUNS[object_])
        source = f"Der {subject} will den {object_} {time} {verb}."
        pairs[source] = (
            f"The {subject_english} wants to {VERBS[verb]} the {object_english} {TIMES[time]}."
        )
    rows = list(pairs.items())
    for name, part in {"test": rows[:12], "dev": rows[12:40], "train": rows[40:]}.items():
        write_lines(f"{name}.de", [source for source, _ in part])
        write_lines(f"{name}.en", [target for _, target in part])
        write_lines(f"{name}.txt", [" ||| ".join(pair).lower().replace(".", " .") for pair in part])
        np.save(f"{name}.npy", np.random.default_rng(0).random((len(part), 4), np.float32))
    style = [
        f"{index // 10}\t{text}\t{text.replace('without delay', 'now').replace('wants to', 'will')}"
        for index, (_, text) in enumerate(rows[40:160])
    ]
    write_lines("style.tsv", ["speech\ttranslation\tinterpretation", *style])


def run_experiment() -> None:
    def describe_set(name: str) -> dict[str, str]:
        return {"source": f"{name}.de", "target": f"{name}.en", "images": f"{name}.npy"}

    layers = {"encoder_layers": 1, "decoder_layers": 1}
    config = {
        "source": "de",
        "target": "en",
        "corpora": {"animals": describe_set("train")},
        "dev": describe_set("dev"),
        "tests": {"test": describe_set("test")},
        "vocabulary": {"size": 420},
        "model": {"width": 16, "heads": 1, "feed_forward": 32, **layers},
        "training": {"steps": 500, "batch_pieces": 300, "validations": 1, "dropout": 0},
        "paraphrases": True,
        "systems": SYSTEMS,
        "budget": {"laal": 9},
        "evaluation": {"curve_points": 0},
        "resources": {"threads": 1},
    }
    Path("config/run.yaml").write_text(yaml.safe_dump(config))
    run_command("run --configfile config/run.yaml --cores 1")


def import_fairseq() -> None:
    """A Transformer with random weights, under fairseq's names."""
    words, width = sorted(set(Path("train.de").read_text().split())), 8
    shapes = {f"{side}coder.embed_tokens": (len(words) + 4, width) for side in ("en", "de")}
    for side, kinds in {"encoder": ["self"], "decoder": ["self", "encoder"]}.items():
        layer = {"fc1": (width, width), "fc2": (width, width), "final_layer_norm": (width,)}
        for kind in kinds:
            layer |= {f"{kind}_attn.{part}_proj": (width, width) for part in ("q", "k", "v", "out")}
            layer[f"{kind}_attn_layer_norm"] = (width,)
        shapes |= {f"{side}.layers.0.{name}": shape for name, shape in layer.items()}
    torch.manual_seed(0)
    weights = {f"{name}.weight": torch.randn(shape) / 2 for name, shape in shapes.items()}
    weights |= {f"{name}.bias": torch.zeros(width) for name in shapes if "embed" not in name}
    settings = Namespace(arch="transformer", encoder_attention_heads=2, decoder_attention_heads=2)
    torch.save({"model": weights, "args": settings}, "fairseq.pt")
    write_lines("dict.txt", [f"{word} 1" for word in words])
    run_command("import-fairseq fairseq.pt dict.txt -o results/run/models/fairseq")


def compute_outputs() -> dict[str, object]:
    sources, translations = Path("test.de").read_text().splitlines(), {}
    for directory in sorted(Path("results/run/models").iterdir()):
        images = {"images": np.load("test.npy")} if directory.name.startswith(("im", "pic")) else {}
        traces = simulflow.load(directory, runtime="torch").generate_traces(sources, **images)
        translations[directory.name] = [" ".join(t.outputs[-1].split()[:MAX_WORDS]) for t in traces]
    trace, table = "results/run/traces/fretna/test/default.jsonl", "results/run/paraphrases"
    run_command("style train style.tsv --lang en -o style.json")
    run_command("align dev.txt -o dev.links --save aligner.safetensors")
    run_command("align test.txt -o test.links --load aligner.safetensors")
    run_command("phrases dev.txt dev.links -o phrases.parquet")
    run_command("paraphrases phrases.parquet -o paraphrases.parquet")
    run_command("clean dev.de dev.en --langs de en -o cleaned")
    outputs = {
        "translations": translations,
        "score": json.loads(run_command(f"score {trace} --lang en --json")),
        "style": run_command("style apply style.json", "test.en").splitlines(),
        "links": Path("test.links").read_text().splitlines(),
        "lookup": run_command(f"lookup {table}/target.parquet dog").splitlines(),
    }
    model = "results/run/models/fretna"
    text = run_command(f"translate {model} --unsegmented --trace stream.jsonl", "test.de")
    outputs["unsegmented"] = text.splitlines()
    score = "score stream.jsonl --lang en --sources test.de --references test.en --json"
    outputs["stream_score"] = json.loads(run_command(score))
    return outputs


def write_archive(directory: Path, outputs: dict[str, object]) -> None:
    def clear_metadata(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    command_patterns = "test.* dev.txt style.json aligner.* *phrases.parquet* stream.* cleaned"
    workflow_patterns = """models traces/fretna corpus/main/clean.parquet
        paraphrases/target.parquet* paraphrases/patterns.parquet*
        checkpoints/fretna/*.safetensors"""
    directory.mkdir()
    with tarfile.open(directory / "files.tar.xz", "w:xz") as archive:
        for base, patterns in (
            (Path(), command_patterns),
            (Path("results/run"), workflow_patterns),
        ):
            for path in sorted(path for name in patterns.split() for path in base.glob(name)):
                archive.add(path, path.relative_to(base), filter=clear_metadata)
    (directory / "outputs.json").write_text(json.dumps(outputs, indent=1) + "\n")


if __name__ == "__main__":
    script_directory = Path(__file__).resolve().parent
    os.chdir(sys.argv[1])
    if not Path("Snakefile").exists():
        run_command("init .")
        write_data()
    run_experiment()
    if not Path("fairseq.pt").exists():
        import_fairseq()
    write_archive(script_directory / simulflow.__version__, compute_outputs())

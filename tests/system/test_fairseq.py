"""Training with the real fairseq, and our decoding of its checkpoints against fairseq-generate."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

import simulflow
from simulflow.models.fairseq.vocabulary import FairseqVocabulary
from simulflow.models.vocabulary import Vocabulary
from simulflow.workflow.environment import CONDA_TOOLS
from tests.support.cli import invoke_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.files import read_tsv, write_lines
from tests.support.paths import SUPPORT_DIRECTORY
from tests.support.projects import build_tiny_config, create_project, run_workflow
from tests.support.requirements import skip_if_missing

EXISTING_ENVIRONMENT = os.getenv("SIMULFLOW_FAIRSEQ")  # Without it, the workflow creates one.
SYSTEMS = ("reta", "levt")
SIDES = ("source", "target")
GENERATE_OPTIONS = (
    "--dataset-impl=raw --beam=1 --batch-size=100 --num-workers=0 -s source -t target"
)
# Each option of the architecture differs from what `engine: fairseq` trains.
CUSTOM_OPTIONS = """--arch transformer_iwslt_de_en --activation-fn gelu --layernorm-embedding
    --optimizer adam --lr 0.01 --max-tokens 1000 --max-update 60 --disable-validation
    --no-epoch-checkpoints --save-interval 60 --num-workers 0 --dropout 0 --valid-subset train"""
CUSTOM_SIZES = "embed-dim=24 ffn-embed-dim=40 layers=2 attention-heads=3 normalize-before"


def read_split(project, name):
    return (project / name).read_text().splitlines()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """An experiment on the reordering corpus, whose short sentences keep the training fast."""
    has_conda = any(map(shutil.which, CONDA_TOOLS))
    skip_if_missing(EXISTING_ENVIRONMENT or has_conda, "micromamba, mamba or conda")
    project = create_project(tmp_path_factory.mktemp("fairseq"), 1500)
    paths = {}
    for seed, (name, count) in enumerate({"train": 3000, "dev": 20, "test": 100}.items()):
        sources, targets, _ = zip(*generate_reordering_pairs(count, seed), strict=True)
        write_lines(project / f"{name}.de", *sources)
        write_lines(project / f"{name}.en", *targets)
        paths[name] = {"source": f"{name}.de", "target": f"{name}.en"}
    config = build_tiny_config(
        engine="fairseq",
        corpora={"numbers": paths["train"]},
        dev=paths["dev"],
        tests={"test": paths["test"]},
        cleaning={"language_min_characters": None, "mismatch": False},
        vocabulary={"size": 365},  # A few words then have several tokens.
        evaluation={"curve_points": 0},
    )
    config["training"] |= {"steps": 300, "batch_pieces": 400, "prefix_share": 0.2}
    config["resources"]["fairseq_environment"] = EXISTING_ENVIRONMENT
    config["systems"] = {
        "reta": {"sweep": {"bias": [0.2]}, "fairseq_options": ["--lr 0.01"]},
        "levt": {
            "sweep": {"mask": [1]},
            "training": {"steps": 600},
            "fairseq_options": ["--lr 0.01"],
        },
        "fretna": {"network": "levt", "sweep": {"eos_penalty": [1]}},
    }
    run_workflow(project, config)
    return project


def find_fairseq_directory(project, system):
    (data_directory,) = project.glob(f"results/tiny/checkpoints/{system}/*/data")
    return data_directory.parent


def prepare_generation(directory, checkpoint_path, lines):
    """Return a fairseq-generate command for `lines`. fairseq-interactive omits a LevT's BOS."""
    data_directory = directory / "data"
    for side in SIDES:
        write_lines(data_directory / f"test.source-target.{side}", *lines)
    paths = data_directory, "--path", checkpoint_path, "--results-path", directory
    return ["generate", *paths, *GENERATE_OPTIONS.split()]


def prepare_custom_training(project, directory):
    """Return the commands that train and run a model with two dictionaries and subword-nmt."""
    (directory / "data").mkdir(parents=True)
    texts = [read_split(project, f"my data/dev.{language}") for language in ("de", "en")]
    with (directory / "codes").open("w+") as codes:
        learn_bpe(texts[0] + texts[1], codes, 200)
        segment = BPE(codes).segment
    for side, lines in zip(SIDES, texts, strict=True):
        write_lines(directory / f"train.{side}", *map(segment, lines))
    paths = "--trainpref", directory / "train", "--destdir", directory / "data"
    sizes = [f"--{side}-{size}" for side in ("encoder", "decoder") for size in CUSTOM_SIZES.split()]
    test_lines = list(map(segment, read_split(project, "my data/test.de")))
    return [
        ["preprocess", "-s", "source", "-t", "target", *paths],
        ["train", directory / "data", *CUSTOM_OPTIONS.split(), *sizes, "--save-dir", directory],
        prepare_generation(directory, directory / "checkpoint_last.pt", test_lines),
    ]


@pytest.fixture(scope="module")
def fairseq_hypotheses(project):
    """fairseq's segmented translations, for each of SYSTEMS and for the "custom" model."""
    directories = {system: find_fairseq_directory(project, system) for system in SYSTEMS}
    processor = Vocabulary((project / "results/tiny/sentencepiece.model").read_bytes()).processor
    lines = list(map(" ".join, processor.encode(read_split(project, "test.de"), out_type=str)))
    commands = prepare_custom_training(project, project / "custom")
    for system, directory in directories.items():
        command = prepare_generation(directory, directory / "checkpoints/checkpoint_last.pt", lines)
        commands.append([*command, "--task=translation_lev"] if system == "levt" else command)
    environment = Path(EXISTING_ENVIRONMENT or next(project.glob("resources/envs/*/env")))
    process = subprocess.run(
        [environment / "bin/python", "-I", SUPPORT_DIRECTORY / "fairseq_commands.py"],
        input=json.dumps(commands, default=str),
        capture_output=True,
        text=True,
        env=os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "OMP_NUM_THREADS": "1"},
    )
    assert not process.returncode, process.stderr[-3000:]
    hypotheses = {}
    for name, directory in (directories | {"custom": project / "custom"}).items():
        output = (directory / "generate-test.txt").read_text()
        rows = re.findall(r"(?m)^H-(\d+)\t[^\t]*\t(.*)$", output)
        hypotheses[name] = [text for _, text in sorted(rows, key=lambda row: int(row[0]))]
    return hypotheses


def count_matches(model_directory, sources, expected):
    hypotheses = simulflow.load(model_directory).translate_lines(sources)
    return sum(actual == text for actual, text in zip(hypotheses, expected, strict=True))


def test_fairseq_trains_in_workflow_and_its_models_stream(project):
    rows = {row["system"]: row for row in read_tsv(project / "results/tiny/scores.tsv")}
    assert float(rows["reta"]["bleu"]) > 60
    # fairseq's LevT needs more steps to use the source, so this checks only that it streams words.
    assert all(float(rows[system]["chrf"]) > 8 for system in ("levt", "fretna"))
    sources = read_split(project, "test.de")
    offline_lag = sum(len(source.split()) for source in sources) / len(sources)
    assert float(rows["reta"]["laal"]) < offline_lag


@pytest.mark.parametrize("system", SYSTEMS)
def test_imported_model_matches_fairseq_generate(project, fairseq_hypotheses, tmp_path, system):
    directory, model_directory = find_fairseq_directory(project, system), tmp_path / "model"
    inputs = directory / "checkpoints/checkpoint_last.pt", directory / "dict.txt"
    command = "import-fairseq", *inputs, "-o", model_directory
    assert "give --sentencepiece" in invoke_cli(*command, ok=False).err
    command += "--sentencepiece", project / "results/tiny/sentencepiece.model"
    invoke_cli(*command)
    assert "is not empty" in invoke_cli(*command, ok=False).err
    processor = FairseqVocabulary.load(model_directory).subword_vocabulary.processor
    texts = (processor.decode_pieces(line.split()) for line in fairseq_hypotheses[system])
    expected = [" ".join(text.split()) for text in texts]
    assert count_matches(model_directory, read_split(project, "test.de"), expected) >= 99
    assert len(set(expected)) > 5


def test_custom_checkpoint_with_two_dictionaries_and_bpe(project, fairseq_hypotheses, tmp_path):
    directory, model_directory = project / "custom", tmp_path / "model"
    dictionaries = [directory / f"data/dict.{side}.txt" for side in SIDES]
    options = "--bpe-codes", directory / "codes", "-o", model_directory
    command = "import-fairseq", directory / "checkpoint_last.pt", *options
    result = invoke_cli(*command, *reversed(dictionaries), ok=False)
    assert "the checkpoint's encoder expects" in result.err
    invoke_cli(*command, *dictionaries)
    expected = [f"{line} ".replace("@@ ", "").strip() for line in fairseq_hypotheses["custom"]]
    assert count_matches(model_directory, read_split(project, "my data/test.de"), expected) >= 99

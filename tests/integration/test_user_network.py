import shutil
from dataclasses import replace

import pytest
import torch

import simulflow
from simulflow import SimulflowError
from simulflow.base.device import choose_device
from simulflow.models.build import build_network
from simulflow.models.settings import BOS, EOS, PAD, Architecture
from simulflow.training.loop import train_model
from tests.support.corpora import generate_reordering_pairs
from tests.support.paths import REPOSITORY_ROOT

EXAMPLE_PATH = REPOSITORY_ROOT / "examples" / "gru_network.py"
TRANSFORMER_SOURCE = """
import torch
from torch import nn

class Transformer(nn.Module):
    def __init__(self, vocabulary_size, shape, dropout):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, shape.width)
        nn.init.normal_(self.embedding.weight, std=0.2)
        self.register_buffer("positions", 0.2 * torch.randn(100, shape.width))
        self.norm = nn.BatchNorm1d(shape.width)
        self.body = nn.Transformer(
            shape.width, shape.heads, 1, 2, shape.feed_forward, dropout, batch_first=True
        )
        self.output = nn.Linear(shape.width, vocabulary_size)
        self.output.weight = self.embedding.weight

    def embed(self, token_ids):
        return 5 * (self.embedding(token_ids) + self.positions[: token_ids.shape[1]])

    def encode(self, source, padding):
        inputs = self.norm(self.embed(source).mT).mT
        return self.body.encoder(inputs, src_key_padding_mask=padding)

    def decode(self, target, memory, padding):
        mask = self.body.generate_square_subsequent_mask(target.shape[1])
        inputs = self.embed(target)
        states = self.body.decoder(inputs, memory, mask, memory_key_padding_mask=padding)
        return self.output(states)
"""


@pytest.fixture(autouse=True)
def _isolate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "class_name"),
    [(EXAMPLE_PATH.read_text(), "Gru"), (TRANSFORMER_SOURCE, "Transformer")],
    ids=["example", "transformer"],
)
def test_user_network_learns_and_streams(make_training_run, tmp_path, code, class_name):
    (tmp_path / "my.py").write_text(code)
    run = make_training_run("autoregressive", tmp_path, steps=250)
    architecture = Architecture(64, 2, 128, 1, 1, f"my.py:{class_name}")
    train_model(replace(run, architecture=architecture), choose_device("auto", 1))
    sources, targets, _ = zip(*generate_reordering_pairs(100, 1), strict=True)
    translator = simulflow.load(run.output_directory, bias=0.1)
    traces = list(translator.generate_traces(sources))
    assert sum(trace.final == target for trace, target in zip(traces, targets, strict=True)) >= 90
    assert all(trace.outputs[-2] for trace in traces)
    assert translator.stream().push(sources[0], last=True) == traces[0].final

    shutil.copytree(run.output_directory, tmp_path / "untrusted" / "model")
    (tmp_path / "my.py").rename(tmp_path / "untrusted" / "my.py")
    with pytest.raises(SimulflowError, match="have not used before"):
        simulflow.load(tmp_path / "untrusted" / "model")


def test_incremental_decoding_matches_full_decoding():
    network = build_network(
        "autoregressive", Architecture(32, 2, family=f"{EXAMPLE_PATH}:Gru"), 20
    ).eval()
    source, memory_lengths = torch.tensor([[5, 6, EOS], [7, EOS, PAD]]), torch.tensor([[3], [2]])
    memory, full_attention, incremental_attention = network.encode(source), [], []
    target = torch.tensor([[BOS, 8, 9, 10], [BOS, 11, 12, PAD]])
    logits, _ = network.decode(target, memory, memory_lengths, attention=full_attention)
    past = [torch.tensor([[BOS, 8, 9], [PAD, PAD, BOS]])], torch.tensor([0, 2])
    new_logits, _ = network.decode(
        torch.tensor([[10, PAD], [11, 12]]),
        memory,
        memory_lengths,
        past,
        attention=incremental_attention,
    )
    for actual, expected in ((new_logits, logits), (incremental_attention[-1], full_attention[-1])):
        torch.testing.assert_close(actual[0, :1], expected[0, 3:])
        torch.testing.assert_close(actual[1], expected[1, 1:3])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("memory, mask,", "memory,", "must be causal"),
        ("self.output(states)", "states", "must return logits"),
        ("shape, dropout):", "shape):", "positional argument"),
        ("self.embed(source)", "self.embd(source)", r"embd.*line 22"),
        ("Transformer(nn.Module)", "Transformer", "not a subclass"),
    ],
)
def test_invalid_user_network_raises_error(tmp_path, old, new, message):
    (tmp_path / "my.py").write_text(TRANSFORMER_SOURCE.replace(old, new))
    with pytest.raises(SimulflowError, match=message):
        build_network("autoregressive", Architecture(32, 2, family="my.py:Transformer"), 20)

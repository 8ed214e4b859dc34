"""The corpus on which the GPU benchmark trains and streams."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from simulflow.models.build import build_network
from simulflow.models.model import Model
from simulflow.models.settings import SENTENCEPIECE_FILENAME
from simulflow.models.vocabulary import Vocabulary
from simulflow.training.examples import Examples
from simulflow.training.loop import TrainingRun, train_model
from simulflow.training.optimiser import Optimiser


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    examples: Examples
    dev_sources: list[str]
    dev_references: list[str]

    @staticmethod
    def split(vocabulary: Vocabulary, examples: Examples, dev_count: int) -> "Corpus":
        """Hold out `dev_count` random pairs."""
        order = np.random.default_rng(0).permutation(examples.source.row_count)
        dev_sides = (
            [
                " ".join(vocabulary.decode(side.get_row(index).tolist()))
                for index in order[:dev_count]
            ]
            for side in (examples.source, examples.target)
        )
        training = Examples(
            *(rows.take_rows(order[dev_count:]) for rows in vars(examples).values())
        )
        return Corpus(vocabulary, training, *dev_sides)

    @staticmethod
    def load(results: Path, dev_count: int) -> "Corpus":
        """From an experiment's results directory."""
        examples = Examples.load(results / "corpus/main/examples.safetensors")
        return Corpus.split(
            Vocabulary((results / SENTENCEPIECE_FILENAME).read_bytes()), examples, dev_count
        )

    @staticmethod
    def generate(word_count: int, pair_count: int, median_length: int, dev_count: int) -> "Corpus":
        """Words have Zipf's frequencies. A translation spells each backwards, and swaps some."""
        rng = np.random.default_rng(0)
        lexicon = ["".join(rng.choice(list("aeioubdfgklmnprstvz"), 4)) for _ in range(word_count)]
        triples = []
        for size in rng.lognormal(np.log(median_length), 0.5, pair_count).clip(1, 80).astype(int):
            ranks, order = (word_count ** rng.random(size)).astype(int), list(range(size))
            for index in np.flatnonzero(ranks[:-1] % 7 == 0):
                order[index : index + 2] = order[index + 1], order[index]
            source = [lexicon[rank] for rank in ranks]
            target = " ".join(source[index][::-1] for index in order)
            triples.append((" ".join(source), target, [(i, j) for j, i in enumerate(order)]))
        lines = (line for triple in triples for line in triple[:2])
        vocabulary = Vocabulary.train(lines, max(word_count, 500))
        return Corpus.split(vocabulary, Examples.from_pairs(triples, vocabulary), dev_count)

    @property
    def starts_word(self):
        return np.array(self.vocabulary.starts_word)

    def create_optimiser(self, kind, shape, settings, device, dtype) -> Optimiser:
        torch.manual_seed(0)
        network = build_network(kind, shape, self.vocabulary.size, settings.dropout)
        return Optimiser(network.to(device), settings, dtype)

    def train_model(self, kind, shape, settings, device) -> Model:
        """Train through the product's loop, and then load the result from its last checkpoint."""
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            (directory / "vocabulary").write_bytes(self.vocabulary.sentencepiece_bytes)
            self.examples.save(directory / "examples")
            data = directory / "vocabulary", (directory / "examples",), None
            for output in ("first", "resumed"):
                train_model(
                    TrainingRun(kind, shape, settings, *data, directory / output, directory), device
                )
            return Model.load(directory / "resumed")

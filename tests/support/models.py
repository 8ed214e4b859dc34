"""Tiny models that are trained on the reordering corpus."""

from collections.abc import Mapping

from simulflow.base.device import choose_device
from simulflow.models.settings import Architecture
from simulflow.models.vocabulary import Vocabulary
from simulflow.training.examples import Examples
from simulflow.training.loop import TrainingRun, train_model
from simulflow.training.settings import TrainingSettings
from tests.support.corpora import generate_reordering_pairs
from tests.support.shared import build_once

NETWORK_KINDS = {"fretna": "levt", "reta": "autoregressive", "waitk": "waitk", "levt": "levt"}


def write_examples(directory):
    pairs = list(generate_reordering_pairs(3000, 0))
    vocabulary = Vocabulary.train((text for pair in pairs for text in pair[:2]), 1000)
    (directory / "vocabulary").write_bytes(vocabulary.sentencepiece_bytes)
    # Without the verb's link, a model learns to write before the verb, and so has to revise.
    pairs = [
        (source, target, [(i, j) for i, j in links if j != 1]) for source, target, links in pairs
    ]
    Examples.from_pairs(pairs, vocabulary).save(directory / "examples")


def build_training_run(kind, directory, **settings):
    """The model is saved in `directory`/model. `settings` override those of `TrainingSettings`."""
    examples_directory = build_once("reordering-examples", write_examples)
    return TrainingRun(
        kind,
        Architecture(64, 2, 128, 2, 2),
        TrainingSettings(**{"steps": 400, "batch_pieces": 400, "dropout": 0} | settings),
        vocabulary_path=examples_directory / "vocabulary",
        example_paths=(examples_directory / "examples",),
        start_from=None,
        output_directory=directory / "model",
        checkpoint_directory=directory / "state",
    )


class TrainedModels(Mapping):
    """Maps a policy to its model directory, and trains each network once per session."""

    def __getitem__(self, policy):
        kind = NETWORK_KINDS[policy]

        def train(directory):
            train_model(build_training_run(kind, directory), choose_device("auto", 1))

        return build_once(f"trained-{kind}", train) / "model"

    def __iter__(self):
        return iter(NETWORK_KINDS)

    def __len__(self):
        return len(NETWORK_KINDS)

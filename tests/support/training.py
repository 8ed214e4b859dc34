"""Short training runs, with their data and results."""

from dataclasses import replace

import numpy as np

from simulflow.models.model import Model
from simulflow.models.settings import Architecture
from simulflow.models.vocabulary import Vocabulary
from simulflow.training.examples import Examples
from tests.support.models import build_training_run


def load_training_data(run):
    """Return the examples, and for each token id whether it starts a word."""
    vocabulary = Vocabulary(run.vocabulary_path.read_bytes())
    return Examples.load(run.example_paths[0]), np.array(vocabulary.starts_word)


def load_flat_weights(run):
    weights = Model.load(run.output_directory).weights
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])


def build_short_run(directory, kind="levt", **changes):
    """A few updates of a minimal network, with dropout and with a checkpoint after every step."""
    settings = {"steps": 12, "batch_pieces": 100, "batches_per_step": 2}
    settings |= {"dropout": 0.1, "validations": 3} | changes
    run = build_training_run(kind, directory, **settings)
    return replace(run, architecture=Architecture(32, 2, 64, 1, 1), checkpoint_seconds=0)

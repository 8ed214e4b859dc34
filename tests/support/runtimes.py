"""Random networks, and a task that makes each kind of request of a runtime."""

from functools import cache

import numpy as np
import torch

from simulflow.images.settings import VECTORS_PER_IMAGE
from simulflow.models.build import build_network
from simulflow.models.kinds import KINDS
from simulflow.models.model import Model
from simulflow.models.settings import BOS, EOS, Architecture
from simulflow.models.vocabulary import Vocabulary
from simulflow.runtimes.parallel_requests import FillPlaceholders, PlanEdits
from simulflow.runtimes.requests import Decode, Edit, Encode, Gate

VOCABULARY = Vocabulary.train(["a small corpus", "of two sentences"], 300)


@cache
def create_random_model(kind, image=None, family="transformer"):
    """Output projections are scaled up, since a new network would just predict its input token."""
    torch.manual_seed(0)
    architecture = Architecture(64, 2, 128, 2, 2, family, image)
    tensors = build_network(kind, architecture, VOCABULARY.size, 0, 8).get_stored_tensors()
    scaled_names = ("_out.weight", "contract.weight")
    weights = {
        name: tensor.detach().numpy() * (20 if name.endswith(scaled_names) else 1)
        for name, tensor in tensors.items()
    }
    return Model(kind, architecture, VOCABULARY, weights, 64, [])


def make_random_requests(kind, seed):
    """A task that returns the best token ids, and the other numbers of the responses by name."""
    rng = np.random.default_rng(seed)
    source, draft = (rng.integers(200, VOCABULARY.size, rng.integers(2, 40)).tolist() for _ in "st")
    memory = yield Encode(source, rng.normal(size=(VECTORS_PER_IMAGE, 8)))
    if KINDS[kind].has_placeholders:
        plan = yield PlanEdits(memory, draft)
        predictions = yield FillPlaceholders(memory, draft, [1, *[0] * len(draft[1:]), 3])
        best_ids, probs = zip(*predictions, strict=True)
        return best_ids, {"log_probs": np.log(probs), "logits": np.append(*plan)}
    decode_draft = Decode(memory, [BOS, *draft], None, 0, 3, [*draft, EOS], -1)
    steps, head_probs = [(yield decode_draft)], []
    steps.append((yield Decode(memory, [draft[0]], steps[0].cache, 2, 3, [draft[1]], 0)))
    if kind == "gsimt":
        head_probs.append((yield Gate(Decode(memory, [draft[1]], steps[1].cache, 3), 1))[1])
    if kind == "levt":
        _, edit_probs = yield Edit(decode_draft._replace(attention=None), 1, 2)
        head_probs += [*np.ravel(edit_probs), *steps[0].missing_probs]
    token_probs = [prob for step in steps for prob in [*np.ravel(step.probs), *step.following]]
    return [row[0] for step in steps for row in step.best], {
        "log_probs": np.log(token_probs),
        "probs": np.concatenate([head_probs, *(step.attention.ravel() for step in steps)]),
    }


def collect_responses(runtime, kind, seeds=range(30)):
    """Run `make_random_requests` for each seed, and concatenate the results."""
    tasks = (make_random_requests(kind, seed) for seed in seeds)
    best_ids, values = zip(*runtime.run_tasks(tasks), strict=True)
    arrays = {name: np.concatenate([item[name] for item in values]) for name in values[0]}
    return np.concatenate(best_ids), arrays

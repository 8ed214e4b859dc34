"""Creates the torch network of a family, with random weights or with those of a model."""

import torch

from simulflow.base.plugins import is_plugin, load_plugin, load_stored_plugin
from simulflow.models.base import BaseNetwork
from simulflow.models.fairseq.network import FairseqNetwork
from simulflow.models.kinds import KINDS, NetworkKind, get_family
from simulflow.models.lstm import LstmNetwork
from simulflow.models.model import Model
from simulflow.models.parallel_levt import ParallelLevtNetwork
from simulflow.models.settings import Architecture
from simulflow.models.transformer import TransformerNetwork
from simulflow.models.user_network import UserNetwork
from simulflow.models.weights import check_shapes


def build_network(
    kind: NetworkKind,
    architecture: Architecture,
    vocabulary_size: int,
    dropout: float = 0,
    image_size: int = 0,
) -> BaseNetwork:
    """Return a randomly initialised network. `image_size` is the length of a feature vector."""
    if is_plugin(architecture.family):
        module_class = load_plugin(architecture.family)
        return UserNetwork(module_class, kind, architecture, vocabulary_size, dropout)
    transformer = ParallelLevtNetwork if KINDS[kind].has_placeholders else TransformerNetwork
    network_class = {"transformer": transformer, "lstm": LstmNetwork}[architecture.family]
    return network_class(kind, architecture, vocabulary_size, dropout, image_size)


def load_network(model: Model, device: torch.device) -> BaseNetwork:
    """Return the network of `model` on `device`, ready for inference."""
    architecture, vocabulary_size = model.architecture, model.vocabulary.size
    family = architecture.family
    if get_family(family).is_imported:
        return FairseqNetwork(model, device)
    network: BaseNetwork
    if is_plugin(family) and model.directory:
        module_class = load_stored_plugin(family, model.directory)
        network = UserNetwork(module_class, model.kind, architecture, vocabulary_size, 0)
    else:
        network = build_network(model.kind, architecture, vocabulary_size, 0, model.image_size)
    tensors = network.get_stored_tensors()
    expected = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    check_shapes(model.weights, expected, f"the model in {model.directory} does not match {family}")
    for name, tensor in tensors.items():
        tensor.detach().copy_(torch.from_numpy(model.weights[name]))
    return network.to(device).eval()

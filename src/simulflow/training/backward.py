"""Runs the forward and backward passes of a batch's losses, and sums their gradients."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simulflow.base.cuda_graphs import GraphRunner, get_shapes
from simulflow.base.device import start_host_copy
from simulflow.base.ragged import Array


class LossResult(NamedTuple):
    total: Tensor
    sampled_ids: Tensor | None = None  # Tokens that were sampled from the network's predictions.


class BatchGradient:
    """The flat gradient and the loss of one batch. It writes to no shared state, so each thread
    can use a separate instance."""

    def __init__(self, parameters: list[Tensor], loss_scale: Tensor, graphs: GraphRunner) -> None:
        self.parameters, self.loss_scale, self.graphs = parameters, loss_scale, graphs
        sizes = [parameter.numel() for parameter in parameters]
        self.values, self.loss = parameters[0].new_zeros(sum(sizes)), torch.zeros_like(loss_scale)
        self._views = list(map(Tensor.view_as, self.values.split(sizes), parameters))

    def add_loss(self, loss: Tensor) -> None:
        """Add the gradient of `loss`, times the loss scale."""
        gradients = torch.autograd.grad(loss, self.parameters, self.loss_scale, allow_unused=True)
        used = [pair for pair in zip(self._views, gradients, strict=True) if pair[1] is not None]
        torch._foreach_add_(*map(list, zip(*used, strict=True)))
        self.loss += loss.detach()

    def add_loss_function(
        self, function: Callable[..., LossResult], *constants: int, **arrays: Array
    ) -> Array:
        """Add the gradient of `function(*constants, **arrays)`, and return its sampled ids.

        On a GPU, the two passes are separate graphs. The sampled ids are copied between them, so
        that the host can prepare the next loss while the backward pass runs.
        """
        key = self, function.__name__, constants, get_shapes(arrays)
        loss, token_ids = self.graphs.run(key, partial(function, *constants), **arrays)
        host_copy = (
            start_host_copy([token_ids]) if token_ids is not None and len(token_ids) else None
        )
        self.graphs.run(("backward", key), partial(self.add_loss, loss))
        return host_copy()[0] if host_copy else np.empty(0, np.int64)

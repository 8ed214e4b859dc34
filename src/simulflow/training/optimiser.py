"""Muon (Jordan et al. 2024) for hidden matrices and AdamW for the rest, on flat float32 weights.

The flat layout makes a step a few large operations. Matrices of one shape are orthogonalised as a
batch, which `torch.optim.Muon` does not do. The network keeps a copy in the compute dtype. Its
parameters are allocated separately, since tensor cores need each to start on a 16-byte boundary.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed, nn

from simulflow.base.cuda_graphs import GraphRunner
from simulflow.base.device import has_fast_paths, to_device
from simulflow.base.fusion import fusible
from simulflow.base.ragged import Array
from simulflow.models.base import BaseNetwork
from simulflow.models.blocks import ImageProjection
from simulflow.training.backward import BatchGradient
from simulflow.training.settings import TrainingSettings

MOMENTUM = 0.95
ADAM_RATE_FACTOR = 0.4  # AdamW's learning rate, relative to Muon's.
ADAM_BETAS = (0.9, 0.98)
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # Jordan et al. 2024.
CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 1 << 18, 1 << 24  # The number of weights in one operation.
LOSS_SCALE_GROWTH, MAX_LOSS_SCALE = 2 ** (1 / 200), 1024


class WeightChunk(NamedTuple):
    span: slice
    shape: tuple[int, ...]  # The shape of each matrix in `span`, or () for AdamW's weights.


class Optimiser:
    """Trains `network` in `dtype`. With float16, it adjusts the loss scale dynamically."""

    def __init__(
        self, network: BaseNetwork, settings: TrainingSettings, dtype: torch.dtype
    ) -> None:
        self.network, self.settings, self.dtype = network, settings, dtype
        shaped_parameters = sorted(_list_trainable(network), key=lambda entry: entry[0])
        self.parameters = [weight for _, weight in shaped_parameters]
        self.master_weights = torch.cat([weight.detach().flatten() for weight in self.parameters])
        parts = self.master_weights.split([weight.numel() for weight in self.parameters])
        self.master_views = [
            part.view_as(weight) for part, weight in zip(parts, self.parameters, strict=True)
        ]
        self.chunks = list(
            _split_into_chunks(
                shaped_parameters, CPU_CHUNK_SIZE if self.master_weights.is_cpu else GPU_CHUNK_SIZE
            )
        )
        if network.supports_half_weights:
            network.cast(dtype)
        self.gradient, self.momentum = (
            torch.zeros_like(self.master_weights),
            torch.zeros_like(self.master_weights),
        )
        self.variance = self.master_weights.new_zeros(
            sum(weight.numel() for shape, weight in shaped_parameters if not shape)
        )
        self.squared_norms, self.loss_scale = (
            self.master_weights.new_zeros(()),
            self.master_weights.new_ones(()),
        )
        self.rates = self.master_weights.new_zeros(
            4
        )  # On the device, so that graphs can read them.
        self.graphs = GraphRunner(
            self.master_weights.device, has_fast_paths(self.master_weights.device)
        )

    def get_weights(self) -> dict[str, Tensor]:
        """Return the tensors of a model directory, with the trained ones in float32."""
        masters_by_parameter = dict(zip(self.parameters, self.master_views, strict=True))
        return {
            name: masters_by_parameter.get(tensor, tensor).detach()
            for name, tensor in self.network.get_stored_tensors().items()
        }

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors of a checkpoint, by their stored names."""
        stored_tensors = self.network.get_stored_tensors()
        buffers = {
            f"buffers.{name}": buffer
            for name, buffer in self.network.named_buffers()
            if name in stored_tensors
        }
        flat_tensors = {
            "master": self.master_weights,
            "momentum": self.momentum,
            "variance": self.variance,
        }
        return flat_tensors | buffers

    def load_state(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.get_state().items():
            tensor.copy_(state[name])
        self._copy_to_network()

    def create_gradient(self) -> BatchGradient:
        """Return a zero gradient, for one batch at a time."""
        return BatchGradient(self.parameters, self.loss_scale, self.graphs)

    def accumulate_gradient(self, gradient: BatchGradient) -> None:
        """Add a batch's `gradient` to the sum for this update, and reset it to zero."""

        def move_gradient() -> None:
            self.gradient += gradient.values
            norm = torch.linalg.vector_norm(gradient.values, dtype=torch.float32)
            self.squared_norms += norm.square()
            gradient.values.zero_()
            gradient.loss.zero_()

        self.graphs.run(gradient, move_gradient)

    def step(self, step_number: int, parallel_map: Callable[..., Iterable[Any]] = map) -> None:
        """Make update `step_number`, counted from 1, with the gradients of all processes.

        Muon and AdamW are invariant to the gradient's scale, so the normalisation only gives all
        steps equal weight in the momentum. It uses the norms of the batches, which are known before
        the all-reduce. So each chunk is updated while the later ones are still being reduced.
        """
        reductions: list[Any] = [None] * len(self.chunks)
        if distributed.is_initialized():
            distributed.all_reduce(self.squared_norms)
            reductions = [
                distributed.all_reduce(self.gradient[chunk.span], async_op=True)
                for chunk in self.chunks
            ]
        self.rates.copy_(to_device(self._compute_rates(step_number), self.rates.device))

        def update_when_reduced(chunk: WeightChunk, reduction: Any) -> None:
            if reduction is not None:
                reduction.wait()
            self.graphs.run(chunk.span.start, partial(self._update_chunk, chunk))

        list(parallel_map(update_when_reduced, self.chunks, reductions))
        self.graphs.run("finish", self._finish_step)

    def _compute_rates(self, step_number: int) -> Array:
        """Return Muon's step size and weight decay factor, and then AdamW's."""
        rate = self.settings.learning_rate * compute_schedule_factor(
            step_number, self.settings.steps
        )
        adam_rate = rate * ADAM_RATE_FACTOR if self.network.uses_muon else rate
        beta1, beta2 = ADAM_BETAS
        adam_step_size = adam_rate * (1 - beta2**step_number) ** 0.5 / (1 - beta1**step_number)
        decay = self.settings.weight_decay
        return np.array([rate, 1 - rate * decay, adam_step_size, 1 - adam_rate * decay], np.float32)

    def _update_chunk(self, chunk: WeightChunk) -> None:
        weights, gradient = self.master_weights[chunk.span], self.gradient[chunk.span]
        momentum, norm = self.momentum[chunk.span], self.squared_norms.sqrt() + 1e-12
        muon_step_size, muon_decay, adam_step_size, adam_decay = self.rates.unbind()
        if self.dtype == torch.float16:  # A gradient that has overflowed counts as zero.
            gradient.div_(norm).nan_to_num_()
            norm = torch.ones_like(norm)
        if not chunk.shape:
            variance = self.variance[chunk.span]
            _update_adam(weights, gradient, momentum, variance, norm, adam_step_size, adam_decay)
            return
        rows, columns = chunk.shape
        gradient, momentum = gradient.view(-1, rows * columns), momentum.view(-1, rows * columns)
        directions = _update_momentum(gradient, momentum, norm, self.dtype)
        update = _orthogonalise(directions.view(-1, rows, columns)).flatten()
        _apply_update(weights, update, muon_step_size * max(1, rows / columns) ** 0.5, muon_decay)

    def _finish_step(self) -> None:
        if self.dtype == torch.float16:
            factor = torch.where(self.squared_norms.isfinite(), LOSS_SCALE_GROWTH, 0.5)
            self.loss_scale.mul_(factor).clamp_(max=MAX_LOSS_SCALE)
        self.squared_norms.zero_()
        self._copy_to_network()

    def _copy_to_network(self) -> None:
        with torch.no_grad():
            torch._foreach_copy_(self.parameters, self.master_views)


def compute_schedule_factor(step_number: int, steps: int) -> float:
    """Warmup-stable-decay: a linear warmup of up to 60 steps, a constant rate, and a linear decay
    to zero over the last 70% of `steps`."""
    return min(1, step_number / min(60, steps / 5), (steps + 1 - step_number) / (0.7 * steps))


def _list_trainable(network: BaseNetwork) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Yield (matrix shape, parameter) pairs. Muon treats a stacked projection as several square
    matrices. The shape is () for AdamW's parameters: vectors, input layers and output heads."""
    input_modules = [
        module for module in network.modules() if isinstance(module, nn.Embedding | ImageProjection)
    ]
    input_weights = {weight for module in input_modules for weight in module.parameters()}
    vocabulary_size = max(
        (module.num_embeddings for module in input_modules if isinstance(module, nn.Embedding)),
        default=0,
    )
    for name, weight in network.named_parameters():
        if not weight.requires_grad:
            continue
        is_matrix = network.uses_muon and weight.ndim == 2 and "weight" in name
        if (
            not is_matrix
            or weight in input_weights
            or "_head" in name
            or len(weight) == vocabulary_size
        ):
            yield (), weight
            continue
        rows, columns = weight.shape
        is_stacked = any(pattern in name for pattern in ("key_value.", ".weight_", "in_proj_"))
        yield (columns if is_stacked and rows % columns == 0 else rows, columns), weight


def _split_into_chunks(
    shaped_parameters: list[tuple[tuple[int, ...], Tensor]], size: int
) -> Iterator[WeightChunk]:
    start = 0
    for shape, group in groupby(shaped_parameters, lambda entry: entry[0]):
        stop = start + sum(weight.numel() for _, weight in group)
        stride = max(1, size // math.prod(shape)) * math.prod(shape)
        for offset in range(start, stop, stride):
            yield WeightChunk(slice(offset, min(offset + stride, stop)), shape)
        start = stop


@fusible(dynamic_axis=0)
def _update_adam(
    weights: Tensor,
    gradient: Tensor,
    momentum: Tensor,
    variance: Tensor,
    norm: Tensor,
    step_size: Tensor,
    decay: Tensor,
) -> None:
    """AdamW (Loshchilov and Hutter 2019) on `gradient / norm`. It zeroes `gradient`."""
    momentum.lerp_(gradient.div_(norm), 1 - ADAM_BETAS[0])
    variance.lerp_(gradient.square_(), 1 - ADAM_BETAS[1])
    gradient.zero_()
    weights.mul_(decay).addcdiv_(momentum * step_size, variance.sqrt().add_(1e-10), value=-1)


@fusible(dynamic_axis=0)
def _update_momentum(
    gradient: Tensor, momentum: Tensor, norm: Tensor, dtype: torch.dtype
) -> Tensor:
    """Return the Nesterov direction of each row, with unit length. It zeroes `gradient`."""
    momentum.lerp_(gradient.div_(norm), 1 - MOMENTUM)
    directions = gradient.lerp(momentum, MOMENTUM)
    gradient.zero_()
    return directions.div_(directions.norm(dim=1, keepdim=True) + 1e-12).to(dtype)


@fusible(dynamic_axis=0)
def _apply_update(weights: Tensor, update: Tensor, step_size: Tensor, decay: Tensor) -> None:
    weights.mul_(decay).addcmul_(update, step_size, value=-1)


def _orthogonalise(x: Tensor) -> Tensor:
    """Five Newton-Schulz iterations on matrices [count, rows, columns] of unit norm."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = x.shape[1] > x.shape[2]
    for _ in range(5):
        gram = x.mT @ x if is_tall else x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        x = x @ factor if is_tall else factor @ x
    return x

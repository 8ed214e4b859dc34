"""Replaces the layers of a transformers network with int8 and fused kernels.

With a few tokens per pass, dispatching torch's operations takes longer than computing them. So
attention and normalisation each become one kernel call, and linear layers become int8 products.
"""

import inspect
import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from simulflow.base import int8
from simulflow.base.simd import LANES
from simulflow.runtimes import torch_kernels as kernels

ATTENTION_IMPLEMENTATION = "simulflow"


def quantise_network(network: Any) -> None:
    """Modify `network` in place. Afterwards it supports only inference on the CPU."""
    AttentionInterface.register(ATTENTION_IMPLEMENTATION, _compute_attention)
    AttentionMaskInterface.register(ATTENTION_IMPLEMENTATION, AttentionMaskInterface()["eager"])
    for parent in list(network.modules()):
        if isinstance(parent, PreTrainedModel):
            if parent._supports_attention_backend or parent._supports_sdpa:
                parent.config._attn_implementation = ATTENTION_IMPLEMENTATION
        elif not isinstance(parent, nn.ModuleList):
            parent.__class__ = _create_undecorated_class(parent.__class__)
        for name, child in list(parent.named_children()):
            parent.register_module(name, _create_replacement(child))
        # `Module.__getattr__` finds a child only after the normal attribute lookup has failed.
        vars(parent).update(parent.named_children())
    network.float()


def _create_replacement(module: Any) -> Any:
    if isinstance(module, nn.Dropout):
        return _Identity()
    if type(module) is nn.Linear and module.in_features % LANES == 0:
        return _Int8Linear(module)
    if _is_rms_norm_candidate(module):
        # Several families have `variance_epsilon` but another formula, so compare the outputs.
        norm = _RmsNorm(module.float())
        probe = torch.linspace(-1, 2, len(module.weight))[None, None]
        if torch.allclose(norm(probe), module(probe), atol=1e-4):
            return norm
    return module


def _is_rms_norm_candidate(module: Any) -> bool:
    """A gated norm takes a second argument."""
    return (
        hasattr(module, "variance_epsilon")
        and getattr(module, "weight", torch.empty(0, 0)).ndim == 1
        and len(module.weight) % LANES == 0
        and len(inspect.signature(module.forward).parameters) == 1
    )


@cache
def _create_undecorated_class(module_class: type[nn.Module]) -> type[nn.Module]:
    """Return a subclass that skips deprecation decorators, and hooks except those of attention."""
    members = {
        "forward": inspect.unwrap(module_class.forward),
        "__module__": module_class.__module__,
    }
    if "Attention" not in module_class.__name__:
        members["__call__"] = members["forward"]
    return type(module_class.__name__, (module_class,), members)


class _Identity(nn.Module):
    def __call__(self, states: Tensor) -> Tensor:
        return states


class _Int8Linear(nn.Module):
    weight = None  # Some networks read this attribute to find their dtype.

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        bias = None if linear.bias is None else linear.bias.float().numpy()
        self.linear = int8.Int8Linear(linear.weight.float().numpy(), bias)

    def __call__(self, states: Tensor) -> Tensor:
        return torch.from_numpy(self.linear(states.contiguous().numpy()))


class _RmsNorm(nn.Module):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.arguments = module.weight.numpy(), float(module.variance_epsilon)

    def __call__(self, states: Tensor) -> Tensor:
        return torch.from_numpy(
            kernels.apply_rms_norm(states.contiguous().numpy(), *self.arguments)
        )


def _compute_attention(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, mask: Any, **options: Any
) -> Any:
    head_size, bias = queries.shape[-1], options.get("position_bias")
    has_unsupported_option = options.get("softcap") or options.get("s_aux") is not None
    if has_unsupported_option or head_size % LANES or values.shape[-1] != head_size:
        eager_attention = sys.modules[module.__module__].eager_attention_forward
        return eager_attention(module, queries, keys, values, mask, **options)
    context, weights = kernels.compute_attention(
        queries.numpy(),
        keys.numpy(),
        values.numpy(),
        kernels.NO_BIAS if mask is None else mask.numpy(),
        kernels.NO_BIAS if bias is None else bias.numpy(),
        options.get("scaling") or head_size**-0.5,
    )
    return torch.from_numpy(context), torch.from_numpy(weights)

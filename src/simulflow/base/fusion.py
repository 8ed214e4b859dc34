"""Fuses chains of memory-bound operations into single GPU kernels, with `torch.compile`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, cast

import torch
from torch import Tensor

_IS_ENABLED = ContextVar("fusion_is_enabled", default=False)


@contextmanager
def use_fusion(enabled: bool) -> Iterator[None]:
    """Within this context, functions marked `fusible` run compiled if `enabled` is true."""
    token = _IS_ENABLED.set(enabled)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


def fusible[F: Callable[..., Any]](dynamic_axis: int) -> Callable[[F], F]:
    """Mark a function of positional arguments as one that `use_fusion` compiles.

    `dynamic_axis` is the axis of its tensors whose size varies without a new compilation.
    """

    def decorate(function: F) -> F:
        @cache
        def compile_function() -> F:
            return cast(F, torch.compile(function, dynamic=False))

        @wraps(function)
        def call(*arguments: Any) -> Any:
            if not _IS_ENABLED.get():
                return function(*arguments)
            compiled = compile_function()
            for argument in arguments:
                if isinstance(argument, Tensor) and argument.ndim > dynamic_axis:
                    torch._dynamo.maybe_mark_dynamic(argument, dynamic_axis)
            return compiled(*arguments)

        return cast(F, call)

    return decorate

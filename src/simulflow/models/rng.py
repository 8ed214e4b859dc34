"""The random number generator of the batch that the current thread is training on.

On a CPU, several threads train on one batch each. With torch's default generator, their samples
would depend on thread scheduling.
"""

from contextvars import ContextVar

import torch

# Sample with `generator=BATCH_RNG.get()`. None selects torch's default generator.
BATCH_RNG: ContextVar[torch.Generator | None] = ContextVar("batch_rng", default=None)

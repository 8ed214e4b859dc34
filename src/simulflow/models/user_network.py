"""Adapts a user's network, `network: my.py:Class`, to the `BaseNetwork` interface.

The class is a `torch.nn.Module` with three methods:

    __init__(vocabulary_size, shape, dropout)
    encode(source [B, S], padding [B, S]) -> memory [B, S, any width]
    decode(target [B, T], memory, padding) -> next-token logits [B, T, vocabulary_size]

`padding` is true where the source is padded. `decode` may return a pair instead: the logits, and
the cross-attention weights [B, T, S] or a list of them per layer. It always gets the whole target
from BOS on, padded on the right, so it needs no cache.
"""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn

from simulflow.base.device import get_compute_dtype
from simulflow.errors import SimulflowError, require
from simulflow.models.base import BaseNetwork, PastCache
from simulflow.models.kinds import NetworkKind
from simulflow.models.settings import BOS, EOS, PAD, Architecture


class UserNetwork(BaseNetwork):
    """The decoder's states are the logits, and its cache holds the earlier token ids."""

    uses_global_rng = True
    supports_half_weights = False  # Ordinary modules create float32 tensors, so it uses autocast.

    def __init__(
        self,
        module_class: Any,
        kind: NetworkKind,
        architecture: Architecture,
        vocabulary_size: int,
        dropout: float,
    ) -> None:
        super().__init__(kind, architecture)
        require(
            isinstance(module_class, type) and issubclass(module_class, nn.Module),
            f"{architecture.family} is not a subclass of torch.nn.Module",
        )
        # In inference, nn.Transformer would use nested tensors and warn that they are a prototype.
        torch.backends.mha.set_fastpath_enabled(False)
        with _wrap_plugin_errors(architecture.family):
            # This attribute's name is the prefix of the stored weights' keys.
            self.own = module_class(vocabulary_size, architecture, dropout)
            self._check_interface(vocabulary_size)

    def encode(self, source: Tensor, images: Tensor | None = None) -> list[Tensor]:
        with self._create_autocast(source.device):
            return [self.own.encode(source, source == PAD)]

    def decode(
        self,
        target: Tensor,
        memory: Sequence[Tensor],
        memory_lengths: Tensor,
        past: PastCache | None = None,
        lower_memory_lengths: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        if not past:
            return self._decode_from_bos(target, memory[0], memory_lengths, attention), []
        (past_ids,), past_starts = past
        token_ids = torch.cat([past_ids, target], 1)
        columns = torch.arange(token_ids.shape[1], device=token_ids.device)
        # The cache is padded on the left, so each row is rotated to begin with BOS.
        rotated_ids = token_ids.gather(1, (columns + past_starts[:, None]) % len(columns))
        logits = self._decode_from_bos(rotated_ids, memory[0], memory_lengths, attention)
        rows = torch.arange(len(token_ids), device=token_ids.device)[:, None]
        target_columns = columns[past_ids.shape[1] :] - past_starts[:, None]
        if attention:
            attention[:] = [weights[rows, target_columns] for weights in attention]
        return logits[rows, target_columns], [token_ids]

    def project_to_vocabulary(self, states: Tensor) -> Tensor:
        return states

    def create_empty_cache(self, memory: Tensor) -> Tensor:
        return memory.new_zeros((0, 1), dtype=torch.int64)

    def _decode_from_bos(
        self, target: Tensor, memory: Tensor, memory_lengths: Tensor, attention: list[Tensor] | None
    ) -> Tensor:
        padding = torch.arange(memory.shape[1], device=memory.device) >= memory_lengths
        with self._create_autocast(target.device):
            result = self.own.decode(target, memory, padding)
        logits, weights = result if isinstance(result, tuple) else (result, None)
        if attention is not None:
            family, layer_count = self.architecture.family, self.architecture.decoder_layers
            require(weights is not None, f"{family} does not return its cross-attention")
            attention += [weights] * layer_count if isinstance(weights, Tensor) else weights
        return cast(Tensor, logits)

    def _create_autocast(self, device: torch.device) -> torch.autocast:
        dtype = get_compute_dtype(device)
        is_enabled = self.training and dtype != torch.float32
        return torch.autocast(device.type, dtype if is_enabled else None, enabled=is_enabled)

    @torch.no_grad()
    def _check_interface(self, vocabulary_size: int) -> None:
        """Check the output shapes and causality. A decoder that attends to the next token would
        learn to copy it, and reach a low loss without translating."""
        self.eval()
        source = torch.tensor([[EOS + 1, EOS + 2, EOS]] * 2)
        target = torch.tensor([[BOS, EOS + 1, EOS + 2, EOS + 3], [BOS, EOS + 1, EOS + 4, EOS + 5]])
        memory = self.encode(source)
        require(
            isinstance(memory[0], Tensor) and memory[0].shape[:-1] == source.shape,
            "encode must return one tensor [sentences, source tokens, any width]",
        )
        logits = self.decode(target, memory, torch.tensor([[3], [3]]))[0]
        require(
            logits.shape == (*target.shape, vocabulary_size),
            "decode must return logits [sentences, target tokens, vocabulary_size]",
        )
        require(
            torch.allclose(logits[0, :2], logits[1, :2], rtol=1e-3, atol=1e-3),
            "decode must be causal, and deterministic in eval mode: the logits at a position may "
            "depend only on the tokens up to that position",
        )
        self.train()


@contextmanager
def _wrap_plugin_errors(plugin_name: str) -> Iterator[None]:
    """Convert any exception to a `SimulflowError` that names the line in the user's file."""
    try:
        yield
    except Exception as error:
        filename = plugin_name.rpartition(":")[0].rpartition("/")[2]
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename.endswith(filename)]
        location = f" (line {line_numbers[-1]})" if line_numbers else ""
        raise SimulflowError(f"cannot use the network {plugin_name}: {error}{location}") from None

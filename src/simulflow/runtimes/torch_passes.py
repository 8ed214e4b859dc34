"""The device's side of the torch runtime: one function for each kind of pass over a batch.

No function reads from the device, so each can be captured in a CUDA graph.

Shapes: B requests, T target and S source tokens, P cached positions, N real positions. The
`*_rows` arguments index the pools, and `positions` [N] indexes a flattened [B, T] batch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from simulflow.base.device import to_device
from simulflow.images.settings import VECTORS_PER_IMAGE
from simulflow.models.kinds import KINDS
from simulflow.models.model import Model
from simulflow.models.settings import EOS
from simulflow.runtimes.row_pool import RowPool

MAX_CPU_LOGITS, MAX_GPU_LOGITS = 1 << 21, 1 << 27  # Bounds the memory of the softmax.


class TorchPasses:
    """A network, with the pools of all streams' memories and caches."""

    def __init__(self, model: Model, network: Any, device: torch.device) -> None:
        self.network, self.has_end_head = network, KINDS[model.kind].has_end_head
        max_logits = MAX_CPU_LOGITS if device.type == "cpu" else MAX_GPU_LOGITS
        self.max_scored_rows = max(1, max_logits // model.vocabulary.size)
        self.forbidden_ids = to_device(model.vocabulary.forbidden_ids, device)
        # A dummy pass determines the shapes of the pools' rows.
        size = model.image_size
        images = torch.zeros(1, VECTORS_PER_IMAGE, size, device=device) if size else None
        memory = torch.stack(network.encode(torch.full((1, 1), EOS, device=device), images))[:, 0]
        self.memories = RowPool(memory)
        self.caches = RowPool(network.create_empty_cache(memory.transpose(0, 1)).transpose(0, 1))

    def encode(
        self, source: Tensor, positions: Tensor, new_rows: Tensor, images: Tensor | None = None
    ) -> None:
        """Encode `source` [B, S], and store the memory's `positions` in `new_rows`."""
        self.memories.write_rows(
            new_rows, _select_positions(self.network.encode(source, images), positions)
        )

    def decode(
        self,
        is_edit: bool,
        candidate_count: int,
        attention_layer: int | None,
        token_ids: Tensor,
        memory_rows: Tensor,
        past_rows: Tensor,
        limits: Tensor,
        positions: Tensor,
        new_rows: Tensor,
        following: Tensor,
    ) -> tuple[Tensor, ...]:
        """Decode `token_ids` [B, T], and store their keys and values in `new_rows` [N].

        `limits` [B, 3] holds the memory's length, the first real column of `past_rows` [B, P],
        and the length that the layers below the top may read.

        Returns a row for each position: the probability of its `following` token, the highest
        probabilities, their tokens, and the heads' outputs. If `attention_layer` is given, that
        layer's cross-attention [B, T, S] follows.
        """
        attention: list[Tensor] | None = None if attention_layer is None else []
        past = self.caches.read_rows(past_rows), limits[:, 1]
        memory = self.memories.read_rows(memory_rows)
        states, caches = self.network.decode(
            token_ids, memory, limits[:, :1], past, limits[:, 2:], attention=attention
        )
        new_caches = [cache[:, past_rows.shape[1] :] for cache in caches]
        self.caches.write_rows(new_rows, _select_positions(new_caches, positions))
        real_states = states.flatten(0, 1).index_select(0, positions)
        scores = self._score_states(real_states, following, candidate_count)
        heads = [self.network.end_head(real_states)] if self.has_end_head else []
        if is_edit:
            probs = scores.new_ones(token_ids.numel(), 2).index_copy_(0, positions, scores[:, :2])
            edits = self.network.run_edit_layer(
                token_ids, states, probs.unflatten(0, token_ids.shape)
            )
            heads.append(edits.flatten(0, 1).index_select(0, positions))
        results = torch.cat([scores, *heads], 1)
        if attention is None or attention_layer is None:
            return (results,)
        return results, attention[attention_layer % len(attention)].float()

    def plan_edits(
        self, token_ids: Tensor, memory_rows: Tensor, limits: Tensor
    ) -> tuple[Tensor, ...]:
        """Return a parallel LevT's logits of deletions and of placeholder counts."""
        states = self.network.decode_draft(token_ids, self.memories.read_rows(memory_rows), limits)
        return tuple(logits.float() for logits in self.network.compute_edit_logits(states))

    def fill_placeholders(
        self, token_ids: Tensor, memory_rows: Tensor, limits: Tensor, positions: Tensor
    ) -> tuple[Tensor, ...]:
        """Return a parallel LevT's scores at `positions`, in the layout of `decode`."""
        states = self.network.decode_draft(token_ids, self.memories.read_rows(memory_rows), limits)
        states = states.flatten(0, 1).index_select(0, positions)
        return (self._score_states(states, torch.zeros_like(positions), 1),)

    def _score_states(self, states: Tensor, following: Tensor, candidate_count: int) -> Tensor:
        chunks, chunk_size = [], self.max_scored_rows
        for rows, token_ids in zip(
            states.split(chunk_size), following.split(chunk_size), strict=True
        ):
            logits = self.network.project_to_vocabulary(rows).index_fill_(
                -1, self.forbidden_ids, -1e4
            )
            probs = logits.softmax(-1, dtype=torch.float32)
            best = probs.topk(candidate_count) if candidate_count > 1 else probs.max(1, True)
            chunks.append(torch.cat([probs.gather(1, token_ids[:, None]), *best], 1))
        return torch.cat(chunks)


def _select_positions(layers: Sequence[Tensor], positions: Tensor) -> Tensor:
    """Gather `positions` from each layer's [B, T, ...] into [layers, N, ...]."""
    return torch.stack(list(layers)).flatten(1, 2).index_select(1, positions)

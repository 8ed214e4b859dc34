"""The losses of the built-in Transformers on packed sentences. Their operations depend only on the
shapes of their arguments, so that each can be captured in a CUDA graph.

Labels are [N], one for each target position, and `IGNORE_INDEX` adds no loss. `pairs` are the
tensors of `PackedPairs.arrays`.
"""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from simulflow.models.attention import AnyAttentionMask, AttentionMask, PackedAttentionMask
from simulflow.models.parallel_levt import ParallelLevtNetwork
from simulflow.models.settings import GAP_CLASS_COUNT
from simulflow.models.transformer import TransformerNetwork
from simulflow.training.backward import LossResult
from simulflow.training.losses import compute_cross_entropy, compute_token_probs
from simulflow.training.packing import BatchLayout
from simulflow.training.rollin import IGNORE_INDEX

GAP_LOSS_WEIGHT = 0.5


@dataclass(frozen=True)
class PackedLosses:
    network: TransformerNetwork
    label_smoothing: float
    layout: BatchLayout

    def compute_token_loss(
        self,
        sample_count: int,
        labels: Tensor,
        labelled_positions: Tensor | None = None,
        end_gaps: Tensor | None = None,
        **pairs: Tensor,
    ) -> LossResult:
        """The token head's loss, and sampled token ids for the first `sample_count` labels.

        If `labelled_positions` is given, the labels belong to just those positions. `end_gaps`
        are the labels of a LevT's end head.
        """
        states = self.compute_states(**pairs).flatten(0, 1)
        gap_loss = (
            0 if end_gaps is None else _compute_gap_loss(self.network.end_head(states), end_gaps)
        )
        if labelled_positions is not None:
            states = states.index_select(0, labelled_positions)
        loss, sampled_ids = compute_cross_entropy(
            states,
            self.network.embedding,
            labels.clamp_min(0),
            self.label_smoothing,
            sample_count,
            (labels != IGNORE_INDEX).float(),
        )
        return LossResult(loss + gap_loss, sampled_ids)

    def compute_edit_loss(
        self, deletions: Tensor, gaps: Tensor, edit_spans: Tensor, **pairs: Tensor
    ) -> LossResult:
        """The loss of a LevT's edit layer. The layers below it get no gradient."""
        draft = pairs["target"]
        with torch.no_grad():
            states = self.compute_states(**pairs)
            probs = compute_token_probs(states, self.network.embedding, draft.roll(-1, 1))
        mask = self._create_mask(edit_spans, draft, is_self_attention=True)
        logits = self.network.run_edit_layer(draft, states, probs, mask).flatten(0, 1)
        deletion_logits, left, right = logits.split([1, GAP_CLASS_COUNT, GAP_CLASS_COUNT], -1)
        gap_loss = _compute_gap_loss(left[:-1] + right[1:], gaps[:-1])
        return LossResult(_compute_deletion_loss(deletion_logits[:, 0], deletions) + gap_loss)

    def compute_parallel_edit_loss(
        self, deletions: Tensor, gaps: Tensor, **pairs: Tensor
    ) -> LossResult:
        """The loss of a parallel LevT's deletion and placeholder heads."""
        network = cast(ParallelLevtNetwork, self.network)
        states = self.compute_states(**pairs).flatten(0, 1)
        deletion_logits, gap_logits = network.compute_edit_logits(states[None])
        gap_loss = _compute_gap_loss(gap_logits[0], gaps[:-1])
        return LossResult(_compute_deletion_loss(deletion_logits[0], deletions) + gap_loss)

    def compute_states(
        self,
        source: Tensor,
        source_spans: Tensor,
        target: Tensor,
        target_spans: Tensor,
        cross_spans: Tensor,
        images: Tensor | None = None,
        image_indices: Tensor | None = None,
    ) -> Tensor:
        """The decoder's states, in the shape of `target` with the width as a further axis."""
        indexed_images = None
        if images is not None and image_indices is not None:
            indexed_images = images.float(), image_indices
        mask = self._create_mask(source_spans, source, is_self_attention=True)
        return self.network.decode_without_cache(
            target,
            self.network.encode_packed(source, mask, indexed_images),
            self._create_mask(target_spans, target, is_self_attention=True),
            self._create_mask(cross_spans, source, is_self_attention=False),
        )

    def _create_mask(
        self, spans: Tensor, keys: Tensor, is_self_attention: bool
    ) -> AnyAttentionMask:
        if self.layout == "padded":
            return AttentionMask((spans[:, 1] - spans[:, 0]).view(len(keys), -1), keys.shape[1])
        return PackedAttentionMask(spans, is_self_attention)


def _compute_deletion_loss(logits: Tensor, deletions: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(
        logits.float(),
        (deletions == 1).float(),
        (deletions != IGNORE_INDEX).float(),
        reduction="sum",
    )


def _compute_gap_loss(logits: Tensor, gaps: Tensor) -> Tensor:
    """Gap sizes are clipped to the last class."""
    sizes = gaps.clamp_max(logits.shape[-1] - 1)
    # Summing inside `cross_entropy` would run on a single block of a GPU.
    return GAP_LOSS_WEIGHT * functional.cross_entropy(logits.float(), sizes, reduction="none").sum()

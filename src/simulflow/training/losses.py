"""The output projection fused with cross-entropy. A CPU computes the logits in cache-sized chunks.

Shapes: N positions, W width, V vocabulary size.
"""

from typing import Any

import torch
from torch import Tensor

from simulflow.base.fusion import fusible
from simulflow.models import attention_kernels as kernels
from simulflow.models.attention import as_rows
from simulflow.models.rng import BATCH_RNG

CPU_CHUNK_LOGITS = 1 << 21
VOCABULARY_BLOCK_SIZE = 64  # V is padded to a multiple of this, for vector units and tensor cores.


def compute_cross_entropy(
    states: Tensor,
    embedding: Tensor,
    labels: Tensor,
    smoothing: float,
    sample_count: int = 0,
    weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Compute the loss of the logits `states @ embedding.T`.

    Args:
        states: [N, W]
        embedding: [V, W]
        labels: Token ids [N].
        smoothing: The label smoothing. It enters the gradient, but not the returned value.
        sample_count: The number of leading positions at which to sample a token.
        weights: [N], a factor for each position's loss.

    Returns:
        The summed negative log-likelihood, and the sampled token ids [sample_count].
    """
    result: tuple[Tensor, Tensor] = _FusedCrossEntropy.apply(
        states, embedding, labels, smoothing, sample_count, weights
    )
    return result


def compute_token_probs(states: Tensor, embedding: Tensor, token_ids: Tensor) -> Tensor:
    """Return [..., 2] for `states` [..., W], with no gradient: the probability of `token_ids`
    [...], and that of the most probable token."""
    states = states.flatten(0, -2)
    chunk_size, padded = _get_chunk_size(states, embedding), _pad_embedding(embedding)
    chunks = zip(states.split(chunk_size), token_ids.flatten().split(chunk_size), strict=True)
    probs = [
        _select_probs(_compute_logits(chunk_states, padded, len(embedding)), chunk_ids[:, None])
        for chunk_states, chunk_ids in chunks
    ]
    return torch.cat(probs).view(*token_ids.shape, 2)


def _get_chunk_size(states: Tensor, embedding: Tensor) -> int:
    return max(256, CPU_CHUNK_LOGITS // len(embedding)) if states.is_cpu else max(1, len(states))


def _pad_embedding(embedding: Tensor) -> Tensor:
    padding = -len(embedding) % VOCABULARY_BLOCK_SIZE
    return torch.nn.functional.pad(embedding, (0, 0, 0, padding)) if padding else embedding


def _compute_logits(states: Tensor, padded_embedding: Tensor, vocabulary_size: int) -> Tensor:
    """Return logits with no gradient, in which the padding of the vocabulary is masked."""
    logits = states.detach() @ padded_embedding.detach().T
    logits[:, vocabulary_size:] = -1e4
    return logits


def _apply_softmax(logits: Tensor) -> Tensor:
    """This may overwrite `logits`."""
    if not logits.is_cpu or logits.dtype == torch.float16:
        return logits.softmax(-1)
    kernels.apply_row_softmax(as_rows(logits))  # Several times faster than torch's.
    return logits


_apply_fused_softmax = fusible(dynamic_axis=0)(_apply_softmax)


@fusible(dynamic_axis=0)
def _select_probs(logits: Tensor, token_ids: Tensor) -> Tensor:
    probs = _apply_softmax(logits)
    return torch.cat([probs.gather(1, token_ids), probs.amax(1, True)], 1)


class _FusedCrossEntropy(torch.autograd.Function):
    """The forward pass also computes the gradients, so that no logits are stored."""

    @staticmethod
    def forward(
        context: Any,
        states: Tensor,
        embedding: Tensor,
        labels: Tensor,
        smoothing: float,
        sample_count: int,
        weights: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        vocabulary_size, padded = len(embedding), _pad_embedding(embedding)
        chunk_size = _get_chunk_size(states, embedding)
        loss, samples = states.new_zeros((), dtype=torch.float32), labels.new_empty(sample_count)
        # Both gradients start with the uniform term of label smoothing.
        grad_states = (-smoothing * embedding.mean(0)).repeat(len(states), 1)
        weighted_states = states if weights is None else states * weights[:, None].to(states.dtype)
        mean_state = weighted_states.mean(0).nan_to_num_()  # The sum could overflow float16.
        grad_uniform = mean_state * (-smoothing * len(states) / vocabulary_size)
        grad_embedding = grad_uniform.repeat(len(padded), 1)
        for start in range(0, len(states), chunk_size):
            rows = slice(start, start + chunk_size)
            probs = _apply_fused_softmax(_compute_logits(states[rows], padded, vocabulary_size))
            chunk_labels = labels[rows, None]
            if start < sample_count:
                sampled_ids = _sample_tokens(probs[: sample_count - start])
                samples[rows] = sampled_ids.clamp_(max=vocabulary_size - 1)
            label_probs = probs.gather(1, chunk_labels)
            log_probs = label_probs[:, 0].float().clamp_min(1e-30).log()
            loss -= log_probs.sum() if weights is None else log_probs @ weights[rows]
            grad_logits = probs.scatter_(1, chunk_labels, label_probs - (1 - smoothing))
            grad_states[rows].addmm_(grad_logits, padded)
            grad_embedding.addmm_(grad_logits.T, weighted_states[rows])
        if weights is not None:
            grad_states *= weights[:, None]
        context.save_for_backward(grad_states, grad_embedding[:vocabulary_size])
        context.mark_non_differentiable(samples)
        return loss, samples

    @staticmethod
    def backward(context: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (gradient * grad_loss for gradient in context.saved_tensors)
        return *gradients, None, None, None, None


def _sample_tokens(probs: Tensor) -> Tensor:
    """Sample from `probs` [N, V] at temperature 0.5, which favours the errors of greedy search."""
    # A cumulative sum over all of V is slow, so this samples a block, and then a token within it.
    blocks = probs.unflatten(1, (-1, VOCABULARY_BLOCK_SIZE))
    block_indices = _sample_by_square(torch.linalg.vector_norm(blocks, dim=-1))
    rows = torch.arange(len(probs), device=block_indices.device)
    return VOCABULARY_BLOCK_SIZE * block_indices + _sample_by_square(blocks[rows, block_indices])


def _sample_by_square(values: Tensor) -> Tensor:
    """Sample one column per row, with a probability proportional to its squared value."""
    cumulative = values.float().square().cumsum_(-1)
    thresholds = torch.rand(len(values), 1, generator=BATCH_RNG.get(), device=values.device)
    thresholds *= cumulative[:, -1:]
    return torch.searchsorted(cumulative, thresholds)[:, 0].clamp_(max=cumulative.shape[1] - 1)

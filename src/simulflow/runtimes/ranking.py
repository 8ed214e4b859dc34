"""Selection of the most probable tokens from a torch model's logits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from simulflow.base.simd import LANES
from simulflow.runtimes.forward import rank_tokens

MASKED_LOGIT = -1e4


def rank_logits(
    logits: Tensor, logit_bias: Tensor, query_ids: Sequence[int], count: int
) -> tuple[list[list[int]], list[list[float]], list[float]]:
    """Return per row of `logits` [N, V] the `count` best token ids, their probabilities, and the
    probability of the row's entry in `query_ids`. `logit_bias` [V] is added before the softmax."""
    if logits.is_cpu:
        if padding := -len(logit_bias) % (2 * LANES):
            logits, logit_bias = (
                nn.functional.pad(tensor, (0, padding), value=MASKED_LOGIT)
                for tensor in (logits, logit_bias)
            )
        top_ids = np.empty((len(logits), count), np.int64)
        top_probs = np.empty(top_ids.shape, np.float32)
        query_probs = np.empty(len(logits), np.float32)
        inputs = logits.contiguous().numpy(), logit_bias.numpy(), np.array(query_ids)
        rank_tokens(*inputs, top_ids, top_probs, query_probs)
        return top_ids.tolist(), top_probs.tolist(), query_probs.tolist()
    probs = (logits + logit_bias).softmax(-1)
    top = probs.topk(count)
    queried = probs.gather(1, torch.tensor(query_ids, device=logits.device)[:, None])
    return top.indices.tolist(), top.values.tolist(), queried[:, 0].tolist()

"""The layout of the end and edit heads' logits, and their conversion to probabilities.

A row holds the end head's logits. After an `Edit` these follow: the deletion logit, then the
position's terms in the placeholder logits of the gap on its right, and of the gap on its left.
"""

import math
from typing import Any

import numpy as np

from simulflow.base.jit import kernel
from simulflow.base.ragged import Array
from simulflow.models.settings import GAP_CLASS_COUNT, compute_gate_logit
from simulflow.runtimes.requests import Decode, Edit, Gate, Step

END_OFFSET, DELETION_OFFSET = 0, GAP_CLASS_COUNT
RIGHT_GAP_OFFSET, LEFT_GAP_OFFSET = GAP_CLASS_COUNT + 1, 2 * GAP_CLASS_COUNT + 1


def add_head_outputs(request: Decode | Edit | Gate, step: Step, head_logits: Array) -> Any:
    """Return the response to `request`: `step`, with the edit or gate probabilities if asked."""
    if isinstance(request, Edit):
        probs = compute_edit_probs(head_logits, request.deletion_bias, request.placeholder_bias)
        return step, probs.tolist()
    if isinstance(request, Gate):
        logit = compute_gate_logit(head_logits[0], math.log(max(step.probs[0][0], 1e-20)))
        return step, 1 / (1 + math.exp(-max(-30, logit)))
    return step


@kernel
def compute_missing_probs(head_logits: Array) -> Array:
    """Return each position's probability that a further token follows it."""
    probs = np.empty(len(head_logits))
    for row in range(len(head_logits)):
        probs[row] = _compute_missing_prob(head_logits[row, END_OFFSET:DELETION_OFFSET], 0.0)
    return probs


@kernel
def compute_edit_probs(head_logits: Array, deletion_bias: float, placeholder_bias: float) -> Array:
    """Return [draft token, 2]: the probabilities of deleting it, and of inserting before it.

    The positional bias adds bias * (L - i) / L, at position i of L, to the logits of keeping the
    token and of inserting nothing.
    """
    length = len(head_logits) - 1
    probs, logits = np.empty((length, 2)), np.empty(GAP_CLASS_COUNT, np.float32)
    for index in range(length):
        deletion_logit = (
            head_logits[index + 1, DELETION_OFFSET] - deletion_bias * (length - index - 1) / length
        )
        for count in range(GAP_CLASS_COUNT):
            logits[count] = (
                head_logits[index, RIGHT_GAP_OFFSET + count]
                + head_logits[index + 1, LEFT_GAP_OFFSET + count]
            )
        probs[index, 0] = 1 / (1 + math.exp(-deletion_logit))
        probs[index, 1] = _compute_missing_prob(
            logits, placeholder_bias * (length - index) / length
        )
    return probs


@kernel
def _compute_missing_prob(logits: Array, bias: float) -> float:
    """Return the probability of at least one token, from a placeholder head's `logits`."""
    odds = 0.0
    for count in range(1, GAP_CLASS_COUNT):
        odds += math.exp(logits[count] - logits[0] - bias)
    return 1 - 1 / (1 + odds)

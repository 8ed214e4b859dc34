"""GSiMT's likelihood over all read/write paths, and its prior on lags (after Miao et al. 2021).

Cell (j, i) is target token j after i + 1 source words.

Shapes: B pairs, T target tokens, M source words, C cells of the band, L lags.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from simulflow.training.band import CHOOSE, READ, WRITE

LOG_ZERO = -1e4  # Finite, so that sums and differences do not give NaN.


def compute_forward_scores(log_write: Tensor, log_read: Tensor, log_emit: Tensor) -> Tensor:
    """Run the forward algorithm on log-probabilities [..., T, M].

    Returns log alpha [..., T, M], the probability of the paths that write token j in cell (j, i).
    With r(j, i) the probability of reaching that cell,

        r(j, i) = alpha(j - 1, i) + r(j, i - 1) read(j, i - 1)
        alpha(j, i) = r(j, i) write(j, i) emit(j, i)

    If R is the exclusive cumulative sum of a row of `log_read`, that row of log r is
    R + logcumsumexp(log alpha - R), so only the loop over j is sequential.
    """
    read_sums = log_read.double().cumsum(-1) - log_read
    alpha = torch.full_like(read_sums[..., 0, :], LOG_ZERO)
    alpha[..., 0], rows = 0, []
    for sums, writes in zip(read_sums.unbind(-2), (log_write + log_emit).unbind(-2), strict=True):
        rows.append(alpha := (alpha - sums).logcumsumexp(-1) + sums + writes)
    return torch.stack(rows, -2)


def compute_lag_prior(rate: float, lag_cap: int) -> list[float]:
    """Return Poisson probabilities of the lags 0 to `lag_cap`. The last includes the whole tail."""
    probs = [math.exp(-rate) * rate**lag / math.factorial(lag) for lag in range(lag_cap)]
    return [*probs, 1 - sum(probs)]


def compute_path_loss(
    gate_logits: Tensor,
    log_emit: Tensor,
    lattice_indices: Tensor,
    moves: Tensor,
    lag_one_hot: Tensor,
    expected_lag_counts: Tensor,
    prior_weight: float,
) -> tuple[Tensor, Tensor]:
    """Compute the loss that trains the gate.

    The marginal likelihood p(y | x) tolerates a bad path as long as another is good, but decoding
    follows a single path. So the loss is the mean of -log p(y | x) and the expected token loss
    under the gate's distribution over paths. The prior adds a KL divergence on the lags of the
    whole batch. A divergence per word would not let the gate wait for only the difficult words.

    Args:
        gate_logits: [C], the logit of WRITE in each cell.
        log_emit: [C], the log-probability of each cell's target token.
        lattice_indices: [C], each cell's index into the flattened `moves`.
        moves: [B, T, M], READ, CHOOSE or WRITE.
        lag_one_hot: [C, L], from `LatticeBand.compute_lag_statistics`.
        expected_lag_counts: [L], from the same method.
        prior_weight: The factor of the KL divergence.

    Returns:
        The loss without the token losses, and the weights [C] with which the caller adds those.
    """
    zeros = gate_logits.new_zeros(moves.numel())
    gates = zeros.index_put((lattice_indices,), gate_logits).view_as(moves)
    log_emit = log_emit.requires_grad_()
    emissions = zeros.index_put((lattice_indices,), log_emit).view_as(moves)
    log_write = torch.where(moves == CHOOSE, logsigmoid(gates), LOG_ZERO * (moves == READ))
    log_read = torch.where(moves == CHOOSE, logsigmoid(-gates), LOG_ZERO * (moves == WRITE))
    # The second lattice has no emissions, and gives the probability of writing under the gate.
    log_alpha, log_occupancy = compute_forward_scores(
        log_write, log_read.expand(2, -1, -1, -1), torch.stack([emissions, zeros.view_as(moves)])
    )
    log_likelihood = log_alpha[:, -1].logsumexp(-1).sum()
    posterior = torch.autograd.grad(log_likelihood, log_emit, retain_graph=True)[0]
    occupancy, log_emit = log_occupancy.flatten()[lattice_indices].exp().float(), log_emit.detach()
    lag_counts = occupancy @ lag_one_hot + 1e-6
    prior_loss = prior_weight * lag_counts @ (lag_counts / (expected_lag_counts + 1e-6)).log()
    loss = prior_loss - (log_likelihood + occupancy @ log_emit) / 2
    # Decoding predicts a token before each READ too, to see whether the word has ended.
    read_probs = (log_occupancy - log_write + log_read).flatten()[lattice_indices].exp().float()
    token_weights = ((posterior + occupancy) / 2 + read_probs).detach()
    # This term has no gradient. It cancels the value of the token losses that the caller adds.
    return (loss + token_weights @ log_emit).float(), token_weights

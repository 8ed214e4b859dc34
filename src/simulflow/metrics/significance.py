"""Percentile bootstrap intervals and paired bootstrap tests (Koehn 2004).

Sentences are resampled, and so are the runs of a system with several seeds (Sellam et al. 2022).
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.metrics.metric import Metric, MetricStatistics

RESAMPLE_COUNT = 1000
_RESAMPLES_PER_BATCH = 20
SIGNIFICANCE_LEVEL = 0.05
Metrics = Mapping[str, Metric]
_get_threadpool_controller = cache(ThreadpoolController)


class Estimate(NamedTuple):
    value: float  # The mean over the seeds.
    low: float  # The bounds of the 95% confidence interval.
    high: float
    sd: float | None = None  # The standard deviation between the seeds, if there are several.

    @property
    def standard_error(self) -> float:
        """The interval's width divided by 2 * 1.96, as for a normal distribution."""
        return (self.high - self.low) / 3.92


class Difference(NamedTuple):
    """A paired difference, with its 95% confidence interval and its two-sided p-value."""

    difference: float
    low: float
    high: float
    p: float


def _resample_sentences(run: MetricStatistics, metrics: Metrics) -> Array:
    """Return [metric, 1 + resample]: each score on the full set, and then on each resample.

    The draws depend only on the number of sentences, so all runs on one test set are paired.
    """
    table, rng = np.hstack([run[name] for name in metrics]), np.random.default_rng(0)
    size, sums = len(table), [table.sum(0, keepdims=True)]
    float32_table = table.astype(np.float32)
    # On a busy machine, synchronising BLAS threads takes far longer than these products.
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        for _ in range(RESAMPLE_COUNT // _RESAMPLES_PER_BATCH):
            draws = rng.integers(size, size=(_RESAMPLES_PER_BATCH, size))
            counts = np.array([np.bincount(row, minlength=size) for row in draws], np.float32)
            sums.append(counts @ float32_table)
    column_ends = np.cumsum([run[name].shape[1] for name in metrics])
    metric_sums = zip(metrics.values(), np.split(np.vstack(sums).T, column_ends), strict=False)
    return np.array([metric.formula(*columns) for metric, columns in metric_sums])


def _resample_seeds(scores: Array, seed: int) -> Array:
    """Average `scores` [run, metric, 1 + resample] over runs that are drawn for each resample.

    Drawing n of n runs would understate the variance by a factor (n - 1) / n, so n - 1 are drawn.
    """
    run_count, rng = len(scores), np.random.default_rng(seed)
    draw_count, uniform = max(1, run_count - 1), np.full(run_count, 1 / run_count)
    draws = rng.multinomial(draw_count, uniform, RESAMPLE_COUNT)
    weights = np.vstack([uniform, draws / draw_count])
    means: Array = np.einsum("rmb,br->mb", scores, weights)
    return means


def _compute_interval(values: Array) -> tuple[float, float, float]:
    low, high = np.nanpercentile(values, (2.5, 97.5)).tolist()
    return float(values[0]), low, high


def estimate_scores(runs: Sequence[MetricStatistics], metrics: Metrics) -> dict[str, Estimate]:
    """Return each defined score with its interval. `runs` holds one system's run for each seed."""
    metrics = {name: metric for name, metric in metrics.items() if name in runs[0]}
    if not metrics:
        return {}
    scores = np.array([_resample_sentences(run, metrics) for run in runs])
    means, estimates = _resample_seeds(scores, 1), {}
    for name, values, by_seed in zip(metrics, means, scores[..., 0].T, strict=True):
        if not np.isnan(values[0]):
            sd = float(by_seed.std(ddof=1)) if len(runs) > 1 else None
            estimates[name] = Estimate(*_compute_interval(values), sd)
    return estimates


def estimate_differences(
    system: Sequence[MetricStatistics],
    baseline: Sequence[MetricStatistics],
    metrics: Metrics,
    pair_seeds: bool = False,
) -> dict[str, Difference]:
    """Run the paired bootstrap test of `system` minus `baseline`.

    Args:
        system: The statistics of each of its runs.
        baseline: The same for the baseline, on the same sentences.
        metrics: The metrics to compare. Those that either side lacks are skipped.
        pair_seeds: Whether both sides are the same runs, which are then resampled together.

    Returns:
        The difference for each metric that is defined on both sides.
    """
    metrics = {name: metrics[name] for name in metrics if name in system[0] and name in baseline[0]}
    if not metrics:
        return {}
    sizes = [len(side[0][next(iter(metrics))]) for side in (system, baseline)]
    require(sizes[0] == sizes[1], f"cannot pair {sizes[0]} sentences with {sizes[1]}")
    system_scores, baseline_scores = (
        np.array([_resample_sentences(run, metrics) for run in side]) for side in (system, baseline)
    )
    baseline_seed = 1 if pair_seeds else 2
    table = _resample_seeds(system_scores, 1) - _resample_seeds(baseline_scores, baseline_seed)
    differences = {}
    for name, gains in zip(metrics, table, strict=True):
        if not np.isnan(gains[0]):
            tail_count = min((gains[1:] <= 0).sum(), (gains[1:] >= 0).sum())
            p = min(1.0, float(2 * (tail_count + 1) / np.isfinite(gains).sum()))
            differences[name] = Difference(*_compute_interval(gains), p)
    return differences

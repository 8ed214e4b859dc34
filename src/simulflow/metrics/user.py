"""Loads a user's metric, named as `file.py:name`: a function of one sentence, or a `Metric`."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from simulflow.base.fingerprint import compute_fingerprint
from simulflow.base.plugins import find_error_line, get_plugin_file, load_plugin
from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError, require
from simulflow.metrics.comet import parse_comet_model
from simulflow.metrics.metric import Metric, Signature, compute_ratio
from simulflow.metrics.scored_set import ScoredSet


def get_column_name(plugin: str) -> str:
    return "comet" if parse_comet_model(plugin) else plugin.rpartition(":")[2]


@cache
def load_user_metric(plugin: str) -> Metric:
    """Load `plugin`, and wrap it so that its errors and invalid values are reported clearly."""
    definition, name = load_plugin(plugin), get_column_name(plugin)
    require(
        isinstance(definition, Metric)
        or (callable(definition) and not inspect.isclass(definition)),
        f"{plugin} must be a function of one sentence, or a Metric",
    )
    metric = definition if isinstance(definition, Metric) else Metric.mean(definition, digits=3)

    def compute_statistics(scored: ScoredSet) -> Array:
        with _wrap_plugin_errors(plugin):
            table = np.array(metric.statistics(scored), float)
        require(
            table.ndim == 2 and len(table) == len(scored) and np.isfinite(table).all(),
            f"the metric {plugin} must return a finite number, or a row of them, for each sentence",
        )
        apply_formula(*table.T[:, :1])  # Fail early if the formula takes another column count.
        return table

    def apply_formula(*sums: Array) -> Array:
        """Call the user's formula once per resample, so that it need not handle arrays."""
        with _wrap_plugin_errors(plugin), np.errstate(all="ignore"):
            values = np.array([metric.formula(*row) for row in zip(*sums, strict=True)], float)
        return np.where(np.isfinite(values), values, np.nan)

    return replace(
        metric,
        statistics=compute_statistics,
        formula=compute_ratio if metric.formula is compute_ratio else apply_formula,
        title=metric.title or name,
        signature=metric.signature
        or Signature(name, lambda _: f"code:{compute_fingerprint(plugin)}"),
    )


@contextmanager
def _wrap_plugin_errors(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        line = find_error_line(error, (get_plugin_file(plugin) or Path()).resolve())
        location = f" at line {line}" if line else ""
        raise SimulflowError(f"the metric {plugin} failed{location}: {error!r}") from None

"""A panel: the tables and plots of the report for one test set and reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from simulflow.config.speech import filter_budget_by_unit
from simulflow.experiment.comparisons import Comparison
from simulflow.experiment.results import ScoreRow
from simulflow.metrics.builtin import adapt_to_speech
from simulflow.metrics.settings import Budget
from simulflow.metrics.significance import Metrics
from simulflow.report import plots
from simulflow.report.latex import render_latex_table


@dataclass(frozen=True)
class Panel:
    test_set: str
    reference: str
    rows: list[ScoreRow]
    comparisons: list[Comparison]
    metrics: Metrics  # The metrics that are defined for at least one row.
    budget: Budget  # The experiment's limits on `metrics`.
    systems: Sequence[str]
    system_budgets: Mapping[str, Budget]  # The limits that each system was tuned for.

    def get_budget_misses(self, row: ScoreRow) -> list[str]:
        """The names of the limits that `row` misses in its system's budget."""
        limits = self.system_budgets.get(row.key.system, self.budget)
        limits = {name: limit for name, limit in limits.items() if name in self.metrics}
        limits = filter_budget_by_unit(limits, row.summary.is_speech)
        misses = find_budget_misses(row, limits, self.metrics)
        return [*misses, "degeneracy"] if limits and row.summary.is_degenerate else misses

    @property
    def stem(self) -> str:
        return f"{self.test_set}-{self.reference}"

    @property
    def tuned_rows(self) -> list[ScoreRow]:
        return [row for row in self.rows if row.is_tuned]

    @property
    def headline_metrics(self) -> Metrics:
        return {name: metric for name, metric in self.metrics.items() if metric.is_headline}

    @property
    def compared_metrics(self) -> Metrics:
        return {
            name: metric for name, metric in self.headline_metrics.items() if not metric.is_timed
        }

    @cached_property
    def tables(self) -> dict[str, bytes]:
        """The LaTeX tables, by file name."""
        metrics, get_misses = self.headline_metrics, self.get_budget_misses
        tuned = render_latex_table(self.tuned_rows, self.comparisons, metrics, get_misses)
        settings = render_latex_table(self.rows, (), metrics, get_misses, show_settings=True)
        return {f"{self.stem}.tex": tuned.encode(), f"{self.stem}-settings.tex": settings.encode()}

    @cached_property
    def figures(self) -> dict[str, plots.Plot]:
        """The trade-off plots, by file name without its suffix."""
        return {
            f"{self.stem}-{name}": plots.plot_trade_off(
                self.rows, self.systems, name, metric.axis, f"{self.stem}-"
            )
            for name, metric in self.metrics.items()
            if metric.axis
        }


def find_budget_misses(row: ScoreRow, budget: Budget, metrics: Metrics) -> list[str]:
    """The names of the scores in `budget` that exceed their limit in `row`, or undefined."""
    return [
        name
        for name, limit in budget.items()
        if (value := row.summary.get_value(name)) is None
        or metrics[name].compute_cost(value) > metrics[name].compute_cost(limit)
    ]


def build_panels(
    rows: Sequence[ScoreRow],
    comparisons: Sequence[Comparison],
    metrics: Metrics,
    budget: Budget,
    system_budgets: Mapping[str, Budget],
) -> Iterator[Panel]:
    systems = list(dict.fromkeys(row.key.system for row in rows))
    for key in dict.fromkeys((row.key.test_set, row.key.reference) for row in rows):
        panel_rows = [row for row in rows if row.key[1:] == key]
        is_speech = panel_rows[0].summary.is_speech
        names = {name for row in panel_rows for name in row.summary.estimates}
        defined = {name: metric for name, metric in metrics.items() if name in names}
        defined = adapt_to_speech(defined) if is_speech else defined
        limits = {name: limit for name, limit in budget.items() if name in defined}
        limits = filter_budget_by_unit(limits, is_speech)
        paired_tests = [comparison for comparison in comparisons if comparison.key[1:] == key]
        yield Panel(*key, panel_rows, paired_tests, defined, limits, systems, system_budgets)

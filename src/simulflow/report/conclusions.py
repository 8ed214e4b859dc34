"""The report's verdict: a paragraph of prose for each test set and reference."""

from collections.abc import Iterator, Sequence

from simulflow.experiment.results import PHOTOS_SUFFIX, SHUFFLED_SUFFIX, ScoreRow
from simulflow.experiment.tuning import Trial
from simulflow.metrics.significance import SIGNIFICANCE_LEVEL, Difference, estimate_differences
from simulflow.report.panel import Panel, find_budget_misses

_FROZEN_PHRASES = {"frozen": "stands still for five words in {}% of sentences"}
_ERASURE_PHRASES = {"ne": "erases {} words per final word (NE)"}
_TEXT_PHRASES = {"laal": "lags {} source words behind (LAAL)"} | _ERASURE_PHRASES | _FROZEN_PHRASES
_SPEECH_PHRASES = {"yaal": "lags {} ms behind (LongYAAL)"} | _ERASURE_PHRASES


def describe_results(panels: Sequence[Panel]) -> Iterator[str]:
    for panel in panels:
        if panel.test_set.endswith(PHOTOS_SUFFIX):
            yield from _describe_photo_effect(panel)
        elif "bleu" in panel.metrics and not panel.test_set.endswith(SHUFFLED_SUFFIX):
            yield " ".join(_describe_ranking(panel))


def _describe_ranking(panel: Panel) -> Iterator[str]:
    """Rank systems as tuning ranks settings: by degeneracy, then budget excess, then BLEU."""

    def compute_sort_key(row: ScoreRow) -> tuple[bool, tuple[int, float], float]:
        trial = Trial.from_summary({}, row.summary)
        is_degenerate = trial.is_degenerate and bool(panel.budget)
        return (
            is_degenerate,
            trial.compute_budget_excess(panel.budget, panel.metrics, 0),
            -trial.bleu,
        )

    rows = (row for row in panel.tuned_rows if "bleu" in row.summary.estimates)
    best, *others = sorted(rows, key=compute_sort_key)
    runner_up = next((row for row in others if not _describe_violations(row, panel)), None)
    system, violations = best.key.system, _describe_violations(best, panel)
    limits = ", ".join(
        f"{panel.metrics[name].title} {limit:g}" for name, limit in panel.budget.items()
    )
    budget = f"within the budget ({limits})"
    prefix = f"On {panel.test_set}, against the {panel.reference},"
    if violations and others:
        yield f"{prefix} no system is {budget}. The nearest is {system}, which {violations}."
    elif violations:
        yield f"{prefix} {system} is not {budget}: it {violations}."
    elif not others:
        yield f"{prefix} {system} is {budget if limits else 'the only system'}."
    elif runner_up:
        yield f"{prefix} {system} is the best system{f' {budget}' if limits else ''}."
    else:
        yield f"{prefix} {system} is the only system that is {budget}."
    yield _describe_scores(best, panel)
    if runner_up:
        bleu = {"bleu": panel.metrics["bleu"]}
        lead = estimate_differences(best.statistics, runner_up.statistics, bleu)["bleu"]
        significance = "is more than" if lead.p < SIGNIFICANCE_LEVEL else "may be"
        gain = f"{_format_gain(lead)}, which {significance} chance"
        yield f"Its lead over the runner-up, {runner_up.key.system}, is {gain}."
    for row in others:
        if violations := _describe_violations(row, panel):
            score = _format_score(row, "bleu", panel)
            yield f"{row.key.system} scores {score} BLEU, but {violations}."
    for gap in panel.comparisons:
        if gap.kind == "gap" and gap.key == best.key and "bleu" in gap.differences:
            gain = _format_gain(gap.differences["bleu"])
            yield f"Compared with its score against the {gap.against}, {system} has {gain}."


def _describe_violations(row: ScoreRow, panel: Panel) -> str:
    """Return a predicate that says how `row` misses the budget, or an empty string."""
    violations, exceeded = [], []
    for name in find_budget_misses(row, panel.budget, panel.metrics):
        metric, value, limit = panel.metrics[name], row.summary.get_value(name), panel.budget[name]
        if value is None:
            violations.append(f"has no {metric.title}")
        else:
            text = metric.format_value(value)
            if text == metric.format_value(limit):  # Rounding hides the excess.
                text = f"{value:g}"
            exceeded.append(f"{metric.title} {text}")
    if exceeded:
        violations.append(f"is past the budget with {_join_with_and(exceeded)}")
    if row.summary.is_degenerate and panel.budget:
        violations.append(
            "shows far fewer or more words before a sentence ends than its LAAL suggests, so "
            "judge its lag by DAL"
        )
    return ", and ".join(violations)


def _describe_scores(row: ScoreRow, panel: Panel) -> str:
    templates = {"bleu": "scores {} BLEU"}
    templates |= _SPEECH_PHRASES if row.summary.is_speech else _TEXT_PHRASES
    names = (name for name in templates if name in row.summary.estimates)
    phrases = [templates[name].format(_format_score(row, name, panel)) for name in names]
    return f"It {_join_with_and(phrases)}."


def _describe_photo_effect(panel: Panel) -> Iterator[str]:
    # An interval of zero width means that the system ignores photos.
    gains = {
        key.system: gain
        for kind, key, _, differences in panel.comparisons
        if kind == "photo" and (gain := differences.get("bleu")) and gain.low != gain.high
    }
    if gains:
        improved = [
            name for name, gain in gains.items() if gain.p < SIGNIFICANCE_LEVEL and gain.low > 0
        ]
        effect = f"helps {_join_with_and(improved)}" if improved else "does not measurably help"
        details = "; ".join(f"{name} {_format_gain(gain)}" for name, gain in gains.items())
        prefix = f"On {panel.test_set.removesuffix(PHOTOS_SUFFIX)}, against the {panel.reference},"
        yield f"{prefix} the photo {effect}. The right photo over a shuffled one: {details}."


def _format_score(row: ScoreRow, name: str, panel: Panel) -> str:
    return panel.metrics[name].format_value(row.summary.get_value(name))


def _join_with_and(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _format_gain(gain: Difference) -> str:
    return "{:+.1f} BLEU (95% interval {:.1f} to {:.1f})".format(*gain)

"""Renders scores as LaTeX tables that fit a paper's column. All widths are typographic points."""

import re
from collections.abc import Callable, Iterator, Sequence

from simulflow.experiment.comparisons import Comparison
from simulflow.experiment.results import ScoreRow
from simulflow.metrics.metric import Metric
from simulflow.metrics.significance import SIGNIFICANCE_LEVEL, Metrics

COLUMN_WIDTH = 218  # A column of the ACL style has 219 points.
_MAX_NAME_WIDTH, _COLUMN_GAP = 80, 6
_PREAMBLE = r"""% Needs \usepackage{booktabs}. A subscript is half of the 95% bootstrap interval.
% Brackets hold the standard deviation between seeds. A star marks p < 0.05 in a paired test.
{\fontsize{9}{11}\selectfont\setlength{\tabcolsep}{3pt}\centering"""
Cell = tuple[str, float]  # The LaTeX source, and an upper bound on its width.


def render_latex_table(
    rows: Sequence[ScoreRow],
    comparisons: Sequence[Comparison],
    metrics: Metrics,
    get_budget_misses: Callable[[ScoreRow], list[str]],
    show_settings: bool = False,
) -> str:
    """Render `rows`, and below them the gains over the baseline in `comparisons`.

    Columns that exceed `COLUMN_WIDTH` continue in another table. A row that misses its budget gets
    a dagger. With `show_settings`, each row also names its decoding settings.
    """
    names = [
        f"{row.key.system}, {row.decoding}" if show_settings else row.key.system for row in rows
    ]
    misses = list(map(get_budget_misses, rows))
    names = [name + "†" * bool(row_misses) for name, row_misses in zip(names, misses, strict=True)]
    gains = [comparison for comparison in comparisons if comparison.kind == "gain"]
    name_width = min(_MAX_NAME_WIDTH, max(map(_estimate_width, ["System", *names])))
    columns = [
        [
            (_escape(metric.title), _estimate_width(metric.title)),
            *(_render_score(row, name, metric) for row in rows),
            *(_render_gain(gain, name, metric) for gain in gains),
        ]
        for name, metric in metrics.items()
    ]
    names = ["System", *names, *(gain.key.system for gain in gains)]
    names = [rf"\raggedright {_escape_with_breaks(name)}" for name in names]
    lines = [_PREAMBLE]
    for block in _split_columns(columns, COLUMN_WIDTH - name_width):
        body = [
            " & ".join([name, *(text for text, _ in cells)]) + r" \\"
            for name, *cells in zip(names, *block, strict=True)
        ]
        if gains:
            title = rf"\raggedright\itshape Minus {_escape_with_breaks(gains[0].against)}"
            span = rf"\multicolumn{{{len(block) + 1}}}{{@{{}}l}}"
            body.insert(-len(gains), rf"\midrule {span}{{\makebox[0pt][l]{{{title}}}}} \\")
        lines += [rf"\begin{{tabular}}{{@{{}}p{{{name_width:.0f}pt}}{'r' * len(block)}@{{}}}}"]
        lines += [r"\toprule", body[0], r"\midrule", *body[1:], r"\bottomrule"]
        lines += [r"\end{tabular}\par\smallskip"]
    if missed_names := dict.fromkeys(name for row_misses in misses for name in row_misses):
        titles = ", ".join(
            metrics[name].title if name in metrics else name for name in missed_names
        )
        note = "No system is within the budget" if all(misses) else "Not within the budget"
        lines.append(_escape(f"† {note} ({titles}).") + r"\par")
    return "\n".join([*lines, "}", ""])


def _split_columns(columns: list[list[Cell]], max_width: float) -> Iterator[list[list[Cell]]]:
    block, remaining_width = list[list[Cell]](), max_width
    for column in columns:
        width = _COLUMN_GAP + max(width for _, width in column)
        if block and width > remaining_width:
            yield block
            block, remaining_width = [], max_width
        block.append(column)
        remaining_width -= width
    if block:
        yield block


def _render_score(row: ScoreRow, name: str, metric: Metric) -> Cell:
    if not (estimate := row.summary.estimates.get(name)):
        return "--", 5
    text, width = _render_number(metric, estimate.value, estimate.high - estimate.low)
    if estimate.sd is None:
        return text, width
    sd_text = f" ({metric.format_value(estimate.sd)})"
    return text + sd_text, width + _estimate_width(sd_text)


def _render_gain(comparison: Comparison, name: str, metric: Metric) -> Cell:
    if not (gain := comparison.differences.get(name)):
        return "--", 5
    star = "^*" if gain.p < SIGNIFICANCE_LEVEL else ""
    return _render_number(metric, gain.difference, gain.high - gain.low, "+", star)


def _render_number(
    metric: Metric, value: float, interval_width: float, sign: str = "", star: str = ""
) -> Cell:
    text, margin = metric.format_value(value, sign), metric.format_value(interval_width / 2)
    width = _estimate_width(text) + 0.85 * _estimate_width(f"±{margin}")
    return rf"${text}{star}_{{\pm {margin}}}$", width


def _estimate_width(text: str) -> float:
    """Assume Computer Modern at 9 points, which is wider than Times."""
    widths = ((" .,:;()il-", 3.5), ("0123456789abcdefghjknopqrstuvxyz", 4.9), ("MWm%", 9))
    return sum(next((width for group, width in widths if char in group), 7.2) for char in text)


def _escape_with_breaks(name: str) -> str:
    """Escape `name`, and allow line breaks after its punctuation, except inside numbers."""
    return re.sub(r"(\\_|[,=/.](?=\D))", r"\1\\allowbreak{}", _escape(name))


def _escape(text: str) -> str:
    macros = {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "–": "--", "†": r"\dag{}"}
    macros |= {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}"}
    return re.sub(r"[_&%$#{}\\~^–†|<>]", lambda match: macros.get(match[0], "\\" + match[0]), text)

"""The report's plots. Each is as wide as a paper's column."""

import colorsys
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from lxml import etree
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simulflow.experiment.results import ScoreRow
from simulflow.metrics.significance import Estimate
from simulflow.report import labels
from simulflow.report.latex import COLUMN_WIDTH

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
_MARKERS = "osD^vP"
# Lengths are in typographic points, of which an inch has 72.
_LEFT_MARGIN, _BOTTOM_MARGIN, _LEGEND_LINE_HEIGHT = 40, 28, 10
_PLOT_SIZE = COLUMN_WIDTH - 44, 140
_RC_PARAMS: Any = {
    "font.size": 7.5,
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts.
    "savefig.transparent": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "simulflow",
    "text.parse_math": False,
}
_SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"


class Plot(NamedTuple):
    inline_svg: str  # For embedding in the page, whose text colour it inherits.
    svg: bytes
    pdf: bytes


class PlotPoint(NamedTuple):
    x: Estimate
    y: Estimate
    number: int  # The number of `row` in the table, from 1.
    row: ScoreRow


@matplotlib.rc_context(_RC_PARAMS)
def plot_trade_off(
    rows: Sequence[ScoreRow],
    systems: Sequence[str],
    metric_name: str,
    axis_label: str,
    anchor_prefix: str,
) -> Plot:
    """Plot BLEU against `metric_name`, with a point per row and each system's Pareto frontier.

    Tuned settings are larger and have error bars. In the inline SVG, each point links to the
    fragment `anchor_prefix` followed by its row number.
    """
    points = [
        PlotPoint(row.summary.estimates[metric_name], row.summary.estimates["bleu"], number, row)
        for number, row in enumerate(rows, 1)
        if {metric_name, "bleu"} <= row.summary.estimates.keys()
    ]
    axes, legend_lines = _create_axes(axis_label, "BLEU"), {}
    colours = {system: _get_colour(index) for index, system in enumerate(systems)}
    for index, (system, colour) in enumerate(colours.items()):
        style: Any = {"color": colour, "marker": _MARKERS[index % len(_MARKERS)]}
        frontier: list[tuple[float, float]] = []
        system_points = [point for point in points if point.row.key.system == system]
        system_points.sort(key=lambda point: (point.x.value, -point.y.value))
        for x, y, number, row in system_points:
            size = 6.5 if row.is_tuned else 3
            axes.plot(x.value, y.value, ms=size, mew=0, alpha=0.8, gid=f"mark-{number}", **style)
            if not frontier or y.value > frontier[-1][1]:
                frontier.append((x.value, y.value))
        if frontier:
            axes.plot(*zip(*frontier, strict=True), lw=0.9, color=colour, zorder=1)
            legend_lines[system] = Line2D([], [], lw=0.9, ms=3, **style)
    _add_legend(axes, legend_lines)
    axes.margins(0.12)
    limits = axes.axis()
    for point in points:
        if point.row.is_tuned:
            _draw_error_bars(axes, point.x, point.y, colours[point.row.key.system])
    axes.margins(0.04)
    exports = _render_figure(axes, "svg"), _render_figure(axes, "pdf")
    axes.axis(limits)  # The inline SVG zooms in on the points, and may clip the error bars.
    _draw_labels(axes, points, colours)
    return Plot(
        _convert_to_inline_svg(_render_figure(axes, "svg"), points, anchor_prefix), *exports
    )


def _draw_error_bars(axes: Axes, x: Estimate, y: Estimate, colour: str) -> None:
    """Draw thin bars for 95% intervals, and thick ones for the standard deviation of seeds."""
    crosses = [(x.low, x.high, y.low, y.high, 0.7)]
    if x.sd is not None and y.sd is not None:
        crosses.append((x.value - x.sd, x.value + x.sd, y.value - y.sd, y.value + y.sd, 2.2))
    for left, right, bottom, top, width in crosses:
        xs = [left, right, math.nan, x.value, x.value]
        ys = [y.value, y.value, math.nan, bottom, top]
        axes.plot(xs, ys, c=colour, alpha=0.4, lw=width, zorder=1)


def _draw_labels(axes: Axes, points: Sequence[PlotPoint], colours: Mapping[str, str]) -> None:
    values = np.array([(point.x.value, point.y.value) for point in points]).reshape(-1, 2)
    data_to_axes = axes.transData + axes.transAxes.inverted()
    markers, texts = (
        data_to_axes.transform(values) * _PLOT_SIZE,
        [str(point.number) for point in points],
    )
    centres = labels.position_labels(markers, texts, np.array(_PLOT_SIZE))
    for point, text, marker, centre in zip(points, texts, markers, centres, strict=True):
        style: Any = {"color": colours[point.row.key.system], "transform": axes.transAxes}
        left, bottom = centre / _PLOT_SIZE
        axes.text(
            left, bottom, text, size=6, ha="center", va="center", gid=f"label-{text}", **style
        )
        end = centre + (marker - centre) * 4 / np.linalg.norm(marker - centre)
        axes.add_artist(Line2D(*(np.array([marker, end]) / _PLOT_SIZE).T, lw=0.3, **style))


@matplotlib.rc_context(_RC_PARAMS)
def plot_learning_curves(
    histories: Mapping[str, Sequence[Mapping[str, Any]]],
    runs: Mapping[str, Sequence[str]],
    field: str,
) -> Plot:
    """Plot `field` of each run's history against time. The `runs` of a system share a colour."""
    title = "Streaming BLEU on dev" if field == "bleu" else "Loss per token"
    axes, legend_lines = _create_axes("Minutes of training", title), {}
    for index, (system, system_runs) in enumerate(runs.items()):
        for run in filter(histories.__contains__, system_runs):
            minutes = [entry["seconds"] / 60 for entry in histories[run]]
            values = [entry.get(field, math.nan) for entry in histories[run]]
            (legend_lines[system],) = axes.plot(
                minutes, values, "o-", ms=3, lw=0.9, color=_get_colour(index)
            )
    _add_legend(axes, legend_lines)
    svg = _render_figure(axes, "svg")
    return Plot(_convert_to_inline_svg(svg, (), ""), svg, _render_figure(axes, "pdf"))


def _get_colour(index: int) -> str:
    """Use a colour-blind-safe palette first, and then step the hue by the golden ratio."""
    if index < len(_COLOURS):
        return _COLOURS[index]
    return matplotlib.colors.to_hex(
        colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.7, 0.6 + index % 2 / 5)
    )


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure().add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, lw=0.5)
    axes.locator_params(nbins=5)
    return axes


def _add_legend(axes: Axes, lines: Mapping[str, Line2D]) -> None:
    """Add the legend below the plot, and resize the figure to fit it."""
    figure = axes.get_figure(root=True)
    assert figure
    column_count = max(1, COLUMN_WIDTH // (28 + 4 * max(map(len, lines), default=0)))
    bottom = _BOTTOM_MARGIN + 4 + _LEGEND_LINE_HEIGHT * math.ceil(len(lines) / column_count)
    size = np.array([COLUMN_WIDTH, bottom + _PLOT_SIZE[1] + 4])
    figure.set_size_inches(*size / 72)
    axes.set_position((*(_LEFT_MARGIN, bottom) / size, *_PLOT_SIZE / size))
    style: Any = {"frameon": False, "fontsize": 7, "labelspacing": 0.4, "columnspacing": 1}
    if lines:
        figure.legend(
            lines.values(), lines, loc="lower center", ncols=column_count, borderpad=0, **style
        )


def _render_figure(axes: Axes, file_format: str) -> bytes:
    file, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure
    omitted_keys = (
        ("Date", "Creator", "Format", "Type") if file_format == "svg" else ("CreationDate",)
    )
    figure.savefig(file, format=file_format, metadata=dict.fromkeys(omitted_keys))
    return file.getvalue()


def _convert_to_inline_svg(svg: bytes, points: Sequence[PlotPoint], anchor_prefix: str) -> str:
    root = etree.fromstring(svg.replace(b"#000000", b"currentColor"))
    groups = {group.attrib.pop("id", ""): group for group in root.iter(f"{_SVG_NAMESPACE}g")}
    for x, y, number, row in points:
        for part in ("mark", "label"):
            link = groups[f"{part}-{number}"]
            link.tag = f"{_SVG_NAMESPACE}a"
            link.attrib.update({"href": f"#{anchor_prefix}{number}", "class": part})
            tooltip = f"{row.key.system}, {row.decoding}: {y.value:.1f} BLEU at {x.value:.4g}"
            etree.SubElement(link, f"{_SVG_NAMESPACE}title").text = tooltip
        groups[f"mark-{number}"].set("tabindex", "-1")
    return str(etree.tostring(root, encoding="unicode"))

"""Draws the charts of the HTML report, as SVG that can be put straight into the page.

This module needs matplotlib, which is optional. Names come from users' manifests and flags, so every
text is drawn with `parse_math=False`. Otherwise matplotlib would take a `$` for a formula.
"""

import io
import textwrap
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scaler.replay import report
from scaler.replay.builds import Build
from scaler.replay.comparison import Comparison
from scaler.replay.rows import HOUR, Result, Row
from scaler.text import printable

GREY = "#6b7280"
BLUE = "#1a73e8"
ORANGE = "#d9730d"
_LIGHT_GREY = "#c4c9d1"

_HOURS_IN_A_WEEK = 7 * 24
_LABEL_CHARACTERS = 34


def svg(figure: Figure) -> str:
    """Return the figure as an `<svg>` element. The same figure always gives the same text."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def wait_and_cost_chart(comparison: Comparison, index: int) -> Figure:
    """Draw one ScaledJob's rows as bars: the mean wait on the left, and the cost on the right."""
    rows = [row for row in comparison.rows if row.scaled_jobs]
    names = [printable(report.label(comparison, row)) for row in rows]
    wrapped_names = [textwrap.fill(name, _LABEL_CHARACTERS) for name in names]
    colours = [_colour(comparison, row) for row in rows]
    waits = [row.scaled_jobs[index].mean_wait for row in rows]
    costs = [row.scaled_jobs[index].cost for row in rows]

    cost_title = "Cost of idle agents" if comparison.has_prices else "Idle agent-hours"
    if factor := comparison.per_30_days(1):
        costs = [cost * factor for cost in costs]
        cost_title += " per 30 days"

    lines_per_name = max(name.count("\n") + 1 for name in wrapped_names)
    height = 0.7 + len(rows) * (0.25 + 0.17 * lines_per_name)
    figure = Figure(figsize=(8, height), layout="constrained")
    wait_axes, cost_axes = figure.subplots(1, 2, sharey=True)
    _draw_bars(wait_axes, "Mean wait, seconds", waits, colours)
    _draw_bars(cost_axes, cost_title, costs, colours)
    wait_axes.set_yticks(range(len(rows)), wrapped_names, parse_math=False)
    wait_axes.invert_yaxis()
    return figure


def _draw_bars(axes: Axes, title: str, values: Sequence[float], colours: Sequence[str]) -> None:
    bars = axes.barh(range(len(values)), values, height=0.6, color=colours)
    axes.bar_label(bars, [report.amount_text(value) for value in values], padding=3)
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xticks=[], xlim=(0, (max(values) or 1) * 1.25))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def last_week_chart(
    comparison: Comparison, results: Sequence[Result], builds: Sequence[Build], index: int
) -> Figure:
    """Draw one ScaledJob's builds in each hour of the last week, and below them its idle agents."""
    start, end = comparison.period
    last_hour = int(end // HOUR)
    hours = range(max(int(start // HOUR), last_hour - _HOURS_IN_A_WEEK + 1), last_hour + 1)
    edges = [*hours, last_hour + 1]

    figure = Figure(figsize=(8, 4), layout="constrained")
    builds_axes, idle_axes = figure.subplots(2, sharex=True)
    for axes in (builds_axes, idle_axes):
        axes.spines[["top", "right"]].set_visible(False)

    pairs = zip(builds, results[0].ran_on, strict=True)
    by_hour = Counter(int(build.queued // HOUR) for build, ran_on in pairs if ran_on == index)
    builds_axes.stairs([by_hour[hour] for hour in hours], edges, fill=True, color=_LIGHT_GREY)
    builds_axes.set_ylabel("Builds in an hour")

    for result in results:
        idle_agents = [result.idle_by_hour[index].get(hour, 0) for hour in hours]
        name = printable(report.label(comparison, result.row))
        colour = _colour(comparison, result.row)
        idle_axes.stairs(idle_agents, edges, baseline=None, color=colour, linewidth=1.5, label=name)
    idle_axes.set(ylabel="Idle agents", xlabel="UTC", xmargin=0)
    idle_axes.set_ylim(bottom=0)
    legend = figure.legend(loc="outside lower center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)

    ticks = [hour for hour in hours if hour % 24 == 0] or [hours[0]]
    dates = [datetime.fromtimestamp(hour * HOUR, UTC).strftime("%a %d %b") for hour in ticks]
    idle_axes.set_xticks(ticks, dates)
    return figure


def _colour(comparison: Comparison, row: Row) -> str:
    if row is comparison.today:
        return GREY
    if row is comparison.recommended:
        return BLUE
    return ORANGE if row is comparison.cheapest else _LIGHT_GREY

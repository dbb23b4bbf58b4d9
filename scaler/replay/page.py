"""Renders a replay as one HTML page, for `replay --html`.

The page is meant to be sent to people who decide on costs and do not know the trigger keys. It has a
summary in words, a chart of wait against idle time, the table, and a chart of the last week. The charts
are inline SVG, so the page needs no network. This module needs matplotlib, which is optional.
"""

import io
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scaler.replay import report
from scaler.replay.builds import Build
from scaler.replay.rows import HOUR, Result, Row
from scaler.replay.setups import Assumptions
from scaler.text import counted, printable

GREY = "#6b7280"
BLUE = "#1a73e8"
ORANGE = "#d9730d"

_HOURS_IN_A_WEEK = 7 * 24
_MAX_LABEL_CHARACTERS = 45

# The space that a label takes, as a fraction of the chart's width and height.
_LABEL_WIDTH = 0.3
_LABEL_HEIGHT = 0.055

_STYLE = """
body{font:16px/1.5 system-ui,sans-serif;max-width:52rem;margin:2rem auto;
padding:0 1rem;color:#1f2937}
svg{width:100%;height:auto}table{border-collapse:collapse;width:100%}h2{margin-top:2rem}
td{white-space:nowrap}th,td{padding:.3rem .6rem;border-bottom:1px solid #e5e7eb;text-align:right}
th:first-child,td:first-child{text-align:left;white-space:normal;overflow-wrap:break-word}"""


class _Position(NamedTuple):
    """A place in a chart, as fractions of the longest wait and of the most idle hours."""

    x: float
    y: float


def render_page(
    results: Sequence[Result],
    builds: Sequence[Build],
    assumptions: Assumptions,
    sentences: Sequence[str],
) -> str:
    """Return the page. `results` must have the row `built-in`, and `ours` before any tried row."""
    rows = [result.row for result in results]
    table_heading = "".join(f"<th>{name or 'Setup'}</th>" for name in report.HEADING)
    table_body = "".join(f"<tr>{_elements('td', report.cells(row))}</tr>" for row in rows)
    featured = _result_to_feature(results)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Build waits and idle agents</title><style>{_STYLE}</style>
<h1>Build waits and idle agents</h1>
<p>A build waits while its agent starts, unless one is kept ready. An agent that is ready costs money
while it idles. This page simulates the same builds under several setups. <b>built-in</b> is KEDA's own
trigger, <b>ours</b> is keda-azure-scaler on the same settings,
and the others change the settings that they name.</p>
<p><b>{escape(printable(_summary(rows, featured.row)))}</b></p>
<h2>What a shorter wait costs</h2>
<p>Further left is a shorter wait, and further down is cheaper.</p>
{svg(_wait_and_idle_chart(rows))}
<table><tr>{table_heading}</tr>{table_body}</table>
{_elements("p", list(report.notes(rows)))}
<h2>The last week, with {escape(printable(_plain_name(featured.row)))}</h2>
{svg(_last_week_chart(featured, builds, assumptions))}
<h2>What was assumed</h2>
<ul>{_elements("li", sentences)}</ul>
</html>
"""


def svg(figure: Figure) -> str:
    """Return the figure as an `<svg>` element. The same figure always gives the same text."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def _result_to_feature(results: Sequence[Result]) -> Result:
    """Return the cheapest setup that at least halves the wait of `ours`, or else the quickest."""
    candidates = [result for result in results if result.row.name not in ("recorded", "built-in")]
    wait_of_ours = candidates[0].row.mean_wait
    twice_as_quick = [result for result in candidates if result.row.mean_wait <= wait_of_ours / 2]
    if twice_as_quick:
        return min(twice_as_quick, key=lambda result: result.row.idle_hours or 0)
    return min(candidates, key=lambda result: result.row.mean_wait)


def _summary(rows: Sequence[Row], featured: Row) -> str:
    built_in = next(row for row in rows if row.name == "built-in")
    return (
        f"With the built-in trigger a build waits {built_in.mean_wait:,.0f} seconds on average, "
        f"and agents idle for {built_in.idle_hours:,.0f} hours in all. "
        f"With {_plain_name(featured)} it waits {featured.mean_wait:,.0f} seconds, "
        f"and agents idle for {featured.idle_hours:,.0f} hours."
    )


def _plain_name(row: Row) -> str:
    """Name a row for a reader who does not know the keys. The table shows the full name."""
    name = re.sub(r", *idleTimeoutSeconds=[0-9]+", "", row.name)
    warm_jobs = re.fullmatch(r"warmJobs=([0-9]{1,9})", name)
    if warm_jobs:
        return f"{counted(int(warm_jobs[1]), 'agent')} always warm"
    return re.sub(r"^targetWaitSeconds=([0-9]+)$", r"spares learnt for \1 s", name)


def _wait_and_idle_chart(rows: Sequence[Row]) -> Figure:
    """Draw each setup as a labelled point, by its mean wait and its idle hours."""
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    _hide_frame(axes)

    points = [(row, row.idle_hours) for row in rows if row.idle_hours is not None]
    points.sort(key=lambda point: point[1])
    longest_wait = max(row.mean_wait for row in rows) or 1
    most_idle_hours = max(idle_hours for _, idle_hours in points) or 1

    labels: list[_Position] = []
    for row, idle_hours in points:
        position = _Position(row.mean_wait / longest_wait, idle_hours / most_idle_hours)
        label = _move_clear_of(labels, position)
        labels.append(label)

        # Near the right edge, the text goes to the left of its point.
        text_on_left = label.x > 0.75
        gap = -0.02 if text_on_left else 0.02
        text_at = ((label.x + gap) * longest_wait, (label.y + 0.03) * most_idle_hours)
        _draw_point(axes, row, idle_hours, text_at, text_on_left=text_on_left)

    # The recorded waits come without idle hours, so they are drawn as a vertical line.
    for row in rows:
        if row.idle_hours is None:
            axes.axvline(row.mean_wait, color=GREY, linestyle=":", label=f"{row.name} mean wait")
            axes.legend(frameon=False)

    top = max(label.y for label in labels) + 0.12
    axes.set(xlabel="Mean wait of a build, seconds", ylabel="Idle agent-hours")
    axes.set(xlim=(0, longest_wait * 1.05), ylim=(0, most_idle_hours * top))
    return figure


def _move_clear_of(labels: Sequence[_Position], position: _Position) -> _Position:
    """Move a new label up until it overlaps none of the earlier labels."""
    labels_in_column = [label for label in labels if abs(position.x - label.x) < _LABEL_WIDTH]
    height = position.y
    while any(abs(height - label.y) < _LABEL_HEIGHT for label in labels_in_column):
        height += 0.01
    return _Position(position.x, height)


def _draw_point(
    axes: Axes, row: Row, idle_hours: float, text_at: tuple[float, float], *, text_on_left: bool
) -> None:
    """Draw a row's point and its name, joined by a thin line."""
    colour = _colour(row)
    line_start = (1, 0) if text_on_left else (0, 0)
    axes.plot(row.mean_wait, idle_hours, "o", color=colour, clip_on=False)
    axes.annotate(
        printable(_plain_name(row)[:_MAX_LABEL_CHARACTERS]),
        xy=(row.mean_wait, idle_hours),
        xytext=text_at,
        color=colour,
        ha="right" if text_on_left else "left",
        # The name is the user's text, in which matplotlib would take `$` for a formula.
        parse_math=False,
        arrowprops={"arrowstyle": "-", "color": colour, "linewidth": 0.5, "relpos": line_start},
    )


def _last_week_chart(result: Result, builds: Sequence[Build], assumptions: Assumptions) -> Figure:
    """Draw the builds in each hour of the last week, and below them the idle agents."""
    first_counted_hour = int(builds[0].queued // HOUR + assumptions.learn_days * 24)
    last_hour = int(builds[-1].queued // HOUR)
    first_hour = max(first_counted_hour, last_hour - _HOURS_IN_A_WEEK + 1)
    hours = range(first_hour, last_hour + 1)
    edges = [*hours, last_hour + 1]

    builds_by_hour = Counter(int(build.queued // HOUR) for build in builds)
    build_counts = [builds_by_hour[hour] for hour in hours]
    idle_agents = [result.idle_by_hour.get(hour, 0) for hour in hours]

    figure = Figure(figsize=(8, 4), layout="constrained")
    builds_axes, idle_axes = figure.subplots(2, sharex=True)
    _hide_frame(builds_axes)
    _hide_frame(idle_axes)
    builds_axes.stairs(build_counts, edges, fill=True, color=GREY)
    idle_axes.stairs(idle_agents, edges, fill=True, color=_colour(result.row))
    builds_axes.set_ylabel("Builds in an hour")
    idle_axes.set(ylabel="Warm agents, idle", xlabel="UTC", xmargin=0)

    midnights = [hour for hour in hours if hour % 24 == 0]
    ticks = midnights or [hours[0]]
    dates = [datetime.fromtimestamp(hour * HOUR, UTC).strftime("%a %d %b") for hour in ticks]
    idle_axes.set_xticks(ticks, dates)
    return figure


def _colour(row: Row) -> str:
    if row.name.startswith("built-in"):
        return GREY
    if "targetwait" in row.name.lower():
        return ORANGE
    return BLUE


def _hide_frame(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def _elements(tag: str, texts: Sequence[str]) -> str:
    """Return one HTML element for each text, with the text escaped."""
    return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

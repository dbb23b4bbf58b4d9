"""A replay as one page that needs no network."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scaler.replay import report
from scaler.replay.builds import Build
from scaler.replay.rows import HOUR, Result, Row
from scaler.replay.setups import Assumed
from scaler.text import counted, printable

GREY, BLUE, ORANGE = "#6b7280", "#1a73e8", "#d9730d"
_WEEK_HOURS = 7 * 24
_STYLE = """
body{font:16px/1.5 system-ui,sans-serif;max-width:52rem;margin:2rem auto;
padding:0 1rem;color:#1f2937}
svg{width:100%;height:auto}table{border-collapse:collapse;width:100%}h2{margin-top:2rem}
td{white-space:nowrap}th,td{padding:.3rem .6rem;border-bottom:1px solid #e5e7eb;text-align:right}
th:first-child,td:first-child{text-align:left;white-space:normal;overflow-wrap:break-word}"""


def page(
    results: Sequence[Result], builds: Sequence[Build], assumed: Assumed, said: Sequence[str]
) -> str:
    rows = [result.row for result in results]
    heading = "".join(f"<th>{name or 'Setup'}</th>" for name in report.HEADING)
    body = "".join(f"<tr>{_wrapped('td', report.cells(row))}</tr>" for row in rows)
    shown = _worth_showing(results)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Build waits and idle agents</title><style>{_STYLE}</style>
<h1>Build waits and idle agents</h1>
<p>A build waits while its agent starts, unless one is kept ready. An agent that is ready costs money
while it idles. This page simulates the same builds under several setups. <b>built-in</b> is KEDA's own
trigger, <b>ours</b> is keda-azure-scaler on the same settings,
and the others change the settings that they name.</p>
<p><b>{escape(printable(_summary(rows, shown.row)))}</b></p>
<h2>What a shorter wait costs</h2>
<p>Further left is a shorter wait, and further down is cheaper.</p>
{svg(trade_off(rows))}
<table><tr>{heading}</tr>{body}</table>
{_wrapped("p", list(report.remarks(rows)))}
<h2>The last week, with {escape(printable(_in_words(shown.row)))}</h2>
{svg(_week(shown, builds, assumed))}
<h2>What was assumed</h2>
<ul>{_wrapped("li", said)}</ul>
</html>
"""


def trade_off(rows: Sequence[Row]) -> Figure:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = _plain(figure.subplots())
    placed = [(row, row.idle_hours) for row in rows if row.idle_hours is not None]
    widest, highest = max(row.mean_wait for row in rows) or 1, max(idle for _, idle in placed) or 1
    labels: list[tuple[float, float]] = []
    for row, idle in sorted(placed, key=lambda pair: pair[1]):
        x, y = row.mean_wait / widest, idle / highest
        # A label moves up until it is clear of the earlier ones.
        while any(abs(x - a) < 0.3 and abs(y - b) < 0.055 for a, b in labels):
            y += 0.01
        labels.append((x, y))
        colour, is_right = _colour(row), x > 0.75
        axes.plot(row.mean_wait, idle, "o", color=colour, clip_on=False)
        axes.annotate(
            printable(_in_words(row)[:45]),
            (row.mean_wait, idle),
            ((x + (-0.02 if is_right else 0.02)) * widest, (y + 0.03) * highest),
            color=colour,
            ha="right" if is_right else "left",
            parse_math=False,
            arrowprops={
                "arrowstyle": "-",
                "color": colour,
                "linewidth": 0.5,
                "relpos": (is_right, 0),
            },
        )
    for row in rows:
        if row.idle_hours is None:
            axes.axvline(row.mean_wait, color=GREY, linestyle=":", label=f"{row.name} mean wait")
            axes.legend(frameon=False)
    axes.set(xlabel="Mean wait of a build, seconds", ylabel="Idle agent-hours")
    axes.set(xlim=(0, widest * 1.05), ylim=(0, highest * (max(y for _, y in labels) + 0.12)))
    return figure


def svg(figure: Figure) -> str:
    text = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _week(result: Result, builds: Sequence[Build], assumed: Assumed) -> Figure:
    last = int(builds[-1].queued // HOUR)
    first = int(builds[0].queued // HOUR + assumed.learn_days * 24)
    hours = range(max(first, last - _WEEK_HOURS + 1), last + 1)
    counts = Counter(int(build.queued // HOUR) for build in builds)
    figure = Figure(figsize=(8, 4), layout="constrained")
    above, below = (_plain(axes) for axes in figure.subplots(2, sharex=True))
    edges = [*hours, last + 1]
    above.stairs([counts[hour] for hour in hours], edges, fill=True, color=GREY)
    below.stairs(
        [result.idle_by_hour.get(hour, 0) for hour in hours],
        edges,
        fill=True,
        color=_colour(result.row),
    )
    above.set_ylabel("Builds in an hour")
    below.set(ylabel="Warm agents, idle", xlabel="UTC", xmargin=0)
    days = [hour for hour in hours if hour % 24 == 0] or [hours[0]]
    below.set_xticks(
        days, [datetime.fromtimestamp(day * HOUR, UTC).strftime("%a %d %b") for day in days]
    )
    return figure


def _worth_showing(results: Sequence[Result]) -> Result:
    """The cheapest that at least halves the wait of ours, or else the quickest."""
    ours = [each for each in results if each.row.name not in ("recorded", "built-in")]
    quick = [each for each in ours if each.row.mean_wait <= ours[0].row.mean_wait / 2]
    if quick:
        return min(quick, key=lambda each: each.row.idle_hours or 0)
    return min(ours, key=lambda each: each.row.mean_wait)


def _summary(rows: Sequence[Row], shown: Row) -> str:
    before = next(row for row in rows if row.name == "built-in")
    return (
        f"With the built-in trigger a build waits {before.mean_wait:,.0f} seconds on average, and agents "
        f"idle for {before.idle_hours:,.0f} hours in all. With {_in_words(shown)} it waits "
        f"{shown.mean_wait:,.0f} seconds, and agents idle for {shown.idle_hours:,.0f} hours."
    )


def _in_words(row: Row) -> str:
    """For a reader who does not know the keys. The table has them all."""
    name = re.sub(r", *idleTimeoutSeconds=[0-9]+", "", row.name)
    if found := re.fullmatch(r"warmJobs=([0-9]{1,9})", name):
        return f"{counted(int(found[1]), 'agent')} always warm"
    return re.sub(r"^targetWaitSeconds=([0-9]+)$", r"spares learnt for \1 s", name)


def _colour(row: Row) -> str:
    return (
        GREY
        if row.name.startswith("built-in")
        else ORANGE
        if "targetwait" in row.name.lower()
        else BLUE
    )


def _plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _wrapped(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

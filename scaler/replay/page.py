"""Renders a replay as one HTML page, for `replay --html`.

The page is meant to be sent to people who decide on costs and do not know the trigger keys. It leads
with today's setup beside the recommendation. The charts are inline SVG, so the page needs no network.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from scaler.replay import report
from scaler.replay.builds import Build
from scaler.replay.charts import BLUE, GREY, last_week_chart, svg, wait_and_cost_chart
from scaler.replay.comparison import Comparison
from scaler.replay.rows import Row
from scaler.text import printable

_STYLE = f"""
body{{font:16px/1.5 system-ui,sans-serif;max-width:52rem;margin:2rem auto;padding:0 1rem;
color:#1f2937;overflow-wrap:anywhere}}
h2,h3{{margin-top:2.5rem}}dt{{font-weight:bold}}dd{{margin:0 0 .5rem}}
.chart{{margin:1.5rem 0}}svg{{width:100%;height:auto}}
.cards{{display:flex;flex-wrap:wrap;gap:1rem}}
.card{{flex:1 1 15rem;padding:.8rem 1.2rem;background:#f3f4f6;border-top:4px solid {GREY}}}
.card+.card{{border-color:{BLUE}}}.card h2,.card p{{margin:.2rem 0}}.card b{{font-size:2rem}}
.table{{overflow-x:auto}}table{{border-collapse:collapse;width:100%;overflow-wrap:normal}}
th,td{{padding:.3rem .6rem;border-bottom:1px solid #e5e7eb;text-align:right}}td{{white-space:nowrap}}
th:first-child,td:first-child{{text-align:left;white-space:normal}}
pre{{background:#f3f4f6;padding:.8rem 1.2rem;overflow-x:auto}}
@media(max-width:40rem){{table{{font-size:.75rem}}th,td{{padding:.3rem .2rem}}pre{{font-size:.75rem}}}}"""

_TERMS = {
    "recorded": "The waits that the builds really had, where the file of builds holds them.",
    "warm Job": "An agent that is started ahead of time, and is ready for the next build.",
    "target wait": "The scaler learns when builds come, and keeps just enough agents ready for "
    "this mean wait.",
    "next stage": "The scaler learns which jobs follow which in a pipeline, and starts their "
    "agents shortly before they are queued.",
    report.RUN_DELAY_HEADING: report.RUN_DELAY_MEANING,
    "95th percentile": "19 of 20 builds wait no longer than this.",
    "Idle agent-hours": "The time for which agents were online without a build, in the whole period.",
    "Jobs": "How many agents were started.",
}


def render_page(comparison: Comparison, builds: Sequence[Build], assumed: Sequence[str]) -> str:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Build waits and idle agents</title><style>{_STYLE}</style>
<h1>Build waits and idle agents</h1>
<div class="cards">
{_card("Today", comparison, comparison.today)}
{_recommendation_card(comparison)}
</div>
{_elements("p", [report.period(comparison), *report.summary(comparison)])}
<h2>All setups</h2>
<p>A build waits while its agent starts, unless an agent is kept ready. An agent that is ready costs
money while it idles. Each row simulates the same builds under another setup.</p>
{_elements("p", [report.LEGEND, *report.notes(comparison.rows)])}
{"".join(_tables_and_charts(comparison, builds))}
<h2>What the words mean</h2>
<dl>{"".join(f"<dt>{term}</dt><dd>{meaning}</dd>" for term, meaning in _TERMS.items())}</dl>
<h2>What was assumed</h2>
<ul>{_elements("li", assumed)}</ul>
{"".join(_keys_to_paste(comparison))}
</html>
"""


def _recommendation_card(comparison: Comparison) -> str:
    if comparison.recommended is not comparison.today:
        return _card("Recommended", comparison, comparison.recommended)
    advice = "No setup below has a shorter wait without costing more than today's."
    return f'<div class="card"><h2>Recommended</h2><p>{advice}</p></div>'


def _card(title: str, comparison: Comparison, row: Row) -> str:
    return (
        f'<div class="card"><h2>{title}</h2>{_elements("p", [row.name])}'
        f"<p><b>{row.mean_wait:,.0f} s</b> mean wait</p>"
        f"{''.join(_cost_lines(comparison, row))}</div>"
    )


def _cost_lines(comparison: Comparison, row: Row) -> Iterator[str]:
    """Yield one line with the money or, without prices, the idle hours of each ScaledJob."""
    factor = comparison.per_30_days(1)
    when = "per 30 days" if factor else "in this period"
    if comparison.has_prices:
        amounts = {"cost of idle agents": row.cost or 0}
    else:
        amounts = {f"idle hours of {part.name}": part.idle_hours for part in row.scaled_jobs}
    for meaning, amount in amounts.items():
        figure = report.amount_text(amount * (factor or 1))
        yield f"<p><b>{figure}</b> {escape(printable(meaning))} {when}</p>"


def _tables_and_charts(comparison: Comparison, builds: Sequence[Build]) -> Iterator[str]:
    tables = list(report.tables(comparison))
    if len(tables) > 1:
        # The first table sums up several ScaledJobs, and has no chart of its own.
        yield _table(tables.pop(0))

    to_compare = [comparison.today, comparison.recommended]
    results = [result for result in comparison.results if result.row in to_compare]
    when = "in the last week of the period" if comparison.days > 7 else "in the period"
    for index, table in enumerate(tables):
        yield _table(table)
        yield f'<div class="chart">{svg(wait_and_cost_chart(comparison, index))}</div>'
        yield f"<p>The builds and the idle agents {when}, hour by hour:</p>"
        yield f'<div class="chart">{svg(last_week_chart(comparison, results, builds, index))}</div>'


def _table(table: report.Table) -> str:
    heading, *rows = table.lines
    title = _elements("h3", [table.title]) if table.title else ""
    body = "".join(f"<tr>{_elements('td', cells)}</tr>" for cells in rows)
    head = _elements("th", ["Setup", *heading[1:]])
    return f'{title}<div class="table"><table><tr>{head}</tr>{body}</table></div>'


def _keys_to_paste(comparison: Comparison) -> Iterator[str]:
    sections = list(report.keys_to_paste(comparison))
    if sections:
        yield "<h2>What to change</h2>"
    if len(sections) > 1:
        yield "<p>These are alternatives. Choose one of them.</p>"
    for heading, yaml_lines in sections:
        yield re.sub("`(keda-azure-scaler [a-z]+)`", r"<code>\1</code>", _elements("p", [heading]))
        if yaml_lines:
            text = "\n".join(escape(printable(line)) for line in yaml_lines)
            yield f"<pre>{text}</pre>"


def _elements(tag: str, texts: Iterable[str]) -> str:
    """Return one HTML element for each text, with the text escaped."""
    return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

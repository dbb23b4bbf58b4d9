"""This module draws the results of outcomes.py as a bar chart, which is quicker to read than a table.

The chart has one panel for each figure. A panel has two bars for each case: one for the built-in
trigger and one for this scaler.
"""

import math
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.outcome_cases import BUILT_IN, OURS, CaseResults, Result


class _Panel(NamedTuple):
    title: str
    bar_length: Callable[[list[Result]], float]
    label_format: str = "{:.0f}"


def _mean_wait(results: list[Result]) -> float:
    """Return the mean wait, or NaN if no work was taken. Matplotlib draws no bar for NaN."""
    waits = [wait for result in results for wait in result.waits]
    return mean(waits) if waits else math.nan


_PANELS = (
    _Panel("Jobs created", lambda results: mean(result.jobs_created for result in results)),
    _Panel("Idle Job-seconds", lambda results: mean(result.idle_seconds for result in results)),
    _Panel("Mean wait, s", _mean_wait, "{:.1f}"),
    _Panel("Requests to Azure", lambda results: mean(result.azure_requests for result in results)),
)
_BARS = ((BUILT_IN, -0.2, "#9aa0a6"), (OURS, 0.2, "#1a73e8"))
"""For each bar of a case: the variant, the offset from the middle of the row, and the colour."""


def write_chart(file: Path, results_by_case: dict[str, CaseResults]) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    all_axes = figure.subplots(1, len(_PANELS), sharey=True)
    for axes, panel in zip(all_axes, _PANELS, strict=True):
        _draw_panel(axes, panel, list(results_by_case.values()))

    first_axes = all_axes[0]
    first_axes.set_yticks(range(len(results_by_case)), list(results_by_case))
    first_axes.invert_yaxis()
    handles, labels = first_axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)

    # With a fixed salt and no date, the same figures always give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def _draw_panel(axes: Axes, panel: _Panel, cases: list[CaseResults]) -> None:
    for variant, offset, colour in _BARS:
        positions = [index + offset for index in range(len(cases))]
        lengths = [panel.bar_length(case[variant.name]) for case in cases]
        bars = axes.barh(positions, lengths, height=0.38, color=colour, label=variant.name)
        axes.bar_label(bars, fmt=panel.label_format, padding=2, fontsize=9)
    axes.set(title=panel.title, xticks=[], xmargin=0.2)
    axes.spines[["top", "right", "bottom"]].set_visible(False)

"""The chart of the outcomes."""

from pathlib import Path
from statistics import mean

import matplotlib as mpl
from matplotlib.figure import Figure

_COLOURS = ("#9aa0a6", "#1a73e8")
_PANELS = {
    "Jobs created": (lambda runs: mean(run.jobs for run in runs), "{:.0f}"),
    "Idle Job-seconds": (lambda runs: mean(run.idle_seconds for run in runs), "{:.0f}"),
    "Mean wait, s": (
        lambda runs: mean([wait for run in runs for wait in run.waits] or [float("nan")]),
        "{:.1f}",
    ),
    "Requests to Azure": (lambda runs: mean(run.requests for run in runs), "{:.0f}"),
}


def draw(file: Path, results: dict[str, dict[str, list]], sides: list[str]) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for panel, (title, (value, style)) in zip(panels, _PANELS.items(), strict=True):
        for side, shift, colour in zip(sides, (-0.2, 0.2), _COLOURS, strict=True):
            places = [number + shift for number in range(len(results))]
            bars = panel.barh(
                places,
                [value(case[side]) for case in results.values()],
                0.38,
                color=colour,
                label=side,
            )
            panel.bar_label(bars, fmt=style, padding=2, fontsize=9)
        panel.set(title=title, xticks=[], xmargin=0.2)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].set_yticks(range(len(results)), list(results))
    panels[0].invert_yaxis()
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})

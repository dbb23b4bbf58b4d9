"""Runs the `demo` command, and checks the figures that it prints.

The README quotes some of these figures, so the test also keeps the README true.
"""

import asyncio
import re

import pytest

from tests.support.commands import COMMAND, ROOT, run

# All the tests share one run of the demo, which takes many seconds.
pytestmark = pytest.mark.slow

# The keys are parts of labels in the README's tables, and the values are labels in the demo.
README_REPLAY_ROWS = {
    "with its default settings": "built-in",
    "with the setting `strategy: accurate`": "built-in, strategy: accurate",
    "with no warm agent": "ours",
    "with two warm agents": "warmJobs=2",
    "asked for a mean wait of 30 s": "targetWaitSeconds=30",
}
README_NEW_JOB_ROWS = {
    "5 messages": "5 messages, both warm Jobs idle, absorb",
    "4 builds": "4 waiting without demands, over plain, go and gpu",
}


@pytest.fixture(scope="module")
def demo_rows():
    """The cells of each line that the demo prints, by the line's first cell."""
    output = asyncio.run(run(COMMAND, "demo"))
    rows = {}
    for line in output.splitlines():
        label, *cells = re.split(r"\s{2,}", line.strip())
        rows[label] = cells
    return rows


def readme_cells(label_part):
    """Return the other cells of the one table row in the README whose label has this text."""
    matches = []
    for line in (ROOT / "README.md").read_text().splitlines():
        label, *cells = line.strip("| ").split(" | ")
        if cells and label_part in label:
            matches.append(cells)
    (cells,) = matches
    return cells


def test_the_demo_shows_the_new_jobs_of_keda_and_of_this_scaler(demo_rows):
    # Two of the five messages go to the two warm Jobs.
    assert demo_rows["5 messages, both warm Jobs idle, absorb"] == ["5", "3"]
    # Only this scaler ignores the case of a demand.
    assert demo_rows["agent Go, helm; build HELM"] == ["0", "1"]
    # This scaler gives the build to one of the three ScaledJobs.
    one_build = demo_rows["1 waiting without demands, over plain, go and gpu"]
    assert one_build == ["1 + 1 + 1", "1 + 0 + 0"]
    # This scaler divides the budget of 12 CPU.
    assert ["12 + 12 + 12", "6 + 5 + 1"] in demo_rows.values()


def test_the_demo_shows_that_a_target_wait_shortens_the_mean_wait(demo_rows):
    mean_wait_without_target = demo_rows["ours"][0]
    mean_wait_with_target = demo_rows["targetWaitSeconds=30"][0]

    assert any(label.startswith("A replay of a made-up fortnight") for label in demo_rows)
    # A Job takes 90 s to start, and on average a build waits 5 s for the next poll.
    assert mean_wait_without_target == "95.0 s"
    assert float(mean_wait_with_target.removesuffix(" s")) < 40


@pytest.mark.parametrize(("readme_label", "demo_label"), README_REPLAY_ROWS.items())
def test_the_readme_quotes_the_waits_and_idle_hours(demo_rows, readme_label, demo_label):
    mean_wait, _percentile, idle_hours, _jobs = demo_rows[demo_label]

    assert readme_cells(readme_label) == [mean_wait, idle_hours]


@pytest.mark.parametrize(("readme_label", "demo_label"), README_NEW_JOB_ROWS.items())
def test_the_readme_quotes_the_new_jobs(demo_rows, readme_label, demo_label):
    assert readme_cells(readme_label) == demo_rows[demo_label]

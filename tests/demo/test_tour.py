"""Runs the `demo` command, and checks the figures that it prints.

The words around the figures are fixed, so these tests keep those words true. The README quotes some
of the figures, so the tests also keep the README true.
"""

import asyncio
import re

import pytest

from tests.support.commands import COMMAND, ROOT, run

# All the tests share one run of the demo, which takes many seconds.
pytestmark = pytest.mark.slow

# The keys are parts of labels in the README's table, and the values are labels in the demo.
README_REPLAY_ROWS = {
    "with its default settings": "Built-in trigger, default settings",
    "with the scaling strategy `accurate`": "Built-in trigger, strategy: accurate",
    "with no warm agent": "This scaler, no warm agent",
    "with two agents always warm": "This scaler, 2 always warm",
    "on a schedule for office hours": "This scaler, 2 warm in office hours",
    "asked for a mean wait of 30 s": "This scaler, target wait of 30 s",
}
# The new Jobs with the built-in trigger and with this scaler, by the title of the story.
NEW_JOBS = {
    "A build arrives while every agent is busy": ("0", "1"),
    "Messages arrive while two workers are idle": ("5", "3"),
    "A build demands a minimum version": ("0", "1"),
    "Three kinds of agent could run the same builds": ("4 + 4 + 4 = 12", "4 + 0 + 0 = 4"),
    "Two teams share 12 CPUs": ("12 + 12 + 12 = 36", "6 + 5 + 1 = 12"),
}
STORY = re.compile(
    r"^\d\. (?P<title>[^\n]+)"
    r".*?New Jobs with the built-in trigger: +(?P<built_in>[^\n]+)"
    r".*?New Jobs with this scaler: +(?P<this_scaler>[^\n]+)"
    r"\s+(?P<right>\d+) is right",
    re.MULTILINE | re.DOTALL,
)


@pytest.fixture(scope="module")
def output():
    return asyncio.run(run(COMMAND, "demo"))


@pytest.fixture
def replay_rows(output):
    """The cells of each row in the table of the first part, by the row's label."""
    rows = {}
    for line in output.splitlines():
        label, *cells = re.split(r"\s{2,}", line)
        if cells and label.startswith(("Built-in trigger", "This scaler")):
            rows[label] = cells
    return rows


@pytest.fixture
def stories(output):
    return {match["title"]: match for match in STORY.finditer(output)}


def readme_cells(label_part):
    """Return the other cells of the one table row in the README whose label has this text."""
    matches = []
    for line in (ROOT / "README.md").read_text().splitlines():
        label, *cells = line.strip("| ").split(" | ")
        if cells and label_part in label:
            matches.append(cells)
    (cells,) = matches
    return cells


def test_each_story_shows_the_new_jobs_of_both_triggers(stories):
    shown = {title: (story["built_in"], story["this_scaler"]) for title, story in stories.items()}

    assert shown == NEW_JOBS


@pytest.mark.parametrize("title", NEW_JOBS)
def test_the_number_that_a_story_calls_right_is_the_one_that_the_scaler_gave(stories, title):
    total_jobs = stories[title]["this_scaler"].split()[-1]

    assert stories[title]["right"] == total_jobs


def test_the_demo_ends_with_the_next_step(output):
    _, next_step = output.split("\nNext step\n")

    assert "keda-azure-scaler replay" in next_step
    assert "docs/getting-started.md" in next_step.splitlines()[-1]


def test_the_demo_shows_that_a_target_wait_shortens_the_mean_wait(replay_rows):
    mean_wait_without_target = replay_rows["This scaler, no warm agent"][0]
    mean_wait_with_target = replay_rows["This scaler, target wait of 30 s"][0]

    # A Job takes 90 s to start, and on average a build waits 5 s for the next poll.
    assert mean_wait_without_target == "95.0 s"
    assert float(mean_wait_with_target.removesuffix(" s")) < 30


def test_the_readme_quotes_every_row_of_the_replay(replay_rows):
    in_demo = {}
    for label, (mean_wait, _percentile, idle_hours, _jobs) in replay_rows.items():
        in_demo[label] = [mean_wait, idle_hours]

    in_readme = {label: readme_cells(part) for part, label in README_REPLAY_ROWS.items()}

    assert in_readme == in_demo


def test_the_readme_quotes_the_jobs_of_three_scaled_jobs_for_the_same_builds(stories):
    story = stories["Three kinds of agent could run the same builds"]
    built_in_jobs = story["built_in"].split()[-1]
    scaler_jobs = story["this_scaler"].split()[-1]

    readme = " ".join((ROOT / "README.md").read_text().split())

    assert f"start {built_in_jobs} Jobs, and this scaler starts {scaler_jobs}." in readme

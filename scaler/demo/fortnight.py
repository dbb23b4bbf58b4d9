"""The demo's first part, which replays two weeks of made-up builds.

The same builds run under KEDA's built-in trigger and under this scaler with several settings. The
table shows how long builds wait, and how many hours agents sit idle. The builds come from a seeded
random generator, so the table is the same on every run.
"""

from dataclasses import replace
from random import Random

from scaler.demo.story import heading, paragraph
from scaler.plan.warm.schedule import DAY
from scaler.replay import report
from scaler.replay.builds import Build
from scaler.replay.rows import HOUR
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from scaler.replay.workers import replay_setups

MONDAY = 1_767_571_200
"""The start of the first day: 5 January 2026, 00:00 UTC."""

_START_SECONDS = 90
_POLL_SECONDS = 10
_IDLE_SECONDS = 300
_KEYS_BY_LABEL = {
    "This scaler, no warm agent": {},
    "This scaler, 2 always warm": {"warmJobs": "2"},
    "This scaler, 2 warm in office hours": {"warmSchedule": "Mon-Fri 09:00-17:00 = 2"},
    "This scaler, target wait of 30 s": {"targetWaitSeconds": "30"},
}
_HOW_TO_READ = (
    "Warm agents shorten the wait, and you pay for the hours in which they are idle. This team "
    "keeps fixed hours, so a schedule does as well as a target wait. With a target wait you need "
    "not know the hours or the number of agents: the scaler learns both from past builds."
)


def office_builds(days: int, pushes_an_hour: float, seed: int = 1) -> list[Build]:
    """Return the builds of a team that pushes at random on weekdays from 9:00 to 17:00 UTC.

    Each push starts one to three builds, which take 3 to 10 minutes each.
    """
    random = Random(seed)  # noqa: S311 - nothing here is secret
    pushes_a_second = pushes_an_hour / HOUR
    builds = []
    for day in range(days):
        is_weekend = day % 7 >= 5
        if is_weekend:
            continue
        midnight = MONDAY + day * DAY
        pushed_at = midnight + 9 * HOUR + random.expovariate(pushes_a_second)
        while pushed_at < midnight + 17 * HOUR:
            build_count = random.randint(1, 3)
            for _ in range(build_count):
                build_seconds = random.randint(180, 600)
                builds.append(Build(round(pushed_at), build_seconds))
            pushed_at += random.expovariate(pushes_a_second)
    return builds


def print_replay() -> None:
    """Say what is replayed, run the replay, and print its table with the keys behind each row."""
    builds = office_builds(days=14, pushes_an_hour=5)
    introduction = (
        f"A made-up team runs {len(builds)} builds in two weeks, on weekdays from 9:00 to 17:00. A "
        f"new agent takes {_START_SECONDS} s to start, and KEDA polls every {_POLL_SECONDS} s. A "
        "warm agent is one that was started before its build came. The demo simulates these weeks "
        "with the trigger that is built into KEDA 2.20, and with this scaler. The table shows the "
        "second week, and takes a few seconds to work out."
    )
    print(
        heading("Part 1: How long do builds wait, and what does a shorter wait cost?"), end="\n\n"
    )
    print(paragraph(introduction), end="\n\n", flush=True)

    assumptions = Assumptions(start_seconds=_START_SECONDS, learn_days=7)
    results = replay_setups(builds, _setups(), assumptions, lambda _progress: None)
    print(*report.lines([result.row for result in results]), sep="\n", end="\n\n")
    print(paragraph(_HOW_TO_READ), end="\n\n")

    print("Each of the last three rows adds one key to the trigger:")
    for keys in _KEYS_BY_LABEL.values():
        for key, value in keys.items():
            print(f'   {key}: "{value}"')
    print(
        f"In this scaler's rows, a surplus agent is removed after {_IDLE_SECONDS} s without work."
    )
    print(end="\n\n", flush=True)


def _setups() -> list[Setup]:
    """Return one setup for each row of the table."""
    trigger = {"poolName": "demo", "idleTimeoutSeconds": str(_IDLE_SECONDS)}
    scaled_job = ReplayedScaledJob("agents", (trigger,), interval=_POLL_SECONDS)
    accurate_scaled_job = replace(scaled_job, strategy="accurate")
    setups = [
        Setup("Built-in trigger, default settings", (scaled_job,), "built-in"),
        Setup("Built-in trigger, strategy: accurate", (accurate_scaled_job,), "built-in"),
    ]
    for label, keys in _KEYS_BY_LABEL.items():
        setups.append(Setup(label, (scaled_job.with_keys(keys),)))
    return setups

"""The demo's first table, which replays two weeks of made-up builds.

The same builds run under KEDA's built-in trigger and under this scaler with several settings. The
table shows how long builds wait, and how many hours agents sit idle. The builds come from a seeded
random generator, so the table is the same on every run.
"""

from dataclasses import replace
from random import Random

from scaler.plan.warm.schedule import DAY
from scaler.replay import report
from scaler.replay.builds import Build
from scaler.replay.rows import HOUR
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from scaler.replay.workers import replay_setups

MONDAY = 1_767_571_200
"""The start of the first day: 5 January 2026, 00:00 UTC."""

_KEYS_TO_TRY = {
    "warmJobs": "2",
    "warmSchedule": "Mon-Fri 09:00-17:00 = 2",
    "targetWaitSeconds": "30",
}
_LEGEND = (
    "built-in: KEDA 2.20's own trigger. ours: this scaler. The last three add one key to ours."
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


def replay_table_lines() -> list[str]:
    """Run the replay, and return the lines of its table with a title and a legend."""
    builds = office_builds(days=14, pushes_an_hour=5)
    assumptions = Assumptions(start_seconds=90, learn_days=7)
    results = replay_setups(builds, _setups(), assumptions, lambda _progress: None)
    table = report.lines([result.row for result in results])
    title = (
        f"A replay of a made-up fortnight: {len(builds)} builds, 90 s starts, "
        "the second week's figures"
    )
    return [title, "", *table, "", _LEGEND]


def _setups() -> list[Setup]:
    """Return one setup for each row of the table."""
    trigger = {"poolName": "demo", "idleTimeoutSeconds": "300"}
    scaled_job = ReplayedScaledJob("agents", (trigger,), interval=10)
    accurate_scaled_job = replace(scaled_job, strategy="accurate")
    setups = [
        Setup("built-in", (scaled_job,), "built-in"),
        Setup("built-in, strategy: accurate", (accurate_scaled_job,), "built-in"),
        Setup("ours", (scaled_job,)),
    ]
    for key, value in _KEYS_TO_TRY.items():
        setups.append(Setup(f"{key}={value}", (scaled_job.with_keys({key: value}),)))
    return setups

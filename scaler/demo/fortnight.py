"""A made-up fortnight of office builds, for the demo."""

from dataclasses import replace
from random import Random

from scaler.plan.warm.schedule import DAY
from scaler.replay import report
from scaler.replay.builds import Build
from scaler.replay.rows import HOUR, run_all
from scaler.replay.setups import Assumed, Kind, Setup

MONDAY = 1_767_571_200
_TRIES = {"warmJobs": "2", "warmSchedule": "Mon-Fri 09:00-17:00 = 2", "targetWaitSeconds": "30"}


def office_builds(days: int, pushes_an_hour: float, seed: int = 1) -> list[Build]:
    """On weekdays from 9 to 17 UTC, each push starts one to three builds of 3 to 10 minutes."""
    draw, builds = Random(seed), []  # noqa: S311 - no secret
    for day in (day for day in range(days) if day % 7 < 5):
        at, end = (MONDAY + day * DAY + hour * HOUR for hour in (9.0, 17.0))
        while (at := at + draw.expovariate(pushes_an_hour / HOUR)) < end:
            builds += [Build(round(at), draw.randint(180, 600)) for _ in range(draw.randint(1, 3))]
    return builds


def demo_lines() -> list[str]:
    builds, assumed = office_builds(14, 5), Assumed(start_seconds=90, learn_days=7)
    kind = Kind("agents", ({"poolName": "demo", "idleTimeoutSeconds": "300"},), interval=10)
    setups = [
        Setup("built-in", (kind,), "built-in"),
        Setup("built-in, strategy: accurate", (replace(kind, strategy="accurate"),), "built-in"),
        Setup("ours", (kind,)),
    ]
    setups += [
        Setup(f"{key}={value}", (kind.trying({key: value}),)) for key, value in _TRIES.items()
    ]
    rows = [result.row for result in run_all(builds, setups, assumed, lambda _: None)]
    title = f"A replay of a made-up fortnight: {len(builds)} builds, 90 s starts, the second week's figures"
    legend = (
        "built-in: KEDA 2.20's own trigger. ours: this scaler. The last three add one key to ours."
    )
    return [title, "", *report.lines(rows), "", legend]

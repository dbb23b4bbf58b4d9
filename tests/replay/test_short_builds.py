"""The replay learns from builds that no poll sees, as the server does."""

from statistics import mean

import pytest

from scaler.demo.fortnight import office_builds
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.setups import Assumed, Kind, Setup


def mean_wait(build_seconds):
    builds = [Build(build.queued, build_seconds) for build in office_builds(3, 20)]
    keys = {"poolID": "1", "idleTimeoutSeconds": "300", "targetWaitSeconds": "10"}
    setup = Setup("", (Kind("a", (keys,), interval=30),))
    return mean(replay(builds, setup, Assumed(start_seconds=90)).waits)


def test_builds_shorter_than_the_polling_interval_wait_no_longer_than_others():
    short = mean_wait(build_seconds=2)
    long = mean_wait(build_seconds=60)

    assert short == pytest.approx(long, rel=0.05)

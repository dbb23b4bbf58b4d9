"""The replay learns from builds that no poll sees, as the server does."""

from statistics import mean

import pytest

from scaler.demo.fortnight import office_builds
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup


def replay_builds_that_run_for(seconds):
    """Replay three days of builds with learnt spares and a poll every 30 s, and return the waits."""
    builds = [Build(build.queued, seconds) for build in office_builds(3, 20)]
    metadata = {"poolID": "1", "idleTimeoutSeconds": "300", "targetWaitSeconds": "10"}
    setup = Setup("", (ReplayedScaledJob("a", (metadata,), interval=30),))
    return replay(builds, setup, Assumptions(start_seconds=90)).waits


@pytest.mark.slow
def test_builds_shorter_than_the_polling_interval_wait_no_longer_than_others():
    waits_of_short_builds = replay_builds_that_run_for(seconds=2)
    waits_of_long_builds = replay_builds_that_run_for(seconds=60)

    assert mean(waits_of_short_builds) == pytest.approx(mean(waits_of_long_builds), rel=0.05)

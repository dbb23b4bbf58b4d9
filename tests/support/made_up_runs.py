"""Makes up the builds of pipelines with long stages, for the replay's tests and its benchmark.

Real traces with runs are rare, and the one at hand has a single shape: a short job and then a dozen
others. The pipelines here fan out and in several times, and some of their runs fail.
"""

import random
from typing import NamedTuple

from scaler.demo.fortnight import MONDAY
from scaler.plan.reading import Origin
from scaler.replay.builds import Build

MINUTE = 60
HOUR = 3600
DAY = 86_400
SPREAD = 0.2
"""Each job takes up to 20% more or less than its usual time."""
FAILING_RUNS = 0.1


class Stage(NamedTuple):
    name: str
    jobs: int
    minutes: float
    demand: str = "cpu"


PIPELINES = {
    "service": (
        Stage("build", jobs=1, minutes=20),
        Stage("test", jobs=8, minutes=15),
        Stage("package", jobs=1, minutes=5),
        Stage("deploy", jobs=4, minutes=3),
    ),
    "model": (
        Stage("build", jobs=1, minutes=10),
        Stage("test", jobs=4, minutes=25, demand="gpu"),
        Stage("report", jobs=1, minutes=2),
    ),
}


def made_up_runs(days, runs_a_day, seed=1):
    """Return the builds of each pipeline's runs, which begin from 08:00 to 18:00 on weekdays."""
    generator = random.Random(seed)
    builds = []
    weekdays = [day for day in range(days) if day % 7 < 5]
    for day in weekdays:
        for pipeline in PIPELINES:
            for number in range(runs_a_day):
                queued = MONDAY + day * DAY + generator.randrange(8 * HOUR, 18 * HOUR)
                builds += _builds_of_run(generator, pipeline, f"{day}.{number}", queued)
    return sorted(builds, key=lambda build: build.queued)


def _builds_of_run(generator, pipeline, run, queued):
    """Return the builds as they would be recorded if none of them had waited."""
    stages = PIPELINES[pipeline]
    failing_stage = generator.choice(stages) if generator.random() < FAILING_RUNS else None

    builds = []
    for stage in stages:
        usual_seconds = stage.minutes * MINUTE
        factors = [generator.uniform(1 - SPREAD, 1 + SPREAD) for _ in range(stage.jobs)]
        if stage is failing_stage:
            # One job fails part of the way through. The other jobs of its stage run to their end.
            factors[0] *= generator.uniform(0.1, 1)
        durations = [round(usual_seconds * factor) for factor in factors]

        for number, seconds in enumerate(durations):
            origin = Origin(pipeline, run, f"{stage.name}-{number}")
            builds.append(Build(queued, seconds, waited=0, demands=(stage.demand,), origin=origin))
        if stage is failing_stage:
            break
        # Azure needs a moment to queue the next stage.
        queued += max(durations) + generator.randint(1, 5)
    return builds

"""What `prewarmNextStage` has learnt is stored in `history.json`, beside the times of the builds.

It must survive a restart and stay bounded. The times of the builds take weeks to collect, so the
followers must never push them out or spoil them.
"""

import base64
import json
import random
import zlib

import pytest
from msgspec.structs import replace

from scaler.cluster import history_format
from scaler.plan.next_stage.followers import MAX_STEPS, RUNS_KEPT, StepRun
from scaler.plan.warm.history import History, pack
from tests.released import stored
from tests.simulation.clock import START
from tests.simulation.runs import Stage
from tests.support.histories import DAY, history_in_memory, learnt_times, store_histories
from tests.support.next_stage import (
    BUILD,
    BUILD_ENDS_SOON_SECONDS,
    MINUTE,
    TEST_JOBS,
    TESTS,
    agents_with,
    teach,
    unused_jobs,
    warm_count,
)

SAVE_SECONDS = 10 * MINUTE


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
def test_what_was_learnt_survives_a_restart(simulate, crash):
    sim = simulate(agents_with())
    teach(sim, BUILD, TESTS)
    if crash:
        sim.run(SAVE_SECONDS)

    sim.restart(crash=crash)
    (run,) = teach(sim, BUILD, TESTS, runs=1)

    assert warm_count(run) == TEST_JOBS


@pytest.mark.slow
def test_a_restart_while_the_spares_start_neither_loses_nor_doubles_them(simulate):
    sim = simulate(agents_with())
    teach(sim, BUILD, TESTS)
    run = sim.start_run(BUILD, TESTS)
    sim.run(BUILD_ENDS_SOON_SECONDS)

    sim.restart()
    sim.run(5 * MINUTE)

    assert warm_count(run) == TEST_JOBS
    assert unused_jobs(sim) == []


@pytest.mark.slow
def test_runs_that_azure_still_lists_are_not_learnt_again_after_each_restart(simulate):
    sim = simulate(agents_with())
    stages = (Stage("build", MINUTE), TESTS)
    teach(sim, *stages, runs=1)

    for _ in range(3):
        sim.restart()
        sim.run(MINUTE + 15)
    (second_run,) = teach(sim, *stages, runs=1)

    assert warm_count(second_run) == 0


@pytest.mark.slow
def test_a_history_of_the_first_release_opens_whole_and_followers_are_added_to_it(simulate):
    agents = agents_with("linux")
    sim = simulate(agents)
    histories = stored.released_histories("ci", sim.clock.now())
    store_histories(sim, histories)

    runs = teach(sim, BUILD, TESTS, runs=4)

    released_times = histories["ci/linux"].arrivals
    assert learnt_times(sim, agents)[: len(released_times)] == released_times
    assert warm_count(runs[-1]) == TEST_JOBS


@pytest.mark.slow
def test_5000_job_names_leave_a_bounded_record_in_memory(simulate):
    agents = agents_with()
    # These builds run on agents that the scaler does not manage, which keeps the story quick.
    agents.maximum = 0
    sim = simulate(agents).run(5)
    pool = sim.organization.pool

    def queue_stage(job, run_ids):
        return [pool.queue(pipeline=f"p{run_id}", run_id=run_id, job=job) for run_id in run_ids]

    for first_id in range(0, 5000, 1000):
        run_ids = range(first_id, first_id + 1000)
        for job in ("build", "test"):
            builds = queue_stage(job, run_ids)
            sim.run(30)
            for build in builds:
                pool.finish(build)
    sim.run(12 * MINUTE)

    assert len(history_in_memory(sim, agents).followers) == MAX_STEPS


# The file


def history_with(builds, steps):
    """Return a history with these many builds, and with full records of these many steps."""
    rng = random.Random(0)
    arrivals = sorted(rng.randrange(START, START + 20 * DAY) for _ in range(builds))
    followers = {}
    for _ in range(steps):
        queue_times = sorted(rng.sample(range(START, START + 20 * DAY), RUNS_KEPT))
        runs = [StepRun(at, rng.randrange(3600), rng.randint(1, 30)) for at in queue_times]
        followers[rng.randbytes(8).hex()] = tuple(runs)
    return History(
        since=START,
        packed=pack(arrivals),
        newest=arrivals[-1],
        last_read_at=arrivals[-1],
        packed_foreseen=pack(arrivals[::2]),
        followers=followers,
    )


def test_a_history_with_followers_is_read_back_as_it_was_written():
    histories = {"ci/agents": history_with(builds=100, steps=5)}

    text = history_format.encode(histories)

    assert history_format.decode(text).histories == histories
    assert stored.read_histories(text)["ci/agents"].arrivals == [*histories["ci/agents"].arrivals]


@pytest.mark.slow
def test_teams_with_the_most_job_names_push_out_nobodys_builds():
    histories = dict.fromkeys([f"ci/large{n}" for n in range(6)], history_with(5000, MAX_STEPS))
    histories["ci/small"] = history_with(builds=20_000, steps=10)

    text = history_format.encode(histories)

    read_back = history_format.decode(text).histories
    assert len(text) <= history_format.MAX_BYTES
    assert read_back["ci/small"] == histories["ci/small"]
    for name, history in histories.items():
        assert read_back[name].packed == history.packed
        assert read_back[name].followers


def compressed(text):
    return base64.b64encode(zlib.compress(text.encode())).decode()


@pytest.mark.parametrize("position", [-2, -1], ids=["foreseen", "followers"])
@pytest.mark.parametrize(
    "damaged_field",
    [
        pytest.param("not base64!", id="not base64"),
        pytest.param(7, id="a number"),
        pytest.param(None, id="null"),
        pytest.param("AAAA", id="not compressed"),
        pytest.param(compressed('{"a": [[1, 2'), id="cut off"),
        pytest.param(compressed('{"a": []}'), id="a step without runs"),
        pytest.param(compressed('{"a": [[1, "2", 3]]}'), id="text for a number"),
    ],
)
def test_damage_to_what_the_rule_has_learnt_does_not_lose_the_builds(position, damaged_field):
    history = history_with(builds=100, steps=5)
    file = json.loads(history_format.encode({"ci/agents": history}))
    file["scaledJobs"]["ci/agents"][position] = damaged_field

    decoded = history_format.decode(json.dumps(file))

    assert decoded.histories == {"ci/agents": replace(history, followers={}, packed_foreseen=b"")}

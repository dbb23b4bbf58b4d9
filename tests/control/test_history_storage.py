"""A ScaledJob's history of builds takes weeks to collect, so it must be hard to lose.

These tests cover typos in the trigger, restarts and a lost Lease. They also cover a stored history
that is damaged, or that a newer release has written.
"""

import json
import random

import pytest

from scaler.cluster import history_format
from scaler.cluster.kube import KubeError
from scaler.plan.warm.history import MAX_ARRIVALS, History, pack
from tests.released import stored
from tests.simulation.workload import ScaledJob
from tests.support.histories import (
    DAY,
    HISTORY_CONFIG_MAP,
    HOUR,
    KEYS_WITH_TYPO,
    LEARNING_KEYS,
    MINUTE,
    accept_requests,
    learnt_times,
    lose_the_lease,
    queue_regularly,
    queue_times,
    refuse_requests,
    store_histories,
    store_text,
)


def stored_text(sim):
    return sim.api.objects["configmaps"][HISTORY_CONFIG_MAP]["data"]["history.json"]


def stored_histories(sim):
    return stored.read_histories(stored_text(sim))


def stored_times(sim, scaled_job):
    """Return the queue times of the builds that the ConfigMap holds for the ScaledJob."""
    return stored_histories(sim)[str(scaled_job.key)].arrivals


# Changes to the ScaledJob


@pytest.mark.parametrize(
    "wrong_keys",
    [
        pytest.param(KEYS_WITH_TYPO, id="invalid maxWarmJobs"),
        pytest.param(LEARNING_KEYS | {"targetWaitSeconds": "1O"}, id="invalid target"),
        pytest.param({"targetWaitSecond": 10}, id="misspelt key"),
        pytest.param(LEARNING_KEYS | {"cost": "1O"}, id="whole trigger invalid"),
        pytest.param({}, id="learning switched off"),
    ],
)
def test_the_history_survives_a_typo_that_is_corrected(simulate, wrong_keys):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents).run(5)
    builds = queue_regularly(sim, 5 * MINUTE)

    sim.edit(agents, keys=wrong_keys)
    sim.run(75)
    sim.edit(agents, keys=LEARNING_KEYS)
    sim.run(MINUTE)

    assert learnt_times(sim, agents) == queue_times(builds)


def test_a_history_is_kept_for_three_weeks_after_its_scaled_job_has_stopped_learning(simulate):
    sim = simulate(ScaledJob("a", LEARNING_KEYS), ScaledJob("recent"), ScaledJob("old"))
    days_since_last_build = {"recent": 20, "deleted": 20, "old": 22, "deleted-old": 22}
    histories = {}
    for name, days in days_since_last_build.items():
        last_build = int(sim.clock.now()) - days * DAY
        histories[f"ci/{name}"] = stored.History(last_build - DAY, last_build, [], [last_build])
    store_histories(sim, histories)

    sim.run(HOUR + MINUTE)

    assert stored_histories(sim).keys() == {"ci/a", "ci/recent", "ci/deleted"}


def test_a_scaled_job_that_is_deleted_and_created_again_keeps_its_history(simulate):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents).run(5)
    builds = sim.queue(count=3)
    sim.run(5 * MINUTE)

    sim.api.drop("scaledjobs", *agents.key)
    sim.run(HOUR)
    sim.apply(agents)
    sim.run(MINUTE)

    assert len(learnt_times(sim, agents)) == len(builds)


# The Lease and restarts


@pytest.mark.parametrize("minutes_as_leader", [50, 4])
@pytest.mark.slow
def test_the_history_is_saved_although_the_lease_is_lost_again_and_again(
    simulate, minutes_as_leader
):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents).run(5)

    builds = []
    for _ in range(4):
        builds += queue_regularly(sim, minutes_as_leader * MINUTE, every=2 * MINUTE)
        lose_the_lease(sim)
        sim.run(MINUTE)

    assert learnt_times(sim, agents) == queue_times(builds)
    # The latest builds may still be waiting for the next save.
    first_half = queue_times(builds[: len(builds) // 2])
    assert stored_times(sim, agents)[: len(first_half)] == first_half


@pytest.mark.slow
def test_a_server_that_crashes_every_50_minutes_keeps_its_history(simulate):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents)

    builds = []
    for _ in range(3):
        sim.run(MINUTE)
        builds += queue_regularly(sim, 5 * MINUTE)
        sim.run(44 * MINUTE)
        sim.restart(crash=True)
    sim.run(MINUTE)

    assert learnt_times(sim, agents) == queue_times(builds)


def test_what_another_replica_has_stored_is_merged_and_no_build_counts_twice(simulate):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents).run(5)
    saved_times = queue_times(sim.queue(count=2))
    sim.run(HOUR + MINUTE)
    unsaved_times = queue_times([sim.queue()])
    sim.run(MINUTE)
    lose_the_lease(sim, seconds=MINUTE)

    # The other replica has read the stored builds, and has added one more.
    other_replicas_time = int(sim.clock.now()) - 20
    history = stored_histories(sim)["ci/a"]._replace(
        newest=other_replicas_time, arrivals=[*saved_times, other_replicas_time]
    )
    store_histories(sim, {"ci/a": history})
    sim.run(HOUR + MINUTE)

    assert stored_times(sim, agents) == [*saved_times, *unsaved_times, other_replicas_time]


def test_a_history_that_cannot_be_read_at_first_is_merged_with_the_new_builds_later(simulate):
    def fail_for_the_history(method, path):
        if path.endswith("-history"):
            raise KubeError(500, path)
        return 0

    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents).run(5)
    builds = sim.queue(count=3)
    sim.run(5 * MINUTE)

    # The old leader gets a moment to save its history, before the new leader fails to read it.
    sim.restart()
    sim.run(0.1)
    sim.api.delay = fail_for_the_history
    sim.run(MINUTE)
    builds += sim.queue(count=2)
    sim.run(MINUTE)
    accept_requests(sim)
    sim.run(400)

    assert len(learnt_times(sim, agents)) == len(builds)


def test_a_save_that_fails_is_tried_again_within_a_minute(simulate):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents).run(5)
    build = sim.queue()
    refuse_requests(sim, lambda method, path: method == "POST" and "configmaps" in path)
    sim.run(HOUR + 2 * MINUTE)

    accept_requests(sim)
    sim.run(MINUTE)

    assert stored_times(sim, agents) == queue_times([build])


def test_a_history_that_is_restored_just_before_a_stop_is_merged_at_the_stop(simulate):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents).run(5)
    build = sim.queue()
    restored_time = int(sim.clock.now()) - DAY
    backup = stored.History(restored_time - 1, restored_time, [], [restored_time])
    sim.run(MINUTE)
    store_histories(sim, {"ci/a": backup})

    sim.restart()
    sim.run(1)

    assert stored_times(sim, agents) == [restored_time, int(build.queued_at)]


# The content of the ConfigMap


@pytest.mark.slow
@pytest.mark.parametrize("seconds_until_stored", [0, 5 * MINUTE, 2 * HOUR])
@pytest.mark.parametrize(
    ("text", "expected_warning"),
    [
        ('{"format":2,"scaledJobs":[{"name":"ci/a"}]}', "has format 2"),
        ('{"format":2}', "has format 2"),
        ('{"format":1,"scaledJobs":{"ci/a":[1,', "is damaged"),
        ('{"format":"2.0"}', "is damaged"),
    ],
)
def test_a_history_that_is_newer_or_unreadable_is_never_overwritten(
    simulate, log, text, expected_warning, seconds_until_stored
):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents)
    if seconds_until_stored:
        sim.run(seconds_until_stored)
    store_text(sim, text)

    sim.run(MINUTE)
    build = sim.queue()
    sim.run(HOUR + MINUTE)

    assert learnt_times(sim, agents) == queue_times([build])
    (warning,) = log("stored history")
    assert expected_warning in warning["why"]

    sim.restart()
    sim.run(MINUTE)

    assert build.result == "succeeded"
    assert stored_text(sim) == text


def test_a_newer_history_that_is_stored_during_a_save_is_not_overwritten(simulate):
    newer_history = '{"format":2}'

    def store_just_before_each_write(method, path):
        if method == "PATCH" and path.endswith("-history"):
            store_text(sim, newer_history)
        return 0

    sim = simulate(ScaledJob("a", LEARNING_KEYS)).run(15 * MINUTE)
    sim.api.delay = store_just_before_each_write

    sim.run(HOUR)

    assert stored_text(sim) == newer_history


def test_the_history_is_neither_read_nor_written_if_no_scaled_job_learns(simulate):
    history_requests = []

    def record_history_requests(method, path):
        if path.endswith("-history"):
            history_requests.append(method)
        return 0

    sim = simulate(ScaledJob("a"))
    sim.api.delay = record_history_requests

    sim.run(HOUR)
    sim.restart()
    sim.run(MINUTE)

    assert history_requests == []
    assert HISTORY_CONFIG_MAP not in sim.api.objects["configmaps"]


def test_saving_resumes_when_an_unreadable_history_is_deleted(simulate):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents)
    store_text(sim, "{")
    sim.run(MINUTE)
    build = sim.queue()
    sim.run(HOUR)

    sim.api.drop("configmaps", *HISTORY_CONFIG_MAP)
    sim.run(MINUTE)

    assert stored_times(sim, agents) == queue_times([build])


@pytest.mark.parametrize("damaged_entry", [[1, 1, [], "AAAA"], [1, 1], {"since": 1}, None])
@pytest.mark.slow
def test_a_damaged_entry_does_not_affect_the_other_entries(simulate, log, damaged_entry):
    linux = ScaledJob("linux", LEARNING_KEYS)
    sim = simulate(linux)
    intact_histories = stored.released_histories("ci", sim.clock.now())
    document = json.loads(stored.write_histories(intact_histories))
    document["scaledJobs"]["other/damaged"] = damaged_entry
    store_text(sim, json.dumps(document))

    sim.run(HOUR + MINUTE)

    assert learnt_times(sim, linux) == intact_histories["ci/linux"].arrivals
    assert stored_histories(sim)["ci/gpu"] == intact_histories["ci/gpu"]
    (warning,) = log("stored history")
    assert "other/damaged" in warning["why"]


def three_weeks_of_history(generator, build_count):
    """Return a history with builds at random times, and with an outage of eight hours every night."""
    now = 1_800_000_000
    since = now - 21 * DAY
    arrivals = sorted(now - generator.randrange(21 * DAY) for _ in range(build_count))
    night_quarters = [start for start in range(since, now, 15 * MINUTE) if start % DAY < 8 * HOUR]
    return History(
        since=since,
        packed=pack(arrivals),
        newest=arrivals[-1],
        starts=(90,) * 32,
        last_read_at=now,
        packed_unobserved=pack(night_quarters),
    )


@pytest.mark.slow
def test_the_histories_of_a_thousand_scaled_jobs_fit_and_only_the_large_ones_are_shortened():
    generator = random.Random(1)
    small = three_weeks_of_history(generator, build_count=50)
    large = three_weeks_of_history(generator, build_count=1000)
    histories = {}
    for index in range(999):
        long_name = f"{'n' * 30}/{'a' * 30}{index}"
        histories[long_name] = large if index % 2 else small
    histories["x/y"] = three_weeks_of_history(generator, build_count=MAX_ARRIVALS)

    text = history_format.encode(histories)
    decoded = history_format.decode(text).histories

    assert len(text) <= history_format.MAX_BYTES
    assert json.loads(text)["format"] == 1
    assert len(decoded) == 1000
    for name, original in histories.items():
        # A history that is shortened loses only its oldest part.
        assert decoded[name] == original.without_builds_before(decoded[name].since)
        if original is small:
            assert decoded[name] == original
        else:
            assert len(decoded[name].arrivals) > 100

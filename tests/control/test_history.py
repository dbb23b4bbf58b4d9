"""What a ScaledJob has learnt survives mistakes and outages, and only real evidence is learnt."""

import json
from dataclasses import replace

import pytest

from scaler.cluster.kube import KubeError
from scaler.failure import ErrorKind, Failure
from scaler.plan.warm.forecast import fit_model, forecast_spares
from scaler.plan.warm.history import History
from scaler.plan.warm.schedule import UTC
from tests.released import stored
from tests.simulation.clock import START
from tests.simulation.workload import Program, ScaledJob

MINUTE = 60
HOUR = 3600
DAY = 24 * HOUR
LEARNS = {"targetWaitSeconds": 10, "maxWarmJobs": 10}
QUICK = Program(work_seconds=(5, 5))
SLOW = Program(node_seconds=(80, 80), work_seconds=(100, 100))
CONFIG_MAP = ("scaler", "keda-azure-scaler-history")


def learnt(sim, scaled_job):
    """The times of the builds that the leader remembers for the ScaledJob."""
    history = sim.scaler.leader.groups.histories().get(str(scaled_job.key))
    return list(history.arrivals) if history else []


def queue_times(builds):
    return [int(build.queued_at) for build in builds]


def stored_text(sim):
    return sim.api.objects["configmaps"][CONFIG_MAP]["data"]["history.json"]


def stored_builds(sim, scaled_job):
    return stored.read_histories(stored_text(sim))[str(scaled_job.key)].arrivals


def store(sim, text):
    metadata = {"namespace": CONFIG_MAP[0], "name": CONFIG_MAP[1]}
    sim.api.put("configmaps", {"metadata": metadata, "data": {"history.json": text}})


def refuse_requests(sim, is_refused):
    def delay(method, path):
        if is_refused(method, path):
            raise KubeError(503, path)
        return 0

    sim.api.delay = delay


def accept_requests(sim):
    refuse_requests(sim, lambda *_: False)


def lose_the_lease(sim, seconds=10):
    refuse_requests(sim, lambda _, path: "/leases" in path)
    sim.run(seconds)
    assert sim.scaler.leader.groups is None
    accept_requests(sim)


def steady_builds(sim, seconds, every=MINUTE):
    builds = []
    for _ in range(seconds // every):
        builds.append(sim.queue())
        sim.run(every)
    return builds


# Changes to the ScaledJob


@pytest.mark.parametrize(
    "wrong_keys",
    [
        LEARNS | {"maxWarmJobs": "1O"},
        LEARNS | {"targetWaitSeconds": "1O"},
        {"targetWaitSecond": 10},
        LEARNS | {"cost": "1O"},
        {},
    ],
    ids=["cap", "target", "name of the key", "whole trigger", "switched off"],
)
def test_a_typo_that_is_corrected_costs_no_history(simulate, wrong_keys):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents).run(5)
    builds = steady_builds(sim, 5 * MINUTE)

    sim.edit(agents, keys=wrong_keys)
    sim.run(75).edit(agents, keys=LEARNS)
    sim.run(MINUTE)

    assert learnt(sim, agents) == queue_times(builds)


def test_a_history_is_kept_for_three_weeks_after_its_scaled_job_has_stopped_learning(simulate):
    learning = ScaledJob("a", LEARNS)
    sim = simulate(learning, ScaledJob("recent"), ScaledJob("old"))
    histories = {}
    for name, days in {"recent": 20, "deleted": 20, "old": 22, "deleted-old": 22}.items():
        last_build = int(sim.clock.now()) - days * DAY
        histories[f"ci/{name}"] = stored.History(last_build - DAY, last_build, [], [last_build])
    store(sim, stored.write_histories(histories))

    sim.run(HOUR + MINUTE)

    assert stored.read_histories(stored_text(sim)).keys() == {"ci/a", "ci/recent", "ci/deleted"}


# The Lease and restarts


@pytest.mark.parametrize("minutes", [50, 4])
def test_the_history_is_saved_although_the_lease_is_lost_again_and_again(simulate, minutes):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents).run(5)
    builds = []
    for _ in range(4):
        builds += steady_builds(sim, minutes * MINUTE, every=2 * MINUTE)
        lose_the_lease(sim)
        sim.run(MINUTE)

    assert learnt(sim, agents) == queue_times(builds)
    first_half = queue_times(builds[: len(builds) // 2])
    assert stored_builds(sim, agents)[: len(first_half)] == first_half


def test_a_server_that_crashes_every_50_minutes_keeps_its_history(simulate):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents)
    builds = []
    for _ in range(3):
        builds += steady_builds(sim.run(MINUTE), 5 * MINUTE)
        sim.run(44 * MINUTE).restart(crash=True)

    assert learnt(sim.run(MINUTE), agents) == queue_times(builds)


def test_what_another_replica_stored_meanwhile_is_merged_and_no_build_counts_twice(simulate):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents).run(5)
    saved = queue_times(sim.queue(count=2))
    sim.run(HOUR + MINUTE)
    unsaved = queue_times([sim.queue()])
    lose_the_lease(sim.run(MINUTE), seconds=MINUTE)

    # The other replica has read the stored builds, and has added one of its own.
    history = stored.read_histories(stored_text(sim))["ci/a"]
    theirs = int(sim.clock.now()) - 20
    history = history._replace(newest=theirs, arrivals=[*saved, theirs])
    store(sim, stored.write_histories({"ci/a": history}))
    sim.run(HOUR + MINUTE)

    assert stored_builds(sim, agents) == [*saved, *unsaved, theirs]


def test_a_save_that_fails_is_tried_again_within_a_minute(simulate):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents).run(5)
    build = sim.queue()
    refuse_requests(sim, lambda method, path: method == "POST" and "configmaps" in path)
    sim.run(HOUR + 2 * MINUTE)

    accept_requests(sim)
    sim.run(MINUTE)

    assert stored_builds(sim, agents) == queue_times([build])


def test_a_history_that_was_changed_just_before_a_stop_is_merged_at_the_stop(simulate):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents).run(5)
    build = sim.queue()
    restored = int(sim.clock.now()) - DAY
    history = stored.History(restored - 1, restored, [], [restored])
    store(sim.run(MINUTE), stored.write_histories({"ci/a": history}))

    sim.restart()
    sim.run(1)

    assert stored_builds(sim, agents) == [restored, int(build.queued_at)]


# What is stored


@pytest.mark.parametrize("stored_after", [0, 5 * MINUTE, 2 * HOUR])
@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('{"format":2,"scaledJobs":[{"name":"ci/a"}]}', "has format 2"),
        ('{"format":2}', "has format 2"),
        ('{"format":1,"scaledJobs":{"ci/a":[1,', "is damaged"),
        ('{"format":"2.0"}', "is damaged"),
    ],
)
def test_a_history_that_is_newer_or_unreadable_is_never_overwritten(
    simulate, log, text, warning, stored_after
):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents)
    if stored_after:
        sim.run(stored_after)
    store(sim, text)

    build = sim.run(MINUTE).queue()
    sim.run(HOUR + MINUTE)
    assert learnt(sim, agents) == queue_times([build])
    assert [warning in line["why"] for line in log("stored history")] == [True]

    sim.restart()
    sim.run(MINUTE)
    assert (build.result, stored_text(sim)) == ("succeeded", text)


def test_a_newer_history_that_is_stored_during_a_save_is_not_overwritten(simulate):
    def store_before_the_write(method, path):
        if method == "PATCH" and path.endswith("-history"):
            store(sim, '{"format":2}')
        return 0

    sim = simulate(ScaledJob("a", LEARNS)).run(15 * MINUTE)
    sim.api.delay = store_before_the_write

    sim.run(HOUR)

    assert stored_text(sim) == '{"format":2}'


def test_where_nothing_learns_the_history_is_neither_read_nor_written(simulate):
    paths = []
    sim = simulate(ScaledJob("a"))
    sim.api.delay = lambda _, path: paths.append(path) or 0

    sim.run(HOUR).restart()
    sim.run(MINUTE)

    assert [path for path in paths if path.endswith("-history")] == []
    assert CONFIG_MAP not in sim.api.objects["configmaps"]


def test_saving_resumes_when_an_unreadable_history_is_deleted(simulate):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents)
    store(sim, "{")
    build = sim.run(MINUTE).queue()

    sim.run(HOUR).api.drop("configmaps", *CONFIG_MAP)
    sim.run(MINUTE)

    assert stored_builds(sim, agents) == queue_times([build])


@pytest.mark.parametrize("entry", [[1, 1, [], "AAAA"], [1, 1], {"since": 1}, None])
def test_a_damaged_entry_costs_only_that_entry(simulate, log, entry):
    linux = ScaledJob("linux", LEARNS)
    sim = simulate(linux)
    released = stored.released_histories("ci", sim.clock.now())
    file = json.loads(stored.write_histories(released))
    file["scaledJobs"]["other/damaged"] = entry
    store(sim, json.dumps(file))

    sim.run(HOUR + MINUTE)

    assert learnt(sim, linux) == released["ci/linux"].arrivals
    assert stored.read_histories(stored_text(sim))["ci/gpu"] == released["ci/gpu"]
    assert ["other/damaged" in line["why"] for line in log("stored history")] == [True]


# Time in which the pool was not read


def stop_polling(sim, agents, seconds):
    agents.keda_fault = "silent"
    sim.run(seconds)
    agents.keda_fault = None


def pause(sim, agents, seconds):
    sim.pause(agents)
    sim.run(seconds).edit(agents, paused=False)


def take_azure_down(sim, _, seconds):
    sim.azure.is_down = True
    sim.run(seconds)
    sim.azure.is_down = False


def take_the_scaler_down(sim, _, seconds):
    sim.restart()
    lose_the_lease(sim.run(0.01), seconds)


def make_a_typo(sim, agents, seconds):
    sim.edit(agents, keys=LEARNS | {"maxWarmJobs": "1O"})
    sim.run(seconds).edit(agents, keys=LEARNS)


@pytest.mark.parametrize(
    "outage", [stop_polling, pause, take_azure_down, take_the_scaler_down, make_a_typo]
)
def test_an_outage_is_not_learnt_as_time_without_builds(simulate, outage):
    agents = ScaledJob("a", LEARNS, SLOW)
    sim = simulate(agents).run(5)
    steady_builds(sim, HOUR)
    before = sim.decision(agents).spares

    outage(sim, agents, 3 * HOUR)
    after = sim.run(2 * MINUTE).decision(agents).spares
    sim.restart()
    after_a_restart = sim.run(2 * MINUTE).decision(agents).spares

    assert before.builds > 1
    assert after.builds == pytest.approx(before.builds, rel=0.2)
    assert after_a_restart.builds == pytest.approx(before.builds, rel=0.2)


def test_a_week_of_nightly_outages_does_not_lower_the_forecast_for_the_night():
    now = 100 * DAY + 2 * HOUR
    history = History(now - 14 * DAY)
    for at in range(now - 14 * DAY, now + 1, MINUTE):
        is_down = at % DAY < 6 * HOUR and at < now - 7 * DAY
        if not is_down:
            history = history.with_reading(at, 30).with_builds([at], [], at)

    model = fit_model(history, UTC, lead=120, target_wait=10, max_spares=10, now=now)

    # One build a minute is two builds in the lead.
    assert forecast_spares(model, history, UTC, now).builds == pytest.approx(2, abs=0.1)


def test_the_forecast_holds_during_an_outage(simulate):
    agents = ScaledJob("a", LEARNS, SLOW)
    sim = simulate(agents).run(5)
    steady_builds(sim, HOUR)
    before = sim.decision(agents).spares

    sim.azure.is_down = True
    sim.run(3 * HOUR)

    during = sim.scaler.leader.groups.outcomes[agents.key].decision.spares
    assert during.builds == pytest.approx(before.builds, rel=0.2)


def test_the_spares_are_back_after_an_outage_of_two_days(simulate):
    agents = ScaledJob("a", LEARNS, QUICK)
    sim = simulate(agents)
    now = int(sim.clock.now())
    arrivals = list(range(now - 3 * DAY, now - 2 * DAY, MINUTE))
    history = stored.History(arrivals[0], arrivals[-1], [90], arrivals)
    store(sim, stored.write_histories({"ci/a": history}))

    sim.run(2 * MINUTE)

    assert sim.decision(agents).spares.count > 0


@pytest.mark.parametrize("interval", [5, 30, 1200])
def test_quiet_hours_are_learnt_although_they_need_few_plans(simulate, interval):
    agents = ScaledJob("a", LEARNS, SLOW, interval=interval)
    sim = simulate(agents).run(5)
    steady_builds(sim, HOUR)
    before = sim.decision(agents).spares

    sim.run(3 * HOUR)

    assert sim.decision(agents).spares.builds < before.builds / 2
    assert list(sim.scaler.leader.groups.histories()["ci/a"].unobserved) == []


# Builds that no poll sees


def build_between_polls(sim, *demands):
    """Run a build on an idle agent, from 5 s to 10 s after one of the polls, which are 30 s apart."""
    sim.run(35 - sim.elapsed % 30)
    build = sim.queue(*demands)
    sim.run(10)
    assert build.result == "succeeded"
    return build


def test_builds_between_two_polls_are_learnt_once_each(simulate):
    agents = ScaledJob("a", LEARNS | {"warmJobs": 3}, QUICK)
    sim = simulate(agents).run(2 * MINUTE)
    builds = []
    for _ in range(3):
        # The long build is seen first, and is later among the finished ones too.
        builds.append(build_between_polls(sim))
        builds.append(sim.queue(seconds=100))
        sim.run(MINUTE)

    sim.run(5 * MINUTE)
    assert learnt(sim, agents) == queue_times(builds)

    sim.restart()
    sim.run(2 * HOUR)
    assert learnt(sim, agents) == queue_times(builds)


def test_a_build_between_two_polls_that_are_ten_minutes_apart_is_learnt(simulate):
    agents = ScaledJob("a", LEARNS | {"warmJobs": 1}, QUICK, interval=10 * MINUTE)
    sim = simulate(agents).run(2 * MINUTE)

    build = build_between_polls(sim)
    sim.run(20 * MINUTE)

    assert learnt(sim, agents) == queue_times([build])


def test_builds_are_not_counted_again_when_their_scaled_job_is_absent_at_a_restart(simulate):
    first = ScaledJob("a", LEARNS, QUICK)
    second = ScaledJob("b", LEARNS | {"demands": "arm"}, replace(QUICK, has=["arm"]))
    sim = simulate(first, second).run(MINUTE)
    own_build = sim.queue("arm")
    builds = steady_builds(sim.run(MINUTE), 10 * MINUTE)

    sim.edit(first, keys=LEARNS | {"cost": "1O"})
    sim.restart()
    sim.run(5 * MINUTE).edit(first, keys=LEARNS)
    sim.run(10 * MINUTE)

    assert learnt(sim, first) == queue_times(builds)
    assert learnt(sim, second) == queue_times([own_build])


def test_builds_that_are_queued_while_no_replica_leads_are_learnt(simulate):
    agents = ScaledJob("agents", LEARNS, QUICK)
    sim = simulate(agents).run(5)
    builds = steady_builds(sim, 5 * MINUTE)

    refuse_requests(sim, lambda _, path: "/leases" in path)
    builds += sim.run(20).queue(count=3)
    accept_requests(sim.run(20))
    sim.run(5 * MINUTE)

    assert learnt(sim, agents) == queue_times(builds)


def test_an_outage_of_one_replica_is_no_outage_if_another_was_reading():
    absent = History(START).with_reading(START + 2 * HOUR, polling_interval=30)
    present = History(START, last_read_at=START + HOUR)

    merged = absent.merged_with(present)

    assert merged.observed_seconds(START, START + 2 * HOUR) == HOUR


def test_a_typo_during_a_restart_does_not_count_finished_builds_again(simulate):
    gpu = ScaledJob("gpu", LEARNS | {"demands": "gpu"}, replace(QUICK, has=["gpu"]))
    sim = simulate(gpu, ScaledJob("plain", LEARNS)).run(5)
    build = sim.queue("gpu")
    correct_keys = gpu.keys
    sim.run(2 * MINUTE).edit(gpu, keys=correct_keys | {"maxWarmJobs": "1O"})

    sim.organization.delay = lambda request: HOUR if request == "finished builds" else 0
    sim.restart()
    sim.run(MINUTE).edit(gpu, keys=correct_keys)
    sim.organization.delay = lambda _: 0
    sim.run(10 * MINUTE)

    assert learnt(sim, gpu) == queue_times([build])


def test_a_build_between_two_polls_counts_for_the_scaled_job_that_would_get_it(simulate):
    gpu = ScaledJob("gpu", LEARNS | {"demands": "gpu", "warmJobs": 2}, replace(QUICK, has=["gpu"]))
    plain = ScaledJob("plain", LEARNS, QUICK)
    sim = simulate(gpu, plain).run(2 * MINUTE)

    gpu_build = build_between_polls(sim, "gpu")
    plain_build = build_between_polls(sim)
    sim.run(3 * MINUTE)

    assert learnt(sim, gpu) == queue_times([gpu_build])
    assert learnt(sim, plain) == queue_times([plain_build])


def test_a_build_between_two_polls_counts_for_the_parent_trigger_whose_agent_ran_it(simulate):
    keys = LEARNS | {"parent": "placeholder", "warmJobs": 1}
    agents = ScaledJob("a", keys, replace(QUICK, has=["go"]))
    sim = simulate(agents).run(2 * MINUTE)

    build = build_between_polls(sim, "go")
    sim.run(3 * MINUTE)

    assert learnt(sim, agents) == queue_times([build])


def test_a_finished_build_with_an_absurd_time_does_not_stop_the_scaling(simulate):
    agents = ScaledJob("a", LEARNS)
    sim = simulate(agents).run(5)
    absurd = sim.queue()
    sim.organization.finish(absurd, "canceled")
    absurd.queued_at += 1000 * 365 * DAY

    build = sim.run(3 * MINUTE).queue()
    sim.run(2 * MINUTE)

    assert (build.result, learnt(sim, agents)) == ("succeeded", queue_times([build]))


def test_finished_builds_are_read_once_a_minute_and_only_in_pools_that_learn(simulate):
    learning = ScaledJob("a", LEARNS | {"poolName": "other"}, interval=5)
    sim = simulate(learning, ScaledJob("b", interval=5))

    sim.run(10 * MINUTE)
    requests = sim.organization.requests["finished builds"]
    assert 10 <= requests <= 11

    sim.edit(learning, keys={"poolName": "other"})
    sim.run(10 * MINUTE)
    assert sim.organization.requests["finished builds"] == requests


@pytest.mark.parametrize("trouble", ["slow", "hangs", "fails"])
def test_trouble_with_finished_builds_delays_no_job(simulate, log, trouble):
    def delay(request):
        if request != "finished builds":
            return 0
        if trouble == "fails":
            raise Failure(ErrorKind.UNAVAILABLE, "Azure Pipelines is failing (HTTP 500)")
        return 30 if trouble == "slow" else HOUR

    agents = ScaledJob("a", LEARNS | {"maxWarmJobs": 0})
    sim = simulate(agents)
    sim.organization.delay = delay

    builds = steady_builds(sim, 10 * MINUTE)

    # Each build is queued half a second before a poll.
    next_polls = [build.queued_at - START + 0.5 for build in builds]
    assert sim.created(agents) == pytest.approx(next_polls, abs=0.1)
    # The first build is older than the history, which begins with the first poll.
    assert learnt(sim, agents) == queue_times(builds[1:])
    assert len(log("cannot read the finished builds")) == (0 if trouble == "slow" else 1)


def test_requests_for_finished_builds_that_hang_hold_only_four_connections(simulate):
    sim = simulate(*(ScaledJob(f"a{n}", LEARNS | {"poolName": f"pool{n}"}) for n in range(10)))
    sim.organization.delay = lambda request: HOUR if request == "finished builds" else 0

    sim.run(35)

    assert sim.organization.requests["finished builds"] == 4

"""A setting that cannot be honoured costs a warning, and what is reported stays true."""

import pytest

from tests.simulation.workload import Program, ScaledJob


def test_idle_timeout_seconds_without_the_flag_is_a_warning_and_one_event(simulate, log):
    agents = ScaledJob("agents", {"idleTimeoutSeconds": 60}, Program(once=False))
    sim = simulate(agents, allow_job_deletion=False)
    build = sim.queue()
    warning = "idleTimeoutSeconds: has no effect, as the server deletes nothing without --allow-job-deletion"
    assert (sim.run(600).events("SettingIgnored"), sim.notes(agents)) == ([warning], warning)
    assert [line["why"] for line in log("ignoring a setting")] == [warning]
    assert (build.result, sim.report(agents).errors, sim.counts()) == ("succeeded", (), [1])
    assert sim.organization.requests["disable"] == 0


@pytest.mark.parametrize(
    ("first", "second", "key", "jobs"),
    [
        (
            {"activationTargetPipelinesQueueLength": 5},
            {},
            "activationTargetPipelinesQueueLength",
            2,
        ),
        ({"targetPipelinesQueueLength": 5}, {}, "targetPipelinesQueueLength", 2),
        (
            {"targetPipelinesQueueLength": 5},
            {"poolName": "", "poolID": 1},
            "targetPipelinesQueueLength",
            2,
        ),
        ({}, {"clusters": "east,west"}, "clusters", 2),
        ({"targetPipelinesQueueLength": 2}, {"targetPipelinesQueueLength": 2}, None, 1),
    ],
)
def test_a_second_trigger_on_a_pool_is_warned_of_what_it_cannot_keep(
    simulate, first, second, key, jobs
):
    program = Program(node_seconds=(600, 600))
    agents = ScaledJob(
        "a", first | {"demands": "go"}, program, more_triggers=[second | {"demands": "zip"}]
    )
    sim = simulate(agents, cluster_name="east")
    sim.queue("zip", count=2)
    warnings = sim.run(100).events("SettingIgnored")
    assert ([each.partition(": triggers on one pool")[0] for each in warnings], sim.counts()) == (
        [key] if key else [],
        [jobs],
    )


@pytest.mark.parametrize("queue", [None, "q"])
@pytest.mark.parametrize("how", ["paused", "silent"])
def test_a_scaled_job_that_is_not_polled_reports_no_finished_item_as_waiting(simulate, queue, how):
    each = ScaledJob("a", {"demands": "go"} if not queue else {}, Program(has=["go"]), queue=queue)
    sim = simulate(each)
    sim.send(each, 1) if queue else (sim.queue("go"), sim.queue("zip"))
    assert sim.run(1).decision(each).waiting == 1
    if how == "paused":
        sim.pause(each)
    else:
        each.keda_fault = "silent"
    decision = sim.run(120).decision(each)
    assert (decision.waiting, decision.oldest_queued_at, sim.status().unmatched) == (0, None, ())


def test_a_paused_scaled_job_still_reports_its_busy_jobs(simulate):
    agents = ScaledJob("a")
    sim = simulate(agents)
    sim.queue(seconds=1000)
    sim.run(40).pause(agents)
    assert sim.run(120).decision(agents).jobs.busy == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"warmSchedule": "Mon-Sun 0-24 = 2"}, "write DAYS HH:MM-HH:MM = JOBS"),
        ({"warmSchedule": "Mon-Sun 00:00-24:00 = 2", "timeZone": "Berlin"}, "is not a time zone"),
        ({"targetWaitSeconds": 1, "maxWarmJobs": "x"}, "maxWarmJobs: "),
        ({"idleTimeoutSeconds": "5m"}, "idleTimeoutSeconds: "),
    ],
)
def test_a_mistake_in_warmth_or_removal_costs_that_extra_and_an_event(simulate, keys, cause):
    agents = ScaledJob("a", keys)
    sim = simulate(agents)
    build = sim.queue()
    (warning,) = sim.run(100).events("SettingIgnored")
    assert (cause in warning, build.result, sim.totals()) == (True, "succeeded", [1])
    assert sim.decision(agents).spares is None

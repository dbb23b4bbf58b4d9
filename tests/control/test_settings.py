"""Tests what the scaler does with a setting that it cannot apply, and with an unpolled ScaledJob.

A setting that is wrong or has no effect must not stop builds: the scaler ignores it, and posts one
`SettingIgnored` event. A ScaledJob that KEDA does not poll gets no new readings, and its status must
not keep showing the last reading as if that were still true.
"""

import pytest

from tests.simulation.workload import Program, ScaledJob

THRESHOLD = "activationTargetPipelinesQueueLength"
BUILDS_PER_JOB = "targetPipelinesQueueLength"


def test_an_idle_timeout_without_permission_to_delete_jobs_is_ignored_with_a_warning(simulate, log):
    agents = ScaledJob("agents", {"idleTimeoutSeconds": 60}, Program(once=False))
    sim = simulate(agents, allow_job_deletion=False)
    build = sim.queue()

    sim.run(600)

    warning = (
        "idleTimeoutSeconds: has no effect, "
        "as the server deletes nothing without --allow-job-deletion"
    )
    assert sim.events("SettingIgnored") == [warning]
    assert sim.notes(agents) == warning
    assert [line["why"] for line in log("ignoring a setting")] == [warning]
    assert build.result == "succeeded"
    assert sim.report(agents).errors == ()
    assert sim.unfinished_counts() == [1]
    assert sim.organization.requests["disable"] == 0


@pytest.mark.parametrize(
    ("first_keys", "second_keys", "ignored_keys", "jobs"),
    [
        pytest.param({THRESHOLD: 5}, {}, [THRESHOLD], 2, id="different thresholds"),
        pytest.param({BUILDS_PER_JOB: 5}, {}, [BUILDS_PER_JOB], 2, id="different targets"),
        pytest.param(
            {BUILDS_PER_JOB: 5},
            {"poolName": "", "poolID": 1},
            [BUILDS_PER_JOB],
            2,
            id="the same pool by name and by id",
        ),
        pytest.param({}, {"clusters": "east,west"}, ["clusters"], 2, id="different clusters"),
        pytest.param({BUILDS_PER_JOB: 2}, {BUILDS_PER_JOB: 2}, [], 1, id="equal targets"),
    ],
)
def test_two_triggers_on_one_pool_cause_a_warning_for_a_key_on_which_they_differ(
    simulate, first_keys, second_keys, ignored_keys, jobs
):
    agents = ScaledJob(
        "a",
        first_keys | {"demands": "go"},
        Program(node_seconds=(600, 600)),
        more_triggers=[second_keys | {"demands": "zip"}],
    )
    sim = simulate(agents, cluster_name="east")
    sim.queue("zip", count=2)

    sim.run(100)

    warnings = sim.events("SettingIgnored")
    warned_keys = [warning.partition(": triggers on one pool")[0] for warning in warnings]
    assert warned_keys == ignored_keys
    assert sim.unfinished_counts() == [jobs]


@pytest.mark.parametrize("source", ["pool", "queue"])
@pytest.mark.parametrize("cause", ["paused", "KEDA is silent"])
def test_a_scaled_job_that_is_not_polled_reports_no_finished_item_as_waiting(
    simulate, source, cause
):
    program = Program(capabilities=["go"])
    if source == "queue":
        scaled_job = ScaledJob("a", {}, program, queue="q")
        sim = simulate(scaled_job)
        sim.send(scaled_job, 1)
    else:
        scaled_job = ScaledJob("a", {"demands": "go"}, program)
        sim = simulate(scaled_job)
        sim.queue("go")
        sim.queue("zip")  # This build matches no ScaledJob.
    sim.run(1)
    assert sim.decision(scaled_job).waiting == 1

    if cause == "paused":
        sim.pause(scaled_job)
    else:
        scaled_job.keda_fault = "silent"
    sim.run(120)

    decision = sim.decision(scaled_job)
    assert decision.waiting == 0
    assert decision.oldest_queued_at is None
    assert sim.status().unmatched == ()


def test_a_paused_scaled_job_still_reports_its_busy_jobs(simulate):
    agents = ScaledJob("a")
    sim = simulate(agents)
    sim.queue(seconds=1000)
    sim.run(40)

    sim.pause(agents)
    sim.run(120)

    assert sim.decision(agents).jobs.busy == 1


@pytest.mark.parametrize(
    ("keys", "expected_warning"),
    [
        ({"warmSchedule": "Mon-Sun 0-24 = 2"}, "write DAYS HH:MM-HH:MM = JOBS"),
        ({"warmSchedule": "Mon-Sun 00:00-24:00 = 2", "timeZone": "Berlin"}, "is not a time zone"),
        ({"targetWaitSeconds": 1, "maxWarmJobs": "x"}, "maxWarmJobs: "),
        ({"idleTimeoutSeconds": "5m"}, "idleTimeoutSeconds: "),
    ],
)
def test_a_mistake_in_an_optional_feature_turns_off_only_that_feature(
    simulate, keys, expected_warning
):
    agents = ScaledJob("a", keys)
    sim = simulate(agents)
    build = sim.queue()

    sim.run(100)

    (warning,) = sim.events("SettingIgnored")
    assert expected_warning in warning
    assert build.result == "succeeded"
    assert sim.created_counts() == [1]
    assert sim.decision(agents).spares is None

"""Tests that a ScaledObject appears in `/metrics` as a ScaledJob does.

The same alerts must cover both kinds. The scaler knows a ScaledObject's triggers only from KEDA's
calls, so it has to combine the calls of several triggers, and forget a trigger whose calls stop.
"""

from prometheus_client.parser import text_string_to_metric_families

from scaler.api.metrics import render_metrics
from scaler.expiring_cache import UNUSED_SECONDS
from tests.simulation.workload import ScaledJob
from tests.support.scaled_objects import DEPLOYMENT_POD, HPA_INTERVAL, ScaledObject


def read_series(sim):
    """Return the values of the series of ci/agents.

    A key is the metric's name without its prefix, followed by the values of any further labels. An
    example is `items waiting`.
    """
    text = render_metrics(sim.status()).decode()
    series = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = dict(sample.labels)
            object_name = labels.pop("scaledjob", None)
            namespace = labels.pop("scaledjob_namespace", None)
            if (namespace, object_name) == ("ci", "agents"):
                metric = sample.name.removeprefix("keda_azure_scaler_")
                key = " ".join([metric, *labels.values()])
                series[key] = sample.value
    return series


def test_a_scaled_object_has_series_for_its_work_until_keda_stops_calling(simulate):
    sim = simulate()
    agents = ScaledObject(sim)
    agents.start_build(on=DEPLOYMENT_POD)
    sim.queue(count=2)
    agents.poll()

    expected = {
        "failing": 0,
        "jobs_wanted": 3,
        "items in_progress": 1,
        "items waiting": 2,
        "oldest_item_age_seconds": HPA_INTERVAL,
    }
    assert expected.items() <= read_series(sim).items()

    sim.run(UNUSED_SECONDS + 60)
    assert read_series(sim) == {}


def test_the_wait_of_each_build_on_its_pods_is_counted_once(simulate):
    sim = simulate()
    agents = ScaledObject(sim, more_triggers=[{"demands": "go"}])
    agents.start_build(on="agents-0")  # This build began before the scaler was watching.
    build_on_pod, build_elsewhere = sim.queue(count=2)
    agents.poll(0)
    agents.poll(1)

    agents.start_build(on="agents-1", build=build_on_pod)
    agents.start_build(on="a-virtual-machine", build=build_elsewhere)
    for trigger in (0, 1, 0, 1):
        agents.poll(trigger)

    series = read_series(sim)
    assert series["build_wait_seconds_count"] == 1
    # The build waited during the first two polls.
    assert series["build_wait_seconds_sum"] == 2 * HPA_INTERVAL
    # The pods of a ScaledObject are not watched, so even a count of 0 would be a guess.
    assert "lost_builds_total" not in series


def test_a_healthy_trigger_does_not_hide_a_failing_trigger_or_a_longer_queue(simulate):
    sim = simulate()
    empty_queue = {"queueName": "empty"}
    invalid_trigger = {"messageCount": "five"}
    workers = ScaledObject(sim, queue="orders", more_triggers=[empty_queue, invalid_trigger])
    sim.azure.queues["orders"].send(7)
    sim.azure.queues["empty"].send(0)
    for trigger in (0, 1, 2, 0, 1, 2):
        workers.poll(trigger)

    # The series are the same whichever trigger was polled last.
    for trigger in (0, 1, 2):
        workers.poll(trigger)
        series = read_series(sim)
        assert series["failing"] == 1
        assert series["jobs_wanted"] == 7
        assert series["backlog_messages"] == 7


def test_a_trigger_that_was_corrected_stops_failing_at_once(simulate):
    sim = simulate()
    ScaledObject(sim, {"warmStategy": "absorb"}).poll()

    ScaledObject(sim, {"warmStrategy": "absorb"}).poll()

    assert read_series(sim)["failing"] == 0


def test_a_wrong_edit_that_was_reverted_stops_failing_within_a_minute(simulate):
    sim = simulate()
    original = ScaledObject(sim)
    original.poll()
    ScaledObject(sim, {"warmStategy": "absorb"}).poll()

    for _ in range(60 // HPA_INTERVAL + 1):
        original.poll()

    assert read_series(sim)["failing"] == 0


def test_messages_under_the_activation_threshold_are_not_counted(simulate):
    sim = simulate()
    workers = ScaledObject(sim, {"activationMessageCount": 5}, queue="orders")
    sim.azure.queues["orders"].send(5)

    workers.poll()

    assert read_series(sim)["backlog_messages"] == 0


def test_a_paused_scaled_job_does_not_report_the_messages_of_its_last_reading(simulate):
    workers = ScaledJob("agents", queue="orders", maximum=0)
    sim = simulate(workers)
    sim.send(workers, 3)
    sim.run(60)
    assert read_series(sim)["backlog_messages"] == 3

    sim.pause(workers)
    sim.run(60)

    assert "backlog_messages" not in read_series(sim)

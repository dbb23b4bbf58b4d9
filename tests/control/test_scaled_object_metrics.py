"""A ScaledObject shows in `/metrics` as a ScaledJob does, so that the same alerts cover it."""

from prometheus_client.parser import text_string_to_metric_families

from scaler.api.metrics import render_metrics
from scaler.expiring_cache import UNUSED_SECONDS
from tests.simulation.workload import ScaledJob
from tests.support.scaled_objects import DEPLOYMENT_POD, HPA_INTERVAL, ScaledObject


def series(sim):
    """The values of ci/agents, by the short name of the series and any label of its own."""
    found = {}
    for family in text_string_to_metric_families(render_metrics(sim.status()).decode()):
        for sample in family.samples:
            labels = dict(sample.labels)
            if labels.pop("scaledjob", None) == "agents" and labels.pop("scaledjob_namespace"):
                name = sample.name.removeprefix("keda_azure_scaler_")
                found[" ".join([name, *labels.values()])] = sample.value
    return found


def test_it_has_the_series_of_its_work_until_keda_stops_calling(simulate):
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
    assert expected.items() <= series(sim).items()

    sim.run(UNUSED_SECONDS + 60)
    assert series(sim) == {}


def test_the_wait_of_each_build_on_its_pods_is_counted_once(simulate):
    sim = simulate()
    agents = ScaledObject(sim, more_triggers=[{"demands": "go"}])
    agents.start_build(on="agents-0")  # It began before the scaler was watching.
    ours, theirs = sim.queue(count=2)
    agents.poll(0)
    agents.poll(1)

    agents.start_build(on="agents-1", build=ours)
    agents.start_build(on="a-virtual-machine", build=theirs)
    for trigger in (0, 1, 0, 1):
        agents.poll(trigger)

    found = series(sim)
    assert found["build_wait_seconds_count"] == 1
    assert found["build_wait_seconds_sum"] == 2 * HPA_INTERVAL
    assert "lost_builds_total" not in found, "its pods are not watched, so 0 would be a guess"


def test_a_healthy_trigger_does_not_hide_a_failing_one_or_a_longer_queue(simulate):
    sim = simulate()
    others = [{"queueName": "empty"}, {"messageCount": "five"}]
    workers = ScaledObject(sim, queue="orders", more_triggers=others)
    sim.azure.queues["orders"].send(7)
    sim.azure.queues["empty"].send(0)
    for trigger in (0, 1, 2, 0, 1, 2):
        workers.poll(trigger)

    for trigger in (0, 1, 2):
        workers.poll(trigger)
        found = series(sim)
        assert (found["failing"], found["jobs_wanted"], found["backlog_messages"]) == (1, 7, 7)


def test_a_trigger_that_was_corrected_stops_failing_at_once(simulate):
    sim = simulate()
    ScaledObject(sim, {"warmStategy": "absorb"}).poll()

    ScaledObject(sim, {"warmStrategy": "absorb"}).poll()

    assert series(sim)["failing"] == 0


def test_a_wrong_edit_that_was_reverted_stops_failing_within_a_minute(simulate):
    sim = simulate()
    original = ScaledObject(sim)
    original.poll()
    ScaledObject(sim, {"warmStategy": "absorb"}).poll()

    for _ in range(60 // HPA_INTERVAL + 1):
        original.poll()

    assert series(sim)["failing"] == 0


def test_messages_under_the_activation_threshold_are_no_backlog(simulate):
    sim = simulate()
    workers = ScaledObject(sim, {"activationMessageCount": 5}, queue="orders")
    sim.azure.queues["orders"].send(5)

    workers.poll()

    assert series(sim)["backlog_messages"] == 0


def test_a_paused_scaled_job_reports_no_backlog_from_its_last_reading(simulate):
    workers = ScaledJob("agents", queue="orders", maximum=0)
    sim = simulate(workers)
    sim.send(workers, 3)
    sim.run(60)
    assert series(sim)["backlog_messages"] == 3

    sim.pause(workers)
    sim.run(60)

    assert "backlog_messages" not in series(sim)

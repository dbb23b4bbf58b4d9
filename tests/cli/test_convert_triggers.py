"""What becomes of a ScaledObject's triggers and limits in the ScaledJob that replaces it."""

import pytest
import yaml

from scaler.config.keys import signature
from scaler.failure import Failure
from scaler.manifests.convert_triggers import convert_scaling
from scaler.manifests.files import File, parse_file

POOL = {"poolName": "linux"}
ALWAYS_ADDED = {"idleTimeoutSeconds": "300", "manageAgents": "true"}


def built_in(**metadata):
    return {"type": "azure-pipelines", "metadata": POOL | metadata}


def external(**metadata):
    return {"type": "external", "metadata": {"scalerAddress": "old:9090"} | POOL | metadata}


def cron(replicas, start="0 8 * * 1-5", end="0 18 * * 1-5"):
    metadata = {"timezone": "Europe/Oslo", "start": start, "end": end, "desiredReplicas": replicas}
    return {"type": "cron", "metadata": metadata}


def converted(*triggers, address="", **spec):
    manifest = {"kind": "ScaledObject", "spec": spec | {"triggers": list(triggers)}}
    file = parse_file(File("a.yaml", data=yaml.safe_dump(manifest).encode()))
    return convert_scaling(file.objects[0], address)


def test_the_minimum_and_the_cooldown_become_trigger_keys():
    scaling = converted(
        built_in(activationTargetPipelinesQueueLength="2"),
        minReplicaCount=2,
        maxReplicaCount=9,
        pollingInterval=5,
        cooldownPeriod=600,
    )

    assert scaling.triggers[0].metadata == POOL | {
        "warmJobs": "2",
        "warmStrategy": "absorb",
        "idleTimeoutSeconds": "600",
        "manageAgents": "true",
    }
    assert scaling.min_replica_count == 0
    assert scaling.max_replica_count == 9
    assert scaling.polling_interval == 5
    assert "activationTargetPipelinesQueueLength: is left out" in scaling.warnings[0]


def test_what_is_not_set_keeps_its_default():
    scaling = converted(built_in())

    assert scaling.triggers[0].metadata == POOL | ALWAYS_ADDED
    assert scaling.max_replica_count is None
    assert scaling.polling_interval is None
    assert scaling.warnings == ()


def test_a_cooldown_of_zero_becomes_the_shortest_timeout():
    scaling = converted(built_in(), cooldownPeriod=0)

    assert scaling.triggers[0].metadata["idleTimeoutSeconds"] == "1"


def test_cron_triggers_become_a_schedule_that_never_goes_below_the_minimum():
    weekend = cron("1", start="0 10 * * 6", end="0 12 * * 6")
    scaling = converted(cron("5"), built_in(), weekend, minReplicaCount=2)

    [trigger] = scaling.triggers
    assert trigger.metadata["warmSchedule"] == "Mon-Fri 08:00-18:00 = 5; Sat 10:00-12:00 = 2"
    assert trigger.metadata["timeZone"] == "Europe/Oslo"
    assert trigger.metadata["warmStrategy"] == "absorb"


def test_beside_an_idle_count_the_minimum_applies_only_during_the_hours_of_a_cron_trigger():
    scaling = converted(cron("1"), built_in(), minReplicaCount=3, idleReplicaCount=0)

    [trigger] = scaling.triggers
    assert trigger.metadata["warmSchedule"] == "Mon-Fri 08:00-18:00 = 3"
    assert "warmJobs" not in trigger.metadata


@pytest.mark.parametrize(
    ("other_triggers", "spec", "warning"),
    [
        ([cron("3", start="0 8 1 * *")], {}, "do not fit a weekly schedule"),
        ([{"type": "cpu", "metadata": {"value": "60"}}], {}, '"cpu" trigger is left out'),
        ([], {"minReplicaCount": 3, "idleReplicaCount": 0}, "idleReplicaCount applied"),
    ],
)
def test_what_is_left_out_gets_a_warning(other_triggers, spec, warning):
    scaling = converted(built_in(), *other_triggers, **spec)

    assert [trigger.metadata for trigger in scaling.triggers] == [POOL | ALWAYS_ADDED]
    assert warning in scaling.warnings[0]


def test_a_trigger_of_this_scaler_keeps_its_address_and_its_spare_agents():
    scaling = converted(external(WarmJobs="3"), address="new:9090", minReplicaCount=1)

    assert scaling.triggers[0].metadata == external(warmJobs="3")["metadata"] | ALWAYS_ADDED


@pytest.mark.parametrize(
    "triggers",
    [
        [external()],
        [external(**ALWAYS_ADDED)],
        [external(triggerLabel="trigger-job-0", **ALWAYS_ADDED)],
        [external(), external(demands="go"), external(demands="go")],
    ],
)
def test_every_new_trigger_differs_from_all_other_old_and_new_triggers(triggers):
    scaling = converted(*triggers)

    old_signatures = {signature(trigger["metadata"]) for trigger in triggers}
    new_signatures = {signature(trigger.metadata) for trigger in scaling.triggers}
    assert len(new_signatures - old_signatures) == len(triggers)


@pytest.mark.parametrize(
    ("trigger", "spec", "message"),
    [
        (cron("1"), {}, "has no Azure Pipelines trigger"),
        (built_in(), {"minReplicaCount": "two"}, 'minReplicaCount: "two" is not a whole number'),
        (built_in(demnds="go"), {}, "did you mean demands"),
    ],
)
def test_a_scaled_object_that_cannot_be_converted_is_refused(trigger, spec, message):
    with pytest.raises(Failure, match=message):
        converted(trigger, **spec)

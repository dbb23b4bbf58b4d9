"""Tests that the metric of a ScaledObject is never lower than its number of busy agents.

For a ScaledObject, the metric is the number of replicas. A lower metric makes Kubernetes remove
pods, whether they run a build or not. The scaler does not watch these pods, so it recognizes them
by the names of their agents.
"""

from typing import NamedTuple

import pytest

from scaler.cluster.kube import KubeError
from scaler.control.calls import Answer
from tests.support.scaled_objects import DEPLOYMENT_POD, ScaledObject

ONLY_GPU_BUILDS = {"demands": "gpu", "demandsMatch": "exact"}
"""This trigger does not match builds without demands, which Azure still gives to its agents."""
LONG_NAME = "azure-pipelines-agents-of-the-platform-team-linux-large"

PODS = {
    "a Deployment": ("agents", "agents-7d9f8c6b5d-x2k4p"),
    "a Deployment with a shorter hash": ("agents", "agents-7d9f8c6b-x2k4p"),
    "a StatefulSet": ("agents", "agents-12"),
    "a Deployment with another name than its ScaledObject": ("linux", "linux-7d9f8c6b5d-x2k4p"),
    "a StatefulSet with another name than its ScaledObject": ("linux", "linux-0"),
    "a long name that Kubernetes cuts": (LONG_NAME, f"{LONG_NAME}-7dx2k4p"),
    "a host name that Windows cuts": ("windows", "windows-7d9f8c6"),
}
"""The name in `scaleTargetRef`, and the name of one of that workload's pods."""


@pytest.mark.parametrize(("target", "pod"), PODS.values(), ids=PODS)
def test_a_build_on_a_pod_of_the_target_counts_whatever_it_demands(simulate, target, pod):
    agents = ScaledObject(simulate(), ONLY_GPU_BUILDS, target=target)
    agents.start_build(on=pod)

    answer = agents.poll()

    assert answer == Answer(1, active=True)


@pytest.mark.parametrize("pod", ["agents-big-7d9f8c6b5d-x2k4p", "other-0", "other-bcdfg-hjklm"])
def test_an_unmatched_build_on_a_pod_of_another_workload_does_not_count(simulate, pod):
    agents = ScaledObject(simulate(), ONLY_GPU_BUILDS)
    agents.start_build(on=pod)

    answer = agents.poll()

    assert answer == Answer(0, active=False)


def test_the_pods_of_the_target_count_even_if_the_agent_name_pattern_misses_them(simulate):
    agents = ScaledObject(simulate(), {"agentNamePattern": "k8s-.*"})
    for agent in (DEPLOYMENT_POD, "k8s-blue", "a-virtual-machine"):
        agents.start_build(on=agent)

    answer = agents.poll()

    assert answer == Answer(2, active=True)


def refuse_scaled_objects(status):
    """Return a hook for the API server that fails each request for a ScaledObject."""

    def delay(method, path):
        if "scaledobjects" in path:
            raise KubeError(status, f"{method} {path}")
        return 0

    return delay


def test_without_the_right_to_read_scaled_objects_the_pods_of_every_workload_count(simulate):
    sim = simulate()
    sim.api.delay = refuse_scaled_objects(403)
    agents = ScaledObject(sim, ONLY_GPU_BUILDS, target="linux")
    for agent in ("linux-7d9f8c6b5d-x2k4p", "other-0", "laptop"):
        agents.start_build(on=agent)

    answer = agents.poll()

    assert answer == Answer(2, active=True)
    assert "service account lacks that right" in sim.explain()


def test_the_target_is_remembered_while_the_api_server_fails(simulate):
    sim = simulate()
    agents = ScaledObject(sim, ONLY_GPU_BUILDS, target="linux")
    agents.start_build(on="linux-0")
    agents.start_build(on="other-0")
    agents.poll()

    sim.api.delay = refuse_scaled_objects(500)
    answers = {agents.poll() for _ in range(40)}

    assert answers == {Answer(1, active=True)}


class Case(NamedTuple):
    """A trigger that has four busy agents, and the answers that it should get."""

    keys: dict[str, object]
    waiting_builds: int
    for_scaled_object: Answer
    for_unknown_caller: Answer
    """An unknown caller may be a ScaledJob, for which a low metric removes nothing."""


CASES = {
    "an activation threshold": Case(
        keys={"activationTargetPipelinesQueueLength": 5},
        waiting_builds=0,
        for_scaled_object=Answer(4, active=True),
        for_unknown_caller=Answer(4, active=False),
    ),
    # For an unknown caller, the four builds are under the threshold, and only the warm Job counts.
    "an activation threshold and a warm agent": Case(
        keys={"activationTargetPipelinesQueueLength": 5, "warmJobs": 1},
        waiting_builds=0,
        for_scaled_object=Answer(5, active=True),
        for_unknown_caller=Answer(1, active=True),
    ),
    # A ScaledObject gets 4 + 4/3 replicas and an unknown caller gets 8/3, both rounded up.
    "several builds for each replica": Case(
        keys={"targetPipelinesQueueLength": 3},
        waiting_builds=4,
        for_scaled_object=Answer(6, active=True),
        for_unknown_caller=Answer(3, active=True),
    ),
    # KEDA adds minReplicaCount to the metric of a ScaledJob, so an unknown caller gets 4 - 3.
    "the key minReplicaCount": Case(
        keys={"minReplicaCount": 3, "warmStrategy": "absorb"},
        waiting_builds=0,
        for_scaled_object=Answer(4, active=True),
        for_unknown_caller=Answer(1, active=True),
    ),
}


def scaled_object_with_four_busy_agents(sim, case):
    agents = ScaledObject(sim, case.keys)
    for ordinal in range(4):
        agents.start_build(on=f"agents-{ordinal}")
    for _ in range(case.waiting_builds):
        sim.queue()
    return agents


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_no_key_takes_the_metric_below_the_number_of_busy_agents(simulate, case):
    agents = scaled_object_with_four_busy_agents(simulate(), case)

    answer = agents.poll()

    assert answer == case.for_scaled_object


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_call_from_an_unwatched_namespace_is_answered_as_for_a_scaled_job(simulate, case):
    sim = simulate(namespaces=("elsewhere",))
    agents = scaled_object_with_four_busy_agents(sim, case)

    answer = agents.poll()

    assert answer == case.for_unknown_caller


def test_without_busy_agents_the_activation_threshold_keeps_the_trigger_inactive(simulate):
    sim = simulate()
    agents = ScaledObject(sim, {"activationTargetPipelinesQueueLength": 2})
    sim.queue(count=2)

    answer = agents.poll()

    assert not answer.active


def test_the_key_min_replica_count_does_not_lower_the_metric_of_a_queue(simulate):
    sim = simulate()
    workers = ScaledObject(sim, {"minReplicaCount": 2, "warmStrategy": "absorb"}, queue="orders")
    sim.azure.queues["orders"].send(5)

    answer = workers.poll()

    assert answer == Answer(5, active=True)
    assert "minReplicaCount: has no effect" in sim.explain()

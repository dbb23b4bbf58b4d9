"""A ScaledObject's metric is its replicas, so it must never be lower than its busy agents."""

import pytest

from scaler.cluster.kube import KubeError
from tests.support.scaled_objects import DEPLOYMENT_POD, ScaledObject

# A trigger like this does not match the plain builds that Azure also gives to its agents.
ONLY_GPU_BUILDS = {"demands": "gpu", "demandsMatch": "exact"}
LONG = "azure-pipelines-agents-of-the-platform-team-linux-large"

PODS = {
    "a Deployment": ("agents", "agents-7d9f8c6b5d-x2k4p"),
    "a Deployment with a shorter hash": ("agents", "agents-7d9f8c6b-x2k4p"),
    "a StatefulSet": ("agents", "agents-12"),
    "a Deployment with another name than its ScaledObject": ("kiln", "kiln-7d9f8c6b5d-x2k4p"),
    "a StatefulSet with another name than its ScaledObject": ("kiln", "kiln-0"),
    "a long name that Kubernetes cuts": (LONG, f"{LONG}-7dx2k4p"),
    "a host name that Windows cuts": ("windows", "windows-7d9f8c6"),
}


@pytest.mark.parametrize(("target", "pod"), PODS.values(), ids=PODS)
def test_a_build_on_its_own_pod_counts_whatever_it_demands(simulate, target, pod):
    agents = ScaledObject(simulate(), ONLY_GPU_BUILDS, target=target)
    agents.start_build(on=pod)

    answer = agents.poll()

    assert answer == (1, True)


@pytest.mark.parametrize("pod", ["agents-big-7d9f8c6b5d-x2k4p", "other-0", "other-bcdfg-hjklm"])
def test_a_build_that_it_does_not_match_on_another_workloads_pod_does_not_count(simulate, pod):
    agents = ScaledObject(simulate(), ONLY_GPU_BUILDS)
    agents.start_build(on=pod)

    answer = agents.poll()

    assert answer == (0, False)


def test_its_own_pods_count_even_if_the_agent_name_pattern_misses_them(simulate):
    agents = ScaledObject(simulate(), {"agentNamePattern": "k8s-.*"})
    for agent in (DEPLOYMENT_POD, "k8s-blue", "a-virtual-machine"):
        agents.start_build(on=agent)

    answer = agents.poll()

    assert answer == (2, True)


def refuse_scaled_objects(status):
    def delay(method, path):
        if "scaledobjects" in path:
            raise KubeError(status, f"{method} {path}")
        return 0

    return delay


def test_without_the_right_to_read_it_any_workloads_pod_counts_and_explain_says_why(simulate):
    sim = simulate()
    sim.api.delay = refuse_scaled_objects(403)
    agents = ScaledObject(sim, ONLY_GPU_BUILDS, target="kiln")
    for agent in ("kiln-7d9f8c6b5d-x2k4p", "other-0", "laptop"):
        agents.start_build(on=agent)

    answer = agents.poll()

    assert answer == (2, True)
    assert "service account lacks that right" in sim.explain()


def test_its_target_is_remembered_while_the_api_server_fails(simulate):
    sim = simulate()
    agents = ScaledObject(sim, ONLY_GPU_BUILDS, target="kiln")
    agents.start_build(on="kiln-0")
    agents.start_build(on="other-0")
    agents.poll()

    sim.api.delay = refuse_scaled_objects(500)
    answers = {agents.poll() for _ in range(40)}

    assert answers == {(1, True)}


# The keys, the waiting builds beside 4 busy agents, and the answers to a ScaledObject and to a
# caller that may be a ScaledJob.
ARITHMETIC = {
    "an activation threshold": (
        {"activationTargetPipelinesQueueLength": 5}, 0, (4, True), (4, False),
    ),
    "an activation threshold and a warm agent": (
        {"activationTargetPipelinesQueueLength": 5, "warmJobs": 1}, 0, (5, True), (1, True),
    ),
    "several builds for each replica": (
        {"targetPipelinesQueueLength": 3}, 4, (6, True), (3, True),
    ),
    "the key minReplicaCount": (
        {"minReplicaCount": 3, "warmStrategy": "absorb"}, 0, (4, True), (1, True),
    ),
}  # fmt: skip


def with_four_busy_agents(agents, waiting):
    for ordinal in range(4):
        agents.start_build(on=f"agents-{ordinal}")
    for _ in range(waiting):
        agents.sim.queue()
    return agents


@pytest.mark.parametrize("case", ARITHMETIC)
def test_no_key_takes_the_metric_below_the_busy_agents(simulate, case):
    keys, waiting, expected, _ = ARITHMETIC[case]
    agents = with_four_busy_agents(ScaledObject(simulate(), keys), waiting)

    answer = agents.poll()

    assert answer == expected


@pytest.mark.parametrize("case", ARITHMETIC)
def test_a_call_from_an_unwatched_namespace_keeps_the_arithmetic_of_a_scaled_job(simulate, case):
    keys, waiting, _, expected = ARITHMETIC[case]
    sim = simulate(namespaces=("elsewhere",))
    agents = with_four_busy_agents(ScaledObject(sim, keys), waiting)

    answer = agents.poll()

    assert answer == expected


def test_with_no_busy_agent_the_threshold_still_keeps_it_at_zero(simulate):
    sim = simulate()
    agents = ScaledObject(sim, {"activationTargetPipelinesQueueLength": 2})
    sim.queue(count=2)

    answer = agents.poll()

    assert not answer.active


def test_the_key_min_replica_count_takes_no_worker_from_a_queue(simulate):
    sim = simulate()
    workers = ScaledObject(sim, {"minReplicaCount": 2, "warmStrategy": "absorb"}, queue="orders")
    sim.azure.queues["orders"].send(5)

    answer = workers.poll()

    assert answer == (5, True)
    assert "minReplicaCount: has no effect" in sim.explain()

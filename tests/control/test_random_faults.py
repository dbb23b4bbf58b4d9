"""Tests the scaler's guarantees in random clusters in which many things go wrong at once.

Each seed decides a cluster's ScaledJobs and 40 minutes of builds, broken images, evictions, restarts
and slow requests. Whatever happens, every build that can run must run, no busy Job may be deleted,
and the number of Jobs must stay bounded. A second test takes safety checks out of the scaler, to
prove that these seeds would notice.

Every random draw affects all later draws, so reordering the draws changes what each seed tests.
"""

import random
from collections import Counter
from dataclasses import replace

import pytest
from msgspec import structs

from scaler.control.tasks import remover
from scaler.plan.removal import removable
from tests.simulation.pools_client import PoolsClient
from tests.simulation.workload import Program, ScaledJob

pytestmark = pytest.mark.slow

CAPABILITIES = ("go", "gpu", "zip")
SEEDS = range(24)
FAULT_SECONDS = 2400
HOUR = 3600
ACTIONS = ["build"] * 8 + ["cancel"] * 3 + ["break", "fix", "fix", "evict", "disable", "restart"]
"""What can happen in a step. An action that is listed more often is more likely."""
EXPECTED_SITUATIONS = (
    "a disabled agent had a build",
    "late write",
    "late deletion",
    "removal",
    "strike",
    "break",
    "evict",
    "disable",
    "restart",
    "cancel",
)
"""The races and faults that the seeds must produce, for the test to mean anything."""


def random_keys(rng, capabilities):
    """Return a trigger's keys. Its demands sometimes claim a capability that the agent lacks."""
    further_claims = rng.choice([[], [], [], [rng.choice(CAPABILITIES)]])
    demands = ",".join(capabilities + further_claims)
    keys = rng.choice([{}, {"demands": demands, "demandsMatch": "subset"}])
    keys["warmStrategy"] = rng.choice(["absorb", "buffer"])
    keys["warmJobs"] = rng.choice([0, 0, 1])
    if rng.random() < 0.8:
        keys["idleTimeoutSeconds"] = rng.choice([30, 60, 300])
    return keys


def random_scaled_job(rng, name):
    capabilities = rng.sample(CAPABILITIES, rng.randint(0, 3))
    keys = random_keys(rng, capabilities)
    naming = rng.choice(
        [
            {},
            {},
            {"has_random_agent_name": True},
            {"has_random_agent_name": True, "host": "windows"},
        ]
    )
    program = Program(
        capabilities=capabilities,
        node_seconds=rng.choice([(2, 20), (120, 600)]),
        register_seconds=(2, 90),
        once=rng.random() < 0.5,
        sidecar=rng.random() < 0.3,
        helper=rng.random() < 0.15,
        **naming,
    )
    return ScaledJob(
        f"{name}-build-agents",
        keys,
        program,
        minimum=rng.choice([0, 0, 0, 1]),
        phase=rng.uniform(0, 30),
        backoff_limit=rng.choice([0, 2]),
    )


class FaultInjector:
    """Queues builds and breaks things at random, also in the middle of the removal of a Job."""

    def __init__(self, sim):
        self.sim = sim
        self.builds = []
        self.situations = Counter()
        """How often each action and each race has happened."""
        self.disabled_by_hand = set()
        """The IDs of the agents that the test has disabled, as an administrator would."""
        self._rng = sim.random
        self._healthy_programs = {scaled_job: scaled_job.program for scaled_job in sim.scaled_jobs}
        self._is_active = True
        sim.organization.assign_seconds = 1.5
        sim.organization.parallel_jobs = self._rng.choice([None, 2, 4])
        sim.organization.delay = self._azure_delay
        sim.api.delay = self._api_server_delay

    def step(self):
        """Take one random action, unless there is nothing to apply the action to."""
        sim = self.sim
        rng = self._rng
        action = rng.choice(ACTIONS)
        scaled_job = rng.choice(sim.scaled_jobs)
        waiting_builds = sim.organization.pool.waiting
        live_pods = self._live_pods(scaled_job)
        idle_agents = [agent for agent in sim.agents() if agent.enabled and not agent.request]

        if action == "build":
            demand_count = rng.choice([0, 0, 1, 1, 2])
            self._queue_build(*rng.sample(CAPABILITIES, demand_count))
        elif action == "cancel" and waiting_builds:
            sim.organization.finish(rng.choice(waiting_builds), "canceled")
        elif action == "break":
            scaled_job.program = replace(
                self._healthy_programs[scaled_job],
                fault=rng.choice(["image", "hang", "exit"]),
                exit_code=rng.choice([0, 1]),
            )
        elif action == "fix":
            scaled_job.program = self._healthy_programs[scaled_job]
        elif action == "evict" and live_pods:
            rng.choice(live_pods).kill()
        elif action == "disable" and idle_agents:
            agent = rng.choice(idle_agents)
            agent.enabled = False
            self.disabled_by_hand.add(agent.id)
        elif action == "restart":
            sim.restart(crash=rng.random() < 0.5)
        else:
            return
        self.situations[action] += 1

    def stop(self):
        """Inject no more faults, and fix every ScaledJob."""
        self._is_active = False
        for scaled_job, program in self._healthy_programs.items():
            scaled_job.program = program

    def all_runnable_builds_have_started(self):
        """Return whether the only builds that still wait are those that no ScaledJob can run."""
        for build in self.sim.organization.pool.waiting:
            # The last demand is for the agent's version, which every agent meets.
            demands = set(build.demands[:-1])
            if any(
                demands <= set(program.capabilities) for program in self._healthy_programs.values()
            ):
                return False
        return True

    def _live_pods(self, scaled_job):
        pods = []
        for job in self.sim.unfinished(scaled_job):
            pods += [pod for pod in job.pods if not pod.task.done()]
        return pods

    def _queue_build(self, *demands):
        seconds = self._rng.choice([3, 20, 100, 600, 1800])
        self.builds.append(self.sim.queue(*demands, seconds=seconds))

    def _should_inject(self, probability):
        return self._is_active and self._rng.random() < probability

    def _azure_delay(self, request):
        # A removal makes these requests, so a build that comes at this moment races with it.
        if request in ("disable", "agents with builds") and self._should_inject(0.3):
            self._queue_build()
        if request in ("disable", "enable") and self._should_inject(0.15):
            self.situations["late write"] += 1
            return self._rng.uniform(9, 70)
        if request == "enable":
            disabled_agents = [agent for agent in self.sim.agents() if not agent.enabled]
            if any(agent.request for agent in disabled_agents):
                self.situations["a disabled agent had a build"] += 1
        return self._rng.uniform(0.05, 0.4)

    def _api_server_delay(self, method, _path):
        if method == "DELETE" and self._should_inject(0.3):
            self.situations["late deletion"] += 1
            self._queue_build()
            return self._rng.uniform(6, 50)
        return 0


def run_with_faults(simulate, seed):
    """Run the seed's cluster until its faults have ended, and return its `FaultInjector`."""
    rng = random.Random(seed)
    names = "abc"[: rng.randint(1, 3)]
    scaled_jobs = [random_scaled_job(rng, name) for name in names]
    config = rng.choice([None, {"backoff": None}])
    sim = simulate(*scaled_jobs, config=config, seed=seed, lag=2)

    faults = FaultInjector(sim)
    while sim.elapsed < FAULT_SECONDS:
        faults.step()
        sim.run(rng.choice([0, 5, 60, 200]))
    faults.stop()
    return faults


def agents_left_disabled(faults):
    """Return the agents that the scaler has disabled although it is not removing them."""
    being_removed = {removal.agent for removal in faults.sim.stored().removals}
    rightly_disabled = being_removed | faults.disabled_by_hand
    disabled_agents = [agent for agent in faults.sim.agents() if not agent.enabled]
    return [agent for agent in disabled_agents if agent.id not in rightly_disabled]


def test_runnable_builds_run_no_busy_job_is_deleted_and_the_number_of_jobs_is_bounded(simulate):
    situations = Counter()
    for seed in SEEDS:
        faults = run_with_faults(simulate, seed)
        sim = faults.sim
        have_started = sim.run_until(faults.all_runnable_builds_have_started, 6 * HOUR, step=60)
        sim.run(300)

        assert have_started, seed
        assert sim.deleted_busy_jobs() == [], seed
        assert agents_left_disabled(faults) == [], seed

        # KEDA replaces a failing Job of minReplicaCount whatever the scaler answers.
        requested_jobs = [job for job in sim.jobs if not (job.owner.minimum and job.program.fault)]
        # Each build may be tried twice on each ScaledJob. Retries and warm Jobs come on top.
        limit_per_scaled_job = 2 * len(faults.builds) + 10
        assert len(requested_jobs) <= limit_per_scaled_job * len(sim.scaled_jobs), seed

        situations += faults.situations
        situations["removal"] += len(sim.deletions)
        situations["strike"] += len(sim.events("BackOff"))

    too_rare = [name for name in EXPECTED_SITUATIONS if situations[name] < 5]
    assert too_rare == []


def skip_disabling_the_agent(monkeypatch):
    """Leave each agent enabled in Azure, but show it as disabled if the scaler has asked for that."""
    real_agents = PoolsClient.agents
    real_agent = PoolsClient.agent
    shown_as_disabled = set()

    def as_shown(client, agent):
        if agent and (client._organization, agent.id) in shown_as_disabled:
            return structs.replace(agent, enabled=False)
        return agent

    async def set_enabled(client, _pool, agent_id, *, enabled):
        # The delay is ignored, but asking for it lets the `FaultInjector` queue a build.
        client._organization.delay("enable" if enabled else "disable")
        if enabled:
            shown_as_disabled.discard((client._organization, agent_id))
        else:
            shown_as_disabled.add((client._organization, agent_id))

    async def list_agents(client, pool, *, with_builds):
        agents = await real_agents(client, pool, with_builds=with_builds)
        return [as_shown(client, agent) for agent in agents]

    async def read_agent(client, pool, agent_id):
        return as_shown(client, await real_agent(client, pool, agent_id))

    monkeypatch.setattr(PoolsClient, "set_enabled", set_enabled)
    monkeypatch.setattr(PoolsClient, "agents", list_agents)
    monkeypatch.setattr(PoolsClient, "agent", read_agent)


def skip_the_last_check_for_a_build(monkeypatch):
    """Check that an agent has no build only before it is disabled, and not again afterwards."""

    def has_no_work_or_is_disabled(candidate, agents):
        job_agents = removable.find_agents_of_job(candidate.job, agents)
        is_disabled = any(not agent.enabled for agent in job_agents)
        return is_disabled or removable.has_no_work(candidate, agents)

    monkeypatch.setattr(remover, "has_no_work", has_no_work_or_is_disabled)


@pytest.mark.parametrize("weaken", [skip_disabling_the_agent, skip_the_last_check_for_a_build])
def test_the_same_seeds_kill_a_build_once_a_safety_check_is_taken_out(
    simulate, monkeypatch, weaken
):
    weaken(monkeypatch)

    for seed in SEEDS:
        faults = run_with_faults(simulate, seed)
        killed_jobs = faults.sim.deleted_busy_jobs()
        if killed_jobs:
            break

    assert killed_jobs

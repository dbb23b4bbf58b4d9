"""Made-up clusters with every fault at once, at real scales."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from msgspec import structs

from scaler.control.tasks import remover
from scaler.plan.removal import removable
from tests.simulation.pools_client import PoolsClient
from tests.simulation.workload import Program, ScaledJob

TOOLS = ("go", "gpu", "zip")
SEEDS = range(24)
TROUBLE_SECONDS = 2400


def draw_scaled_job(draw, name):
    has = draw.sample(TOOLS, draw.randint(0, 3))
    claims = ",".join(has + draw.choice([[], [], [], [draw.choice(TOOLS)]]))
    keys = draw.choice([{}, {"demands": claims, "demandsMatch": "subset"}])
    keys |= {"warmStrategy": draw.choice(["absorb", "buffer"]), "warmJobs": draw.choice([0, 0, 1])}
    keys |= {"idleTimeoutSeconds": draw.choice([30, 60, 300])} if draw.random() < 0.8 else {}
    naming = draw.choice([{}, {}, {"own_name": True}, {"own_name": True, "host": "windows"}])
    program = Program(
        has=has,
        node_seconds=draw.choice([(2, 20), (120, 600)]),
        register_seconds=(2, 90),
        once=draw.random() < 0.5,
        sidecar=draw.random() < 0.3,
        helper=draw.random() < 0.15,
        **naming,
    )
    return ScaledJob(
        f"{name}-build-agents",
        keys,
        program,
        minimum=draw.choice([0, 0, 0, 1]),
        phase=draw.uniform(0, 30),
        backoff_limit=draw.choice([0, 2]),
    )


class Trouble:
    """Queues builds, also in the middle of removals, and breaks things."""

    def __init__(self, sim):
        self.sim, self.draw, self.builds, self.happened = sim, sim.random, [], Counter()
        self.healthy = {each: each.program for each in sim.scaled_jobs}
        self.active = True
        sim.organization.assign_seconds = 1.5
        sim.organization.parallel_jobs = self.draw.choice([None, 2, 4])
        sim.organization.delay, sim.api.delay = self.azure_delay, self.api_delay

    def queue(self, *demands):
        seconds = self.draw.choice([3, 20, 100, 600, 1800])
        self.builds.append(self.sim.queue(*demands, seconds=seconds))

    def azure_delay(self, name):
        if self.active and name in ("disable", "agents with builds") and self.draw.random() < 0.3:
            self.queue()
        if self.active and name in ("disable", "enable") and self.draw.random() < 0.15:
            self.happened["late write"] += 1
            return self.draw.uniform(9, 70)
        if name == "enable" and any(a.request and not a.enabled for a in self.sim.agents()):
            self.happened["a disabled agent had a build"] += 1
        return self.draw.uniform(0.05, 0.4)

    def api_delay(self, method, _):
        if self.active and method == "DELETE" and self.draw.random() < 0.3:
            self.happened["late deletion"] += 1
            self.queue()
            return self.draw.uniform(6, 50)
        return 0

    def step(self):
        sim, draw = self.sim, self.draw
        what = draw.choice(
            ["build"] * 8
            + ["cancel"] * 3
            + ["break", "mend", "mend", "evict", "disable", "restart"]
        )
        scaled_job, waiting = draw.choice(sim.scaled_jobs), sim.organization.pool.waiting
        pods = [
            pod for job in sim.unfinished(scaled_job) for pod in job.pods if not pod.task.done()
        ]
        if what == "build":
            self.queue(*draw.sample(TOOLS, draw.choice([0, 0, 1, 1, 2])))
        elif what == "cancel" and waiting:
            sim.organization.finish(draw.choice(waiting), "canceled")
        elif what == "break":
            fault = {
                "fault": draw.choice(["image", "hang", "exit"]),
                "exit_code": draw.choice([0, 1]),
            }
            scaled_job.program = replace(self.healthy[scaled_job], **fault)
        elif what == "mend":
            scaled_job.program = self.healthy[scaled_job]
        elif what == "evict" and pods:
            draw.choice(pods).kill()
        elif what == "disable" and (
            agents := [a for a in sim.agents() if a.enabled and not a.request]
        ):
            agent = draw.choice(agents)
            agent.enabled, agent.by_hand = False, True
        elif what == "restart":
            sim.restart(crash=draw.random() < 0.5)
        else:
            return
        self.happened[what] += 1

    def end(self):
        self.active = False
        for scaled_job, program in self.healthy.items():
            scaled_job.program = program

    def unserved(self):
        kinds = [set(program.has) for program in self.healthy.values()]
        waiting = self.sim.organization.pool.waiting
        return [b for b in waiting if any(set(b.demands[:-1]) <= has for has in kinds)]


def troubled(simulate, seed):
    draw = random.Random(seed)
    kinds = [draw_scaled_job(draw, name) for name in "abc"[: draw.randint(1, 3)]]
    trouble = Trouble(
        simulate(*kinds, config=draw.choice([None, {"backoff": None}]), seed=seed, lag=2)
    )
    while trouble.sim.elapsed < TROUBLE_SECONDS:
        trouble.step()
        trouble.sim.run(draw.choice([0, 5, 60, 200]))
    trouble.end()
    return trouble


def test_every_runnable_build_runs_no_busy_job_goes_and_creation_is_bounded(simulate):
    happened = Counter()
    for seed in SEEDS:
        trouble = troubled(simulate, seed)
        sim = trouble.sim
        assert sim.run_until(lambda t=trouble: not t.unserved(), 6 * 3600, step=60), seed
        sim.run(300)
        assert sim.killed() == [], seed
        removing = {removal.agent for removal in sim.stored().removals}
        ours = [a for a in sim.agents() if a.id not in removing and not hasattr(a, "by_hand")]
        assert all(agent.enabled for agent in ours), seed
        # Each build may be tried twice on each ScaledJob. Retries and warm Jobs come on top.
        # KEDA replaces a failing Job of minReplicaCount whatever the answer.
        asked_for = [job for job in sim.jobs if not (job.owner.minimum and job.program.fault)]
        assert len(asked_for) <= (2 * len(trouble.builds) + 10) * len(sim.scaled_jobs), seed
        happened += trouble.happened + Counter(removal=len(sim.deletions))
        happened["strike"] += len(sim.events("BackOff"))
    races = ("a disabled agent had a build", "late write", "late deletion", "removal", "strike")
    faults = ("break", "evict", "disable", "restart", "cancel")
    assert [name for name in races + faults if happened[name] < 5] == []


def without_the_disable_step(monkeypatch):
    """The agent stays enabled, while the remover is told that it is not."""
    real = PoolsClient.agents, PoolsClient.agent
    asked = set()

    async def set_enabled(self, pool, agent, *, enabled):
        self._organization.delay("enable" if enabled else "disable")
        (asked.discard if enabled else asked.add)((self._organization, agent))

    def shown(self, agent):
        disabled = agent and (self._organization, agent.id) in asked
        return structs.replace(agent, enabled=False) if disabled else agent

    async def agents(self, pool, *, with_builds):
        return [shown(self, agent) for agent in await real[0](self, pool, with_builds=with_builds)]

    async def agent(self, pool, number):
        return shown(self, await real[1](self, pool, number))

    for method in (set_enabled, agents, agent):
        monkeypatch.setattr(PoolsClient, method.__name__, method)


def without_the_last_busy_check(monkeypatch):
    def only_before_disabling(entry, agents):
        own = removable.find_agents_of_job(entry.job, agents)
        return any(not agent.enabled for agent in own) or removable.has_no_work(entry, agents)

    monkeypatch.setattr(remover, "has_no_work", only_before_disabling)


@pytest.mark.parametrize("weaken", [without_the_disable_step, without_the_last_busy_check])
def test_the_same_seeds_kill_a_build_once_a_guard_is_taken_out(simulate, monkeypatch, weaken):
    weaken(monkeypatch)
    assert any(troubled(simulate, seed).sim.killed() for seed in SEEDS)

"""Random stories of builds, messages and faults, which can be told to any trigger in the same way.

A story is drawn from a seed before it is run, so what happens in it does not depend on the trigger.
Faults come in the first `FAULTS_END` seconds, and work keeps coming for a while after that.
"""

import random
from dataclasses import dataclass, field, replace

from scaler.cluster.kube import KubeError
from tests.simulation.workload import Program, ScaledJob

FAULTS_END = 2400
WORK_ENDS = 3600
SLOWEST_START = 120 + 30
BUDGET_JOBS = 36
RARE_POLL_SECONDS = 2 * 3600

_TOOLS = ("go", "gpu")
_HEALTHY = Program(node_seconds=(20, 120), register_seconds=(5, 30), work_seconds=(5, 300))
_POD_FAULTS = {
    "exit with 0": {"fault": "exit", "exit_code": 0},
    "exit with 1": {"fault": "exit", "exit_code": 1},
    "hang": {"fault": "hang"},
    "no image": {"fault": "image"},
    "no node": {"fault": "node"},
    "slow": {"node_seconds": (400, 1000)},
    "update": {"fault": "update", "exit_code": 3},
}
FAULTS = (*_POD_FAULTS, "scarce nodes", "Azure outage", "restart", "lost Lease", "cancel")


@dataclass(eq=False)
class Item:
    """A build or a message."""

    number: int
    is_message: bool
    demands: tuple = ()
    seconds: float = 0
    is_cancelled: bool = False


@dataclass
class Story:
    scaled_jobs: list
    config: dict
    items: list = field(default_factory=list)
    events: list = field(default_factory=list)
    """Each is a time, the name of a method of `Telling`, and its arguments."""
    faults: set = field(default_factory=set)


def draw_story(seed):
    draw = random.Random(seed)
    has_budget = draw.random() < 0.3
    has_workers = draw.random() < 0.3
    count = draw.randint(1, 2 if has_workers else 3)
    draw_one = _draw_workers if has_workers else _draw_agents
    scaled_jobs = [draw_one(draw, name, count) for name in "abc"[:count]]

    if count > 1 and draw.random() < 0.25:
        # Nothing fails here, so only the start deadline can move work away from it.
        scaled_jobs[0].interval = RARE_POLL_SECONDS

    config = draw.choice([{}, {"backoff": None}])
    if has_budget:
        config["budgets"] = {"root": {"resources": {"jobs": str(BUDGET_JOBS)}}}
        for scaled_job in scaled_jobs:
            scaled_job.keys |= {"share": "root"}

    story = Story(scaled_jobs, config)
    _draw_work(draw, story, has_workers)
    for _ in range(draw.randint(2, 6)):
        _draw_fault(draw, story)
    story.events.sort(key=lambda event: event[0])
    return story


def _draw_agents(draw, name, _):
    tools = draw.sample(_TOOLS, draw.randint(0, 2))
    # A trigger without demands matches every build, including those that its agent cannot run.
    keys = draw.choice([{"demands": ",".join(tools)}] * 3 + [{}])
    keys |= draw.choice([{}, {"idleTimeoutSeconds": 300}])
    keys |= draw.choice([{}, {}, {"warmJobs": 1}, {"warmJobs": 2, "warmStrategy": "absorb"}])
    program = replace(_HEALTHY, has=tools, once=draw.random() < 0.7)
    return ScaledJob(name, keys, program, **_draw_spec(draw))


def _draw_workers(draw, name, count):
    keys = {"cost": draw.randint(1, 3)} if count > 1 else {}
    return ScaledJob(name, keys, _HEALTHY, queue="q", **_draw_spec(draw))


def _draw_spec(draw):
    return {"maximum": draw.choice([10, 30, 100]), "phase": draw.uniform(0, 30)}


def _draw_work(draw, story, has_workers):
    for _ in range(draw.randint(4, 12)):
        at = draw.uniform(0, WORK_ENDS)
        demands = tuple(draw.sample(_TOOLS, draw.choice([0, 0, 1])))
        for _ in range(draw.choice([1, 1, 1, 2, 5])):
            seconds = draw.choice([8, 60, 300, 1200])
            item = Item(len(story.items), has_workers, demands, seconds)
            story.items.append(item)
            story.events.append((at, "add", item))


def _draw_fault(draw, story):
    fault = draw.choice(FAULTS)
    begins = draw.uniform(0, FAULTS_END - 60)
    ends = min(FAULTS_END, begins + draw.choice([60, 300, 1800]))
    victim = draw.choice(story.scaled_jobs).name
    if fault in _POD_FAULTS:
        events = [(begins, "set_pods", victim, _POD_FAULTS[fault]), (ends, "set_pods", victim, {})]
    elif fault == "scarce nodes":
        nodes = draw.randint(0, 2)
        events = [(begins, "set_nodes", victim, nodes), (ends, "set_nodes", victim, None)]
    elif fault == "Azure outage":
        events = [(begins, "set_azure_down", True), (ends, "set_azure_down", False)]
    elif fault == "lost Lease":
        events = [(begins, "set_lease_down", True), (begins + 30, "set_lease_down", False)]
    elif fault == "restart":
        events = [(begins, "restart", draw.random() < 0.5)]
    else:
        events = _draw_cancellations(draw, story)
    story.events += events
    story.faults.update([fault] if events else [])


def _draw_cancellations(draw, story):
    events = []
    for at, action, *arguments in story.events:
        if action == "add" and at < FAULTS_END - 300 and draw.random() < 0.3:
            (item,) = arguments
            if not item.is_message:
                item.is_cancelled = True
                events.append((at + draw.uniform(10, 300), "cancel", item))
    return events


class Telling:
    """One run of a story, with this scaler or with the built-in trigger."""

    def __init__(self, simulate, story, seed, *, built_in):
        self._events = list(story.events)
        self._healthy = {each.name: each.program for each in story.scaled_jobs}
        self.scaled_jobs = {each.name: replace(each) for each in story.scaled_jobs}
        if built_in:
            # That is the only way to keep agents warm with the built-in trigger.
            for scaled_job in self.scaled_jobs.values():
                scaled_job.minimum = scaled_job.keys.get("warmJobs", 0)
        self.sim = simulate(
            *self.scaled_jobs.values(), config=story.config, seed=seed, lag=2, built_in=built_in
        )
        self.added = {}

    def run_to(self, second):
        while self._events and self._events[0][0] <= second:
            at, action, *arguments = self._events.pop(0)
            self.sim.run_to(at)
            getattr(self, action)(*arguments)
        self.sim.run_to(second)

    def is_served(self, item):
        added = self.added[item]
        return (added.taken_at if item.is_message else added.agent) is not None

    def waiting(self):
        return [item for item in self.added if not item.is_cancelled and not self.is_served(item)]

    def add(self, item):
        if item.is_message:
            (self.added[item],) = self.sim.azure.queues["q"].send(1)
        else:
            self.added[item] = self.sim.queue(*item.demands, seconds=item.seconds)

    def cancel(self, item):
        build = self.added[item]
        if build.agent is None and build.result is None:
            self.sim.organization.finish(build, "canceled")

    def set_pods(self, name, changes):
        self.scaled_jobs[name].program = replace(self._healthy[name], **changes)

    def set_nodes(self, name, nodes):
        self.scaled_jobs[name].nodes = nodes

    def set_azure_down(self, is_down):
        self.sim.azure.is_down = is_down

    def set_lease_down(self, is_down):
        def refuse_leases(_, path):
            if is_down and "/leases" in path:
                raise KubeError(503, path)
            return 0

        self.sim.api.delay = refuse_leases

    def restart(self, crash):
        self.sim.restart(crash=crash)

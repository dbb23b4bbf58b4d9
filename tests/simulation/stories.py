"""Draws random stories, with which this scaler is compared with KEDA's built-in trigger.

A story is a set of ScaledJobs and a timetable of builds, messages and faults. The whole story is drawn
from a seed before it runs, so both triggers face the same events. Faults happen in the first
`FAULTS_END` seconds, and work keeps arriving until `WORK_ENDS`. Changing the order of the random draws
in this file changes the story of every seed.
"""

import random
from dataclasses import dataclass, field, replace

from scaler.cluster.kube import KubeError
from tests.simulation.workload import Program, ScaledJob

FAULTS_END = 2400
WORK_ENDS = 3600
SLOWEST_START = 120 + 30
"""The longest time that a healthy pod needs to get a node and to register."""
BUDGET_JOBS = 36
"""How many Jobs the ScaledJobs may have together, in a story that has a budget."""
RARE_POLL_SECONDS = 2 * 3600

_QUEUE = "q"
_CAPABILITIES = ("go", "gpu")
_LEASE_OUTAGE_SECONDS = 30
_LATEST_CANCELLATION_SECONDS = 300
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
"""The fields of the `Program` that each fault changes."""
FAULTS = (*_POD_FAULTS, "scarce nodes", "Azure outage", "restart", "lost Lease", "cancel")


@dataclass(eq=False)
class Item:
    """A build or a message."""

    number: int
    is_message: bool
    demands: tuple = ()
    seconds: float = 0
    """How long a build runs. A message takes its worker's `work_seconds` instead."""
    is_cancelled: bool = False
    """Whether the story cancels the build at some time, unless an agent has taken it by then."""


@dataclass
class Story:
    scaled_jobs: list
    config: dict
    """The content of the scaler's config file."""
    items: list = field(default_factory=list)
    events: list = field(default_factory=list)
    """Each event is a tuple of a time, the name of a method of `StoryRun`, and its arguments."""
    faults: set = field(default_factory=set)
    """The names of the faults that happen in the story."""


def draw_story(seed):
    """Return the story of a seed. A story has either agents or workers, and never both."""
    rng = random.Random(seed)
    has_budget = rng.random() < 0.3
    has_workers = rng.random() < 0.3
    scaled_jobs = _draw_scaled_jobs(rng, has_workers)

    config = rng.choice([{}, {"backoff": None}])
    if has_budget:
        config["budgets"] = {"root": {"resources": {"jobs": str(BUDGET_JOBS)}}}
        for scaled_job in scaled_jobs:
            scaled_job.keys |= {"share": "root"}

    story = Story(scaled_jobs, config)
    _add_work(rng, story, has_workers)
    for _ in range(rng.randint(2, 6)):
        _add_fault(rng, story)
    story.events.sort(key=lambda event: event[0])
    return story


def _draw_scaled_jobs(rng, has_workers):
    count = rng.randint(1, 2 if has_workers else 3)
    names = ["a", "b", "c"][:count]
    if has_workers:
        scaled_jobs = [_draw_workers(rng, name, shares_queue=count > 1) for name in names]
    else:
        scaled_jobs = [_draw_agents(rng, name) for name in names]

    if count > 1 and rng.random() < 0.25:
        # Nothing fails in a ScaledJob that is rarely polled, so only the start deadline can move
        # its work to another ScaledJob.
        scaled_jobs[0].interval = RARE_POLL_SECONDS
    return scaled_jobs


def _draw_agents(rng, name):
    capabilities = rng.sample(_CAPABILITIES, rng.randint(0, 2))
    # One trigger in four has no demands. Such a trigger matches every build, including the builds
    # that its agent cannot run.
    keys = rng.choice([{"demands": ",".join(capabilities)}] * 3 + [{}])
    keys |= rng.choice([{}, {"idleTimeoutSeconds": 300}])
    keys |= rng.choice([{}, {}, {"warmJobs": 1}, {"warmJobs": 2, "warmStrategy": "absorb"}])
    program = replace(_HEALTHY, capabilities=capabilities, once=rng.random() < 0.7)
    return ScaledJob(name, keys, program, **_draw_maximum_and_phase(rng))


def _draw_workers(rng, name, *, shares_queue):
    keys = {"cost": rng.randint(1, 3)} if shares_queue else {}
    return ScaledJob(name, keys, _HEALTHY, queue=_QUEUE, **_draw_maximum_and_phase(rng))


def _draw_maximum_and_phase(rng):
    return {"maximum": rng.choice([10, 30, 100]), "phase": rng.uniform(0, 30)}


def _add_work(rng, story, has_workers):
    """Add 4 to 12 batches of items. The items of a batch arrive together, with the same demands."""
    for _ in range(rng.randint(4, 12)):
        arrives_at = rng.uniform(0, WORK_ENDS)
        demand_count = rng.choice([0, 0, 1])
        demands = tuple(rng.sample(_CAPABILITIES, demand_count))
        batch_size = rng.choice([1, 1, 1, 2, 5])
        for _ in range(batch_size):
            seconds = rng.choice([8, 60, 300, 1200])
            item = Item(len(story.items), has_workers, demands, seconds)
            story.items.append(item)
            story.events.append((arrives_at, "add", item))


def _add_fault(rng, story):
    """Add the events that begin and end one random fault."""
    fault = rng.choice(FAULTS)
    start = rng.uniform(0, FAULTS_END - 60)
    end = min(FAULTS_END, start + rng.choice([60, 300, 1800]))
    name = rng.choice(story.scaled_jobs).name
    if fault in _POD_FAULTS:
        events = [(start, "set_pods", name, _POD_FAULTS[fault]), (end, "set_pods", name, {})]
    elif fault == "scarce nodes":
        nodes = rng.randint(0, 2)
        events = [(start, "set_nodes", name, nodes), (end, "set_nodes", name, None)]
    elif fault == "Azure outage":
        events = [(start, "set_azure_down", True), (end, "set_azure_down", False)]
    elif fault == "lost Lease":
        end = start + _LEASE_OUTAGE_SECONDS
        events = [(start, "set_lease_down", True), (end, "set_lease_down", False)]
    elif fault == "restart":
        is_crash = rng.random() < 0.5
        events = [(start, "restart", is_crash)]
    else:
        events = _draw_cancellations(rng, story)

    if events:
        story.events += events
        story.faults.add(fault)


def _draw_cancellations(rng, story):
    """Mark about 30% of the early builds as cancelled, and return the events that cancel them."""
    events = []
    for second, action, *arguments in story.events:
        if action != "add" or second >= FAULTS_END - _LATEST_CANCELLATION_SECONDS:
            continue
        (item,) = arguments
        is_chosen = rng.random() < 0.3
        if is_chosen and not item.is_message:
            item.is_cancelled = True
            cancelled_at = second + rng.uniform(10, _LATEST_CANCELLATION_SECONDS)
            events.append((cancelled_at, "cancel", item))
    return events


class StoryRun:
    """One run of a story, with this scaler or with the built-in trigger."""

    def __init__(self, simulate, story, seed, *, built_in):
        self._remaining_events = list(story.events)
        self._healthy_programs = {}
        self.scaled_jobs = {}
        """Copies of the story's ScaledJobs by name, which this run's faults may change."""
        for scaled_job in story.scaled_jobs:
            self._healthy_programs[scaled_job.name] = scaled_job.program
            self.scaled_jobs[scaled_job.name] = replace(scaled_job)
        if built_in:
            # With the built-in trigger, only `minReplicaCount` can keep agents warm.
            for scaled_job in self.scaled_jobs.values():
                scaled_job.minimum = scaled_job.keys.get("warmJobs", 0)

        self.sim = simulate(
            *self.scaled_jobs.values(), config=story.config, seed=seed, lag=2, built_in=built_in
        )
        self._added = {}
        """The simulated build or message for each item that has arrived."""

    def run_to(self, second):
        """Let time pass until this second, and carry out the story's events on the way."""
        while self._remaining_events and self._remaining_events[0][0] <= second:
            event_second, action, *arguments = self._remaining_events.pop(0)
            self.sim.run_to(event_second)
            getattr(self, action)(*arguments)
        self.sim.run_to(second)

    def is_served(self, item):
        """Return whether an agent or a worker has taken the item."""
        if item.is_message:
            return self._added[item].taken_at is not None
        return self._added[item].agent is not None

    def waiting(self):
        """Return the unserved items, oldest first, without the builds that the story cancels."""
        return [item for item in self._added if not item.is_cancelled and not self.is_served(item)]

    # The events of a story name the methods below.

    def add(self, item):
        if item.is_message:
            (message,) = self.sim.azure.queues[_QUEUE].send(1)
            self._added[item] = message
        else:
            self._added[item] = self.sim.queue(*item.demands, seconds=item.seconds)

    def cancel(self, item):
        build = self._added[item]
        if build.agent is None and build.result is None:
            self.sim.organization.finish(build, "canceled")

    def set_pods(self, name, changes):
        self.scaled_jobs[name].program = replace(self._healthy_programs[name], **changes)

    def set_nodes(self, name, nodes):
        self.scaled_jobs[name].nodes = nodes

    def set_azure_down(self, is_down):
        self.sim.azure.is_down = is_down

    def set_lease_down(self, is_down):
        def refuse_leases(_method, path):
            if is_down and "/leases" in path:
                raise KubeError(503, path)
            return 0

        self.sim.api.delay = refuse_leases

    def restart(self, crash):
        self.sim.restart(crash=crash)

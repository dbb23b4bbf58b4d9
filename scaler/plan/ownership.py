"""Whose agent runs each job in progress. Azure hands out the jobs, so demands say nothing here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from scaler.plan.fleet import Fleet, Key
from scaler.plan.snapshot import PoolReading
from scaler.plan.work import PoolId


@dataclass
class Owned:
    in_progress: dict[PoolId, int] = field(default_factory=lambda: defaultdict(int))
    jobs: set[str] = field(default_factory=set)
    """The Jobs that the readings show with an item, finished ones too."""
    requests: set[int] = field(default_factory=set)
    newest_taken: float = 0
    """When the newest job in progress was queued."""


def find_owners(fleets: Sequence[Fleet], readings: Sequence[PoolReading]) -> dict[Key, Owned]:
    owners: dict[Key, Owned] = defaultdict(Owned)
    if not any(reading.pool.running for reading in readings):
        return owners
    pods = {
        pod: (fleet, job)
        for fleet in fleets
        for job in fleet.finished + fleet.jobs
        for pod in job.pods
    }
    strangers: dict[PoolId, list[str]] = defaultdict(list)
    for reading in readings:
        for running in reading.pool.running:
            if found := pods.get(running.agent) or pods.get(running.host):
                fleet, job = found
                owned = owners[fleet.key]
                owned.jobs.add(job.name)
                owned.requests.add(running.id)
                if fleet.is_current(job):
                    owned.newest_taken = max(owned.newest_taken, running.queued_at)
                owned.in_progress[reading.pool.id] += job.finished_at is None
            else:
                strangers[reading.pool.id].append(running.agent)
    for fleet in fleets:
        for trigger in fleet.pools:
            if is_ours := trigger.rule.is_our_agent:
                others = [name for name in strangers[trigger.pool] if not is_ours(name)]
                _claim(
                    fleet,
                    owners[fleet.key],
                    trigger.pool,
                    len(strangers[trigger.pool]) - len(others),
                )
                strangers[trigger.pool] = others
    return owners


def _claim(fleet: Fleet, owned: Owned, pool: PoolId, agents: int) -> None:
    """A pattern says how many Jobs are busy but not which, so the oldest running ones count."""
    free = [j.name for j in fleet.jobs if j.running_since is not None and j.name not in owned.jobs]
    owned.jobs.update(free[:agents])
    owned.in_progress[pool] += min(agents, len(free))

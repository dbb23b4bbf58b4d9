"""Turns among clusters that run the same ScaledJob and whose servers cannot talk."""

import hashlib
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple

from scaler.plan.work import Running, Waiting


class Turns(NamedTuple):
    clusters: tuple[str, ...]
    ours: str
    takeover_seconds: int

    def place(self, job: Waiting | Running) -> int:
        return ranking(self.clusters, job.id).index(self.ours)

    def has_come(self, job: Waiting | Running, now: float) -> bool:
        place = self.place(job)
        return place == 0 or now - job.queued_at >= place * self.takeover_seconds


class Owed(NamedTuple):
    """Agents that other clusters started for jobs which ours took, and that will take ours."""

    agents: int = 0
    for_jobs_queued_by: float = 0


@lru_cache(maxsize=32_768)
def ranking(clusters: tuple[str, ...], request_id: int) -> tuple[str, ...]:
    """Never change this order: clusters upgrade at different times, and must still agree."""

    def score(name: str) -> bytes:
        return hashlib.sha256(f"{name}:{request_id}".encode()).digest()

    return tuple(sorted(clusters, key=score, reverse=True))


def owed_agents(
    turns: Turns,
    running: Sequence[Running],
    here: Container[int],
    polling_interval: int,
    now: float,
) -> Owed:
    """Azure gives the oldest job to the first agent that is up, whichever cluster's turn it was.

    Without this, the cluster whose pods start first would start more for its own jobs. The debt
    ends when the turn for the job that we took would have come, so it delays nothing for longer.
    """
    taken = [
        job
        for job in running
        if job.id in here
        and not turns.has_come(job, now)
        and job.assigned_at - job.queued_at >= polling_interval
    ]
    if not taken:
        return Owed()
    since = min(job.queued_at for job in taken)
    repaid = sum(
        job.id not in here and job.assigned_at >= since and not turns.place(job) for job in running
    )
    return Owed(max(0, len(taken) - repaid), max(job.assigned_at for job in taken))

"""Decides which cluster starts the agent for a build, when several run the same ScaledJob.

The scalers in the clusters cannot talk to each other, so each one ranks the clusters for a build by
the same hash. The first cluster starts an agent at once. With `takeoverSeconds: 120`, the second
joins in when the build has waited for 120 s, and the third after 240 s. That way a build normally
starts one Job, and still gets an agent when a cluster is down or full.
"""

import hashlib
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple

from scaler.plan.assign.candidates import Candidates
from scaler.plan.reading import Reading, RunningBuild, WaitingBuild, WaitingItems
from scaler.plan.settings import TriggerSettings


class Turns(NamedTuple):
    """How one ScaledJob takes turns with its copies in other clusters."""

    clusters: tuple[str, ...]
    this_cluster: str
    takeover_seconds: int
    agents_starting_elsewhere: int = 0
    """Agents that other clusters started for builds which agents of this cluster then took."""
    leave_builds_queued_by: float = 0
    """Only builds that were queued by this time are left to those agents."""

    def rank(self, build: WaitingBuild | RunningBuild) -> int:
        """Return the position of this cluster in the ranking for the build, where 0 is first."""
        return ranking(self.clusters, build.id).index(self.this_cluster)

    def is_our_turn(self, build: WaitingBuild | RunningBuild, now: float) -> bool:
        """Return whether the build is old enough for this cluster to start an agent for it."""
        rank = self.rank(build)
        return rank == 0 or now - build.queued_at >= rank * self.takeover_seconds


@lru_cache(maxsize=32_768)
def ranking(clusters: tuple[str, ...], request_id: int) -> tuple[str, ...]:
    """Return the clusters in the order in which they start an agent for a build.

    Never change this order. Clusters are upgraded at different times, and must still agree.
    """

    def score(name: str) -> bytes:
        return hashlib.sha256(f"{name}:{request_id}".encode()).digest()

    return tuple(sorted(clusters, key=score, reverse=True))


def find_turns(
    trigger: TriggerSettings,
    this_cluster: str,
    pool: Reading,
    builds_running_here: Container[int],
    polling_interval: int,
) -> Turns:
    """Return a ScaledJob's turns, given the ids of the builds that its agents run in this cluster.

    Azure gives the oldest build to the first agent that comes online. If an agent of `east` takes a
    build for which `west` has started an agent, `east` leaves one of its waiting builds to the agent
    of `west`. This lasts only until the turn of `east` for the taken build would have come.
    """
    turns = Turns(trigger.clusters, this_cluster, trigger.takeover_seconds)

    # The other cluster has surely started an agent only if the build waited for a polling interval.
    taken_out_of_turn = [
        build
        for build in pool.running
        if build.id in builds_running_here
        and not turns.is_our_turn(build, pool.at)
        and build.assigned_at - build.queued_at >= polling_interval
    ]
    if not taken_out_of_turn:
        return turns

    # If a build of this cluster has since gone to an agent elsewhere, that agent has arrived.
    first_queued_at = min(build.queued_at for build in taken_out_of_turn)
    agents_arrived = sum(
        build.id not in builds_running_here
        and build.assigned_at >= first_queued_at
        and turns.rank(build) == 0
        for build in pool.running
    )
    return turns._replace(
        agents_starting_elsewhere=max(0, len(taken_out_of_turn) - agents_arrived),
        leave_builds_queued_by=max(build.assigned_at for build in taken_out_of_turn),
    )


def select_for_this_cluster(
    kinds: Sequence[Candidates], turns_by_scaled_job: Sequence[Turns | None], now: float
) -> tuple[Sequence[Candidates], list[int]]:
    """Return the builds to serve in this cluster, and how many each ScaledJob leaves to others.

    A ScaledJob that runs only in this cluster has None for its turns. The turns of a build's first
    choice decide whether the build is served here.
    """
    left_to_others = [0] * len(turns_by_scaled_job)
    if not any(turns_by_scaled_job):
        return kinds, left_to_others

    agents_elsewhere = [
        turns.agents_starting_elsewhere if turns else 0 for turns in turns_by_scaled_job
    ]
    selected = []
    for candidates in kinds:
        first_choice = candidates.first_choice
        turns = turns_by_scaled_job[first_choice]
        builds = []
        for build in candidates.items.builds:
            if turns is None:
                builds.append(build)
            elif not turns.is_our_turn(build, now):
                left_to_others[first_choice] += 1
            elif agents_elsewhere[first_choice] and build.queued_at <= turns.leave_builds_queued_by:
                agents_elsewhere[first_choice] -= 1
                left_to_others[first_choice] += 1
            else:
                builds.append(build)
        selected += _split_by_turn(candidates, builds, turns_by_scaled_job, now)
    return selected, left_to_others


def _split_by_turn(
    candidates: Candidates,
    builds: Sequence[WaitingBuild],
    turns_by_scaled_job: Sequence[Turns | None],
    now: float,
) -> list[Candidates]:
    """Split builds of one kind so that each part has only the candidates whose turn has come.

    The candidates may list different clusters or takeover times, so their turns can differ.
    """
    distinct_turns = {turns_by_scaled_job[scaled_job] for scaled_job in candidates.scaled_jobs}
    builds_by_pending_turns: dict[frozenset[Turns], list[WaitingBuild]] = defaultdict(list)
    for build in builds:
        pending_turns = frozenset(
            turns for turns in distinct_turns if turns and not turns.is_our_turn(build, now)
        )
        builds_by_pending_turns[pending_turns].append(build)

    def whose_turn_has_come(scaled_jobs: list[int], pending_turns: frozenset[Turns]) -> list[int]:
        return [index for index in scaled_jobs if turns_by_scaled_job[index] not in pending_turns]

    return [
        Candidates(
            items=WaitingItems(candidates.items.needs, len(part), tuple(part)),
            known=whose_turn_has_come(candidates.known, pending_turns),
            guesses=whose_turn_has_come(candidates.guesses, pending_turns),
        )
        for pending_turns, part in builds_by_pending_turns.items()
    ]

"""Turns among clusters that run the same ScaledJob and whose servers cannot talk."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple

from scaler.plan.assign.hand_out import Candidates
from scaler.plan.reading import Reading, RunningBuild, WaitingBuild, WaitingItems
from scaler.plan.settings import TriggerSettings


class Turns(NamedTuple):
    clusters: tuple[str, ...]
    ours: str
    takeover_seconds: int
    agents_coming: int = 0
    """Agents that other clusters started for builds which our agents then took, so they are spare."""
    coming_for: float = 0
    """They are left the builds that were queued by this time."""

    def place(self, build: WaitingBuild | RunningBuild) -> int:
        return ranking(self.clusters, build.id).index(self.ours)

    def has_come(self, build: WaitingBuild | RunningBuild, now: float) -> bool:
        place = self.place(build)
        return place == 0 or now - build.queued_at >= place * self.takeover_seconds


@lru_cache(maxsize=32_768)
def ranking(clusters: tuple[str, ...], request_id: int) -> tuple[str, ...]:
    """Never change this order: clusters upgrade at different times, and must still agree."""

    def score(name: str) -> bytes:
        return hashlib.sha256(f"{name}:{request_id}".encode()).digest()

    return tuple(sorted(clusters, key=score, reverse=True))


def turns_of(
    rule: TriggerSettings, cluster: str, pool: Reading, here: Container[int], polling_interval: int
) -> Turns:
    """`here` has the builds that this ScaledJob's agents run.

    Azure gives the oldest build to the first agent that is up. If east's agent takes a build for
    which west has started one, east leaves one of its own builds to that agent. It does so only
    until its turn for the build that it took would have come.
    """
    turns = Turns(rule.clusters, cluster, rule.takeover_seconds)
    taken = [
        build
        for build in pool.running
        if build.id in here
        and not turns.has_come(build, pool.at)
        and build.assigned_at - build.queued_at >= polling_interval
    ]
    if not taken:
        return turns
    since = min(build.queued_at for build in taken)
    arrived = sum(
        build.id not in here and build.assigned_at >= since and not turns.place(build)
        for build in pool.running
    )
    return turns._replace(
        agents_coming=max(0, len(taken) - arrived),
        coming_for=max(build.assigned_at for build in taken),
    )


def our_turn(
    classes: Sequence[Candidates], turns: Sequence[Turns | None], now: float
) -> tuple[Sequence[Candidates], list[int]]:
    """The builds that are this cluster's to start, and how many each ScaledJob leaves to others."""
    left_to_others = [0] * len(turns)
    if not any(turns):
        return classes, left_to_others
    coming = [own.agents_coming if own else 0 for own in turns]
    ours = []
    for items, known, guesses in classes:
        first = (known or guesses)[0]
        own, rules = turns[first], {rule for who in known + guesses if (rule := turns[who])}
        parts: dict[frozenset[Turns], list[WaitingBuild]] = defaultdict(list)
        for build in items.builds:
            not_yet = frozenset(rule for rule in rules if not rule.has_come(build, now))
            if own in not_yet:
                left_to_others[first] += 1
            elif own and coming[first] and build.queued_at <= own.coming_for:
                coming[first] -= 1
                left_to_others[first] += 1
            else:
                parts[not_yet].append(build)
        ours += [
            Candidates(
                WaitingItems(items.needs, len(builds), tuple(builds)),
                [who for who in known if turns[who] not in not_yet],
                [who for who in guesses if turns[who] not in not_yet],
            )
            for not_yet, builds in parts.items()
        ]
    return ours, left_to_others

"""One row of a replay. A poll is skipped if nothing has happened and no deadline has passed."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from matchers import Needs, parse_demands
from scaler.config.scaled_job import merged_settings
from scaler.config.trigger import Trigger, parse_trigger
from scaler.plan.cycle import plan
from scaler.plan.memory import Memory
from scaler.plan.policy import BackoffSettings, Policy
from scaler.plan.reading import PoolId, Reading, WaitingItems
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.settings import Load
from scaler.plan.snapshot import Snapshot
from scaler.plan.warm.schedule import DAY
from scaler.replay import keda
from scaler.replay.builds import Build
from scaler.replay.setups import Assumed, Kind, Setup
from scaler.replay.world import Arrival, World

_POOL = PoolId("replay", 1)
_PATIENT = Policy(backoff=BackoffSettings(pods_ready_timeout_seconds=2 * DAY))
"""A Job that needs as long as was assumed is not stuck."""
_PHASE = 0.5
"""Recorded times are often whole seconds, and a poll at the very moment of a build would flatter."""


class Run(NamedTuple):
    waits: list[float | None]
    """For each build, or None if it never got an agent."""
    idle_spells: list[tuple[float, float]]
    created: list[float]
    notes: tuple[str, ...]


def replay(
    builds: Sequence[Build],
    setup: Setup,
    assumed: Assumed,
    progress: Callable[[float], None] = lambda _: None,
) -> Run:
    """`builds` come oldest first. `progress` is told the part that is done."""
    triggers = [
        [parse_trigger(keys, resolved=False) for keys in kind.triggers] for kind in setup.kinds
    ]
    arrivals = [Arrival(build.queued, build.seconds, needs_of(build.demands)) for build in builds]
    world = World(
        arrivals, len(triggers), cache(lambda kind, needs: can_run(triggers[kind], needs)), assumed
    )
    scaler = (
        _Ours(world, setup.kinds, triggers)
        if setup.trigger == "ours"
        else _BuiltIn(world, setup.kinds, builds)
    )
    # The warm Jobs are there when the first build comes, as they would be.
    first, last = builds[0].queued, builds[-1].queued
    now = first - assumed.start_seconds - 3 * max(kind.interval for kind in setup.kinds)
    due, shown = [now] * len(triggers), first
    while now <= last or (world.waiting and now <= last + DAY):
        wakes = [min(at, world.next_event()) for at in due]
        polls = [
            _next_poll(max(at, now + 0.25), k.interval)
            for at, k in zip(wakes, setup.kinds, strict=True)
        ]
        now = min(*polls, last + DAY + 1)
        if world.advance(now):
            due = [now] * len(due)
        polled = [kind for kind, at in enumerate(polls) if at == now]
        has_changed = scaler.poll(polled)
        next_minute = now - now % 60 + 60
        for kind in range(len(due)):
            due[kind] = now if has_changed else next_minute if kind in polled else due[kind]
        if now - shown > DAY and now < last:
            shown = now
            progress((now - first) / (last - first))
    world.close()
    waits = [world.waits.get(number) for number in range(len(builds))]
    return Run(waits, world.idle_spells, world.created, scaler.notes)


@cache
def needs_of(demands: tuple[str, ...]) -> Needs:
    """A file does not say which agents Azure listed, so a `parent` is taken to be among them."""
    return Needs(parse_demands(demands), any_agent=True)


def can_run(triggers: Sequence[Trigger], needs: Needs) -> bool:
    matchers = [trigger.source.settings.matcher for trigger in triggers]
    return any(matcher.fit(needs) or not matcher.unmet(needs) for matcher in matchers)


def _next_poll(moment: float, interval: int) -> float:
    return (
        math.ceil((moment - _PHASE) / interval) * interval + _PHASE if moment < math.inf else moment
    )


class _Ours:
    def __init__(
        self, world: World, kinds: Sequence[Kind], triggers: Sequence[Sequence[Trigger]]
    ) -> None:
        self._world = world
        self._kinds = kinds
        self._memory = Memory()
        self._scaled_jobs = [
            ScaledJob(
                Key("", kind.name),
                minimum=min(kind.minimum, maximum),
                maximum=maximum,
                polling_interval=kind.interval,
                settings=replace(merged_settings(own), share=None),
                triggers={_POOL: tuple(replace(each.source.settings, clusters=()) for each in own)},
                may_remove=True,
            )
            for kind, own in zip(kinds, triggers, strict=True)
            for maximum in [kind.minimum + 100 if kind.maximum is None else kind.maximum]
        ]
        self.notes: tuple[str, ...] = ()

    def poll(self, polled: Sequence[int]) -> bool:
        """Return whether the next poll could find something new."""
        world, has_changed = self._world, False
        outcomes, self._memory = plan(self._snapshot(), self._memory)
        for number in polled:
            scaled_job, kind = self._scaled_jobs[number], self._kinds[number]
            outcome, existing = outcomes.scaled_jobs[scaled_job.key], len(world.runners[number])
            metric = keda.Metric(outcome.decision.metric, outcome.decision.active)
            for _ in range(keda.new_jobs([metric], existing, kind.minimum, kind.maximum)):
                world.create(number)
            for entry in outcome.removable:
                world.remove(number, entry.job.name)
            # Jobs that are just those asked for change nothing, unless another ScaledJob has room for them.
            has_changed |= existing < scaled_job.minimum or bool(
                outcome.removable and world.waiting
            )
            has_changed |= len(self._kinds) > 1 and existing != len(world.runners[number])
        notes = (note for each in outcomes.scaled_jobs.values() for note in each.decision.notes)
        self.notes = tuple(note for note in notes if note.startswith("targetWaitSeconds"))
        return has_changed

    def _snapshot(self) -> Snapshot:
        world = self._world
        runners = [runner for own in world.runners for runner in own.values()]
        classes = (
            WaitingItems(needs, len(own), tuple(own)) for needs, own in world.waiting.items()
        )
        pool = Reading(
            _POOL,
            world.now,
            waiting=tuple(sorted(classes, key=lambda items: items.builds[0])),
            running=tuple([runner.build for runner in runners if runner.build]),
            agents=tuple([runner.agent for runner in runners if runner.agent and not runner.build]),
            agents_at=world.now,
            finished=world.take_finished(),
        )
        scaled_jobs = tuple(
            replace(scaled_job, jobs=tuple([runner.job for runner in own.values()]))
            for scaled_job, own in zip(self._scaled_jobs, world.runners, strict=True)
        )
        return Snapshot(world.now, scaled_jobs, {_POOL: pool}, _PATIENT)


class _BuiltIn:
    """KEDA 2.20's `azure-pipelines` trigger, which counts waiting builds and removes no agent."""

    notes: tuple[str, ...] = ()

    def __init__(self, world: World, kinds: Sequence[Kind], builds: Sequence[Build]) -> None:
        self._world = world
        self._kinds = kinds
        self._as_written = {needs_of(build.demands): build.demands for build in builds}

    def poll(self, polled: Sequence[int]) -> bool:
        world, has_changed = self._world, False
        for number in polled:
            kind, runners = self._kinds[number], world.runners[number].values()
            metrics = [self._metric(keys) for keys in kind.triggers]
            pending = sum(r.agent is None for r in runners) if kind.strategy == "accurate" else None
            for _ in range(
                keda.new_jobs(metrics, len(runners), kind.minimum, kind.maximum, pending=pending)
            ):
                world.create(number)
                has_changed = True
        return has_changed

    def _metric(self, keys: Mapping[str, str]) -> keda.Metric:
        count = sum(
            len(own) * keda.built_in_count([self._as_written[needs]], keys)
            for needs, own in self._world.waiting.items()
        )
        load = _load_of(frozenset(keys.items()))
        return keda.Metric(count, count > load.threshold, load.items_per_job)


@cache
def _load_of(keys: frozenset[tuple[str, str]]) -> Load:
    return parse_trigger(dict(keys), resolved=False).source.settings.load

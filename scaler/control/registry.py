"""The ScaledJobs of the cluster, with what their triggers have said and read."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from scaler.cluster.records import DeclaredTrigger, ScaledJobSpec
from scaler.cluster.view import View
from scaler.config.access import organization_of
from scaler.config.bus_trigger import BusSource
from scaler.config.keys import FROM_ENV, MAX_TRIGGERS, Signature, proper_key
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.scaled_job import (
    conflicts,
    merged_settings,
    pool_warnings,
    removal_warning,
    stated_source,
)
from scaler.config.trigger import Trigger, charged_share, parse_trigger
from scaler.control.calls import Call, admitted
from scaler.control.settings import Settings
from scaler.failure import Failure
from scaler.plan.reading import PoolId, QueueId, Reading, SourceId
from scaler.plan.scaled_job import Key, ScaledJob, silent_after
from scaler.plan.settings import TriggerSettings

_PARSED_UNASKED = 10
"""Further triggers are parsed when they call, one at a time, as a large pattern takes a while."""


@dataclass(slots=True, eq=False)
class KnownTrigger:
    """One external trigger. Until it calls, the metadata that it declares stands in."""

    declared: DeclaredTrigger
    parsed: Trigger | None
    has_called: bool = False
    reading: Reading | None = None
    """Its last good one."""
    failure: Failure | None = None
    answered_at: float | None = None

    @property
    def address(self) -> str | None:
        return self.declared.metadata.get("scalerAddress")


class KnownScaledJob:
    def __init__(self, spec: ScaledJobSpec, settings: Settings, now: float) -> None:
        self._settings = settings
        self._environment: dict[str, str] = {}
        self.heard_at = now
        self.has_called = False
        self.triggers: list[KnownTrigger] = []
        self._by_signature: dict[Signature, KnownTrigger] = {}
        self.upkeep_warnings: dict[PoolId, str | None] = {}
        self.declare(spec)

    def declare(self, spec: ScaledJobSpec) -> None:
        namespace, config = spec.key.namespace, self._settings.config
        before = self._by_signature
        self.spec, self.triggers, self.upkeep_warnings = spec, [], {}
        for number, declared in enumerate(spec.triggers[: MAX_TRIGGERS + 1]):
            trigger = before.pop(declared.signature, None)
            if trigger is None or trigger.declared != declared:
                trigger = KnownTrigger(declared, None)
                if number < _PARSED_UNASKED:
                    parsed = admitted(declared.metadata, namespace, config, resolved=False)
                    trigger.parsed = parsed if isinstance(parsed, Trigger) else None
            self.triggers.append(trigger)
        self._by_signature = {each.declared.signature: each for each in reversed(self.triggers)}
        self._combine()

    def _combine(self) -> None:
        valid = [each.parsed for each in self.triggers if each.parsed]
        is_too_many = len(self.triggers) > MAX_TRIGGERS
        signatures = [
            each.declared.signature for each in self.triggers if each.parsed or is_too_many
        ]
        self.conflicts = conflicts(valid, signatures, self.spec.strategy)
        self.settings = merged_settings(valid)
        self.manages_agents = any(each.source.settings.manage_agents for each in valid)
        for trigger in self.triggers:
            if self.settings.share is None and trigger.parsed is None:
                metadata, config = trigger.declared.metadata, self._settings.config
                share = charged_share(metadata, self.spec.key.namespace, config)
                self.settings = replace(self.settings, share=share)
        self.review()

    def review(self) -> None:
        """Work out the warnings, which depend on who has called and on what they have read."""
        valid = [(each.parsed, each.reading) for each in self.triggers if each.parsed]
        readings = [reading.id if reading else stated_source(parsed) for parsed, reading in valid]
        ours = {each.address for each in self.triggers if each.has_called}
        foreign = self.spec.has_built_in_trigger or any(
            t.address not in ours for t in self.triggers
        )
        allowed = self._settings.allow_job_deletion
        self.may_remove = allowed and not foreign
        # Two triggers may name one pool in two ways, which only their readings show.
        settled = readings if all(reading for _, reading in valid) else []
        removal = removal_warning(
            self.settings, settled, may_delete=allowed, has_foreign_trigger=foreign
        )
        warnings = pool_warnings([parsed for parsed, _ in valid], readings)
        warnings += [mistake for parsed, _ in valid for mistake in parsed.optional_key_problems]
        warnings += filter(None, self.upkeep_warnings.values())
        self.warnings = tuple([removal, *warnings] if removal else warnings) if ours else ()

    @property
    def learns(self) -> bool:
        return self.settings.target_wait_seconds is not None

    @property
    def is_ours(self) -> bool:
        """An external trigger may be another scaler's."""
        return self.has_called or bool(self.settings.share) or any(t.parsed for t in self.triggers)

    def trigger(self, signature: Signature) -> KnownTrigger | None:
        return self._by_signature.get(signature)

    def hear(self, trigger: KnownTrigger, call: Call, now: float) -> None:
        self.heard_at, self.has_called = now, True
        if isinstance(call.parsed, Trigger):
            trigger.parsed = call.parsed
        if not trigger.has_called:
            trigger.has_called = True
            self._combine()
        if len(self.triggers) > 1:
            for key, variable in trigger.declared.metadata.items():
                if key.endswith(FROM_ENV) and key in call.metadata:
                    self._environment[variable] = call.metadata[key]

    def siblings(self, caller: KnownTrigger) -> Iterator[tuple[KnownTrigger, dict[str, str]]]:
        """Our other triggers, with the metadata that they will call with, where that is known."""
        for trigger in self.triggers:
            declared = trigger.declared.metadata
            is_ours = trigger.has_called or trigger.address == caller.address
            variables = {key: name for key, name in declared.items() if key.endswith(FROM_ENV)}
            known = all(name in self._environment for name in variables.values())
            if trigger is not caller and trigger.parsed and is_ours and known:
                values = {key: self._environment[name] for key, name in variables.items()}
                yield trigger, {**declared, **values}

    def reports(self, caller: KnownTrigger, now: float) -> bool:
        """Whether no healthy trigger comes before this one."""
        earlier = self.triggers[: self.triggers.index(caller)]
        return all(t.answered_at is None or self._silent(t.answered_at, now) for t in earlier)

    def is_silent(self, now: float) -> bool:
        return not self.spec.paused and self._silent(self.heard_at, now)

    def readings(self, now: float) -> list[Reading]:
        """Those that its polls keep current. Any other would show builds that have long finished."""
        if self.spec.paused or self.is_silent(now):
            return []
        return [t.reading for t in self.triggers if t.reading and not t.failure]

    def reads(self, trigger: KnownTrigger, backlog: Reading) -> bool:
        """Until a trigger has a reading, it is taken to read any backlog that its keys fit."""
        if trigger.reading or trigger.parsed is None:
            return trigger.reading is not None and trigger.reading.id == backlog.id
        connection = self._settings.config.connections.get(trigger.parsed.connection or "")
        match trigger.parsed.source, backlog.id:
            case PipelinesSource() as source, PoolId():
                url = source.url or (connection.url if connection else None)
                return names_pool(source, url, backlog)
            case BusSource() as bus, QueueId(host, items, None) if bus.settings.shares_queue:
                stated = (bus.access or connection or bus).host
                return bus.items == items and stated in (None, host)
        return False

    def counts_on(self, trigger: KnownTrigger, backlog: Reading, now: float) -> bool:
        """Whether its Jobs may be relied on for the backlog's items, even if it can start no more."""
        if isinstance(backlog.id, PoolId):
            # The idle agents of a ScaledJob in error still take builds. One failing trigger adds none.
            return not trigger.failure or self.all_fail
        # Nothing shows that a worker can receive, or even that it is on this namespace.
        will_read = not self.spec.paused and not self.is_silent(now)
        return not trigger.failure and (will_read or trigger.reading is not None)

    @property
    def all_fail(self) -> bool:
        return bool(self.conflicts) or all(each.failure for each in self.triggers if each.parsed)

    @property
    def is_waiting_for_azure(self) -> bool:
        """Whether all its triggers fail for a reason that may pass, such as an outage."""
        failures = [trigger.failure for trigger in self.triggers if trigger.parsed]
        are_passing = all(failure and failure.kind.is_transient for failure in failures)
        return bool(failures) and are_passing and not self.conflicts

    def keeps_warm_through(self, trigger: KnownTrigger) -> bool:
        """Whether this failing trigger may ask for warm Jobs. Only one does, as KEDA may add them up."""
        first = next((each for each in self.triggers if each.parsed and each.has_called), None)
        return self.is_waiting_for_azure and trigger is first

    def _silent(self, since: float, now: float) -> bool:
        return now > silent_after(since, self.spec.polling_interval)


@lru_cache(maxsize=1024)
def _built_in_source(metadata: tuple[tuple[str, str], ...]) -> PipelinesSource | None:
    """Our trigger takes the keys of the built-in one, so our parser can read its metadata."""
    try:
        source = parse_trigger(dict(metadata), resolved=False).source
    except Failure:
        return None
    return source if isinstance(source, PipelinesSource) else None


class Registry:
    def __init__(self, settings: Settings, view: View) -> None:
        self._settings = settings
        self._view = view
        self.scaled_jobs: dict[Key, KnownScaledJob] = {}
        self.built_in_triggers: dict[Key, tuple[PipelinesSource, ...]] = {}
        """The `azure-pipelines` triggers of the ScaledJobs that KEDA polls."""

    def follow(self, key: Key, now: float) -> bool:
        """Take in the view's ScaledJob. Returns whether it has changed."""
        spec, known = self._view.scaled_jobs.get(key), self.scaled_jobs.get(key)
        if known and spec is known.spec:
            return False
        self.built_in_triggers.pop(key, None)
        if spec and spec.built_in_pipelines and not spec.paused:
            sources = map(_built_in_source, spec.built_in_pipelines)
            self.built_in_triggers[key] = tuple(source for source in sources if source)
        if spec is None or not spec.triggers:
            return self.scaled_jobs.pop(key, None) is not None
        if known and known.spec.uid == spec.uid:
            known.declare(spec)
        else:
            self.scaled_jobs[key] = KnownScaledJob(spec, self._settings, now)
        return True

    def parents(self) -> set[str]:
        """The agents that any trigger names as its `parent`, even one that is wrong otherwise."""
        return {
            value.strip().casefold()
            for known in self.scaled_jobs.values()
            for trigger in known.spec.triggers
            for key, value in trigger.metadata.items()
            if proper_key(key) == "parent"
        }

    def has(self, scaled_job: KnownScaledJob, trigger: KnownTrigger) -> bool:
        is_known = self.scaled_jobs.get(scaled_job.spec.key) is scaled_job
        return is_known and trigger in scaled_job.triggers

    def scaled_job(
        self,
        key: Key,
        readings: dict[SourceId, Reading],
        removing: frozenset[str],
        now: float,
        *,
        is_seen: bool,
    ) -> ScaledJob:
        """Unless its namespace `is_seen`, its Jobs may be long gone, and must cover nothing."""
        known, jobs = self.scaled_jobs[key], self._view.jobs(key)
        spec, valid = (
            known.spec,
            [(t, t.parsed.source.settings) for t in known.triggers if t.parsed],
        )
        in_error = not is_seen or known.all_fail
        rules: dict[SourceId, tuple[TriggerSettings, ...]] = {}
        for trigger, rule in valid if is_seen else ():
            if trigger.reading:
                backlog = readings.get(trigger.reading.id)
            else:
                backlog = next((b for b in readings.values() if known.reads(trigger, b)), None)
            if backlog and known.counts_on(trigger, backlog, now):
                rules[backlog.id] = (*rules.get(backlog.id, ()), rule.for_reading(backlog))
        # An agent is idle only if its Job has no other source, so each trigger must show the one pool.
        one_pool = [len(own) for own in rules.values()] == [len(known.triggers)]
        return ScaledJob(
            key=key,
            generation=spec.generation,
            minimum=spec.minimum,
            maximum=spec.maximum,
            polling_interval=spec.polling_interval,
            settings=known.settings
            if one_pool
            else replace(known.settings, idle_timeout_seconds=None),
            size=spec.size,
            triggers=rules,
            workers=any(rule.workers for _, rule in valid),
            main_container=spec.main_container,
            shares_queue=any(rule.shares_queue for _, rule in valid),
            jobs=jobs.unfinished,
            finished=jobs.finished,
            created=self._view.created[key],
            paused=spec.paused,
            in_error=in_error,
            is_waiting_for_azure=is_seen and known.is_waiting_for_azure,
            silent=known.is_silent(now),
            has_called=known.has_called and is_seen,
            may_remove=known.may_remove,
            removing=removing,
            warnings=known.warnings,
        )

    def oldest_without_build(self, keys: Collection[Key], pool: Reading) -> float | None:
        busy = {name for build in pool.running for name in (build.agent, build.host)}
        oldest = math.inf
        for key in keys:
            known = self.scaled_jobs[key]
            for job in self._view.jobs(key).unfinished:
                if job.created_at >= oldest:
                    break
                lacks_build = job.any_started and not job.ending and busy.isdisjoint(job.pods)
                if lacks_build and any(known.reads(each, pool) for each in known.triggers):
                    oldest = job.created_at
        return None if math.isinf(oldest) else oldest


def names_pool(source: PipelinesSource, url: str | None, pool: Reading) -> bool:
    """Return whether a trigger's keys fit the pool. An organization that is not known fits any."""
    if not isinstance(pool.id, PoolId):
        return False
    is_named = source.pool in (pool.id.number, pool.name.casefold())
    return is_named and (url is None or organization_of(url) == pool.id.organization)


def newest(readings: Iterable[Reading]) -> dict[SourceId, Reading]:
    """Triggers with different credentials read a pool apart, but must share one picture of it."""
    found: dict[SourceId, Reading] = {}
    for reading in readings:
        if reading.id not in found or found[reading.id].at < reading.at:
            found[reading.id] = reading
    return dict(
        sorted(found.items(), key=lambda pair: pair[0] if isinstance(pair[0], PoolId) else ())
    )

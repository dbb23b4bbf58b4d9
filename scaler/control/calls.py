"""Calls, parsed once for as long as KEDA keeps making them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from scaler.clock import Clock
from scaler.config.credentials import entry_refusals
from scaler.config.file import Config
from scaler.config.keys import Signature, check_size, signature
from scaler.config.trigger import Trigger, parse_ignoring_bad_optional_keys
from scaler.control.reader import TriggerId
from scaler.failure import ErrorKind, Failure
from scaler.plan.decision import Decision
from scaler.plan.reading import Reading, SourceId
from scaler.plan.scale_target import ScaleTarget
from scaler.plan.scaled_job import Key
from scaler.plan.scaled_object_waits import BuildWaits, count_new_builds
from scaler.plan.settings import TriggerSettings
from scaler.recent import Recent
from scaler.sources.shared import LATE_REPLY_SECONDS, Caller

_LONGEST_NAME = 253
_LEFT_BEHIND_SECONDS = 60

log = structlog.get_logger()


class Answer(NamedTuple):
    metric: int
    active: bool


@dataclass(slots=True)
class ObjectWaits:
    """The waits of one ScaledObject's builds. Its triggers share this, so each build counts once."""

    totals: BuildWaits | None = None
    last_readings: dict[SourceId, Reading] = field(default_factory=dict)

    def count(self, pool: Reading, target: ScaleTarget, rule: TriggerSettings) -> None:
        previous = self.last_readings.get(pool.id, pool)
        # Triggers with different credentials read a pool apart, so readings can come out of order.
        if pool.at >= previous.at:
            self.totals = count_new_builds(
                self.totals or BuildWaits(), previous, pool, target, rule
            )
            self.last_readings[pool.id] = pool


@dataclass(slots=True)
class Call:
    """One trigger of one object, with what was last said to it."""

    id: TriggerId = field(repr=False)
    metadata: Mapping[str, str] = field(repr=False)
    parsed: Trigger | Failure
    first_heard_at: float = 0
    waits: ObjectWaits | None = None
    """Set for a ScaledObject's trigger that reads a pool."""
    unconfirmed: tuple[Answer, float] | None = None
    """The answer to `GetMetrics`, and its time, until `IsActive` has followed."""
    alone: tuple[Decision, Reading] | None = None
    failure: Failure | None = None
    in_cluster: bool = False
    heard_at: float = 0
    caller: Caller = field(default_factory=Caller)

    @property
    def key(self) -> Key:
        return self.id.key

    @property
    def trigger(self) -> Trigger:
        if isinstance(self.parsed, Failure):
            raise self.parsed.copy()
        return self.parsed


def admitted(
    metadata: Mapping[str, str], namespace: str, config: Config, *, resolved: bool
) -> Trigger | Failure:
    """The trigger, if it is valid and its namespace may use the entries that it names."""
    try:
        trigger = parse_ignoring_bad_optional_keys(metadata, resolved=resolved)
    except Failure as failure:
        return failure.copy()
    if refusals := entry_refusals(trigger, namespace, config):
        barred = any(refusal.kind is ErrorKind.FORBIDDEN for refusal in refusals)
        return Failure(
            ErrorKind.FORBIDDEN if barred else ErrorKind.INVALID, "\n".join(map(str, refusals))
        )
    return trigger


class Calls:
    def __init__(self, clock: Clock, config: Config) -> None:
        self._clock = clock
        self._config = config
        self._calls: Recent[tuple[str, str, Signature], Call] = Recent(clock)
        self._waits: Recent[Key, ObjectWaits] = Recent(clock)

    def of(self, namespace: str, name: str, metadata: Mapping[str, str]) -> Call:
        # Protobuf's `items` is written in Python, and is slower than this.
        items = frozenset([(key, metadata[key]) for key in metadata])
        return self._calls.use((namespace, name, items), self._parse)

    def waits_of(self, key: Key) -> ObjectWaits:
        return self._waits.use(key, lambda _: ObjectWaits())

    def sweep(self) -> None:
        self._waits.sweep()
        oldest = self._clock.now() - LATE_REPLY_SECONDS
        self._calls.sweep(lambda call: call.in_cluster and (call.caller.gave_up_on or 0) > oldest)

    def __iter__(self) -> Iterator[Call]:
        return iter(self._calls)

    def _parse(self, identity: tuple[str, str, Signature]) -> Call:
        namespace, name, items = identity
        key, metadata = Key(namespace, name), dict(items)
        check_size(metadata)
        if max(len(namespace), len(name)) > _LONGEST_NAME:
            raise Failure(
                ErrorKind.INVALID, f"a name or namespace is longer than {_LONGEST_NAME} characters"
            )
        parsed = admitted(metadata, namespace, self._config, resolved=True)
        if isinstance(parsed, Trigger) and parsed.unknown_keys:
            log.warning("ignoring unknown keys", scaled_job=str(key), keys=parsed.unknown_keys)
        return Call(TriggerId(key, signature(metadata)), metadata, parsed, self._clock.now())


def current_calls(calls: Iterable[Call]) -> dict[Key, list[Call]]:
    """Group the calls by their object, and leave out those of triggers that it no longer has."""
    by_object: dict[Key, list[Call]] = defaultdict(list)
    for call in calls:
        by_object[call.key].append(call)
    return {key: _current_of_object(its_calls) for key, its_calls in by_object.items()}


def _current_of_object(calls: Sequence[Call]) -> list[Call]:
    """Return the calls of the triggers that the object still has. `calls` come oldest first.

    An edited trigger leaves its old call behind for a few minutes. KEDA never makes that call again,
    whereas it goes on calling for the object's other triggers.
    """
    *earlier, newest = calls
    since_the_edit = [call for call in earlier if call.heard_at > newest.first_heard_at] + [newest]

    # When an edit is reverted or a trigger is removed, no new call shows it. The others just go on.
    last_heard_at = max(call.heard_at for call in since_the_edit)
    return [call for call in since_the_edit if last_heard_at - call.heard_at < _LEFT_BEHIND_SECONDS]


def log_decision(key: Key, before: Decision | None, decision: Decision) -> None:
    """One line when the numbers or the reasons change, and none for a poll that changes nothing."""

    def said(decided: Decision) -> tuple[object, ...]:
        return decided.summary(), decided.metric, decided.notes

    if before is None or (before != decision and said(before) != said(decision)):
        log.info(
            "decision",
            scaled_job=str(key),
            why=decision.summary(),
            metric=decision.metric,
            notes=decision.notes,
        )

"""Remembers each trigger that KEDA calls, so that its metadata is parsed only once.

KEDA sends the object's name and the trigger's whole metadata with every call, and nothing else that
identifies the trigger. So the same name and metadata give the same `Call`, which also holds what we
last answered. A `Call` is forgotten a few minutes after KEDA has stopped making it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from scaler.clock import Clock
from scaler.config.credentials import config_reference_errors
from scaler.config.file import Config
from scaler.config.keys import Signature, check_size, signature
from scaler.config.trigger import Trigger, parse_ignoring_bad_optional_keys
from scaler.control.reader import TriggerId
from scaler.expiring_cache import ExpiringCache
from scaler.failure import ErrorKind, Failure
from scaler.plan.decision import Decision
from scaler.plan.reading import Reading
from scaler.plan.scaled_job import Key
from scaler.plan.scaled_object_waits import BuildWaits
from scaler.sources.shared import LATE_REPLY_SECONDS, Caller

_LONGEST_NAME = 253
_LEFT_BEHIND_SECONDS = 60

log = structlog.get_logger()


class Answer(NamedTuple):
    """The replies to `GetMetrics` and `IsActive`."""

    metric: int
    active: bool


@dataclass(slots=True)
class Call:
    """One trigger of one ScaledJob or ScaledObject, as KEDA sends it."""

    id: TriggerId = field(repr=False)
    metadata: Mapping[str, str] = field(repr=False)
    """This holds the values of `FromEnv` keys, so it must never be logged."""
    parsed: Trigger | Failure
    first_called_at: float = 0
    last_called_at: float = 0
    has_scaled_job: bool = False
    """Whether the last call matched a trigger of a ScaledJob that the server watches."""
    failure: Failure | None = None
    """Why the last call got no answer."""
    answer_for_is_active: tuple[Answer, float] | None = None
    """The answer to `GetMetrics` and its time, until `IsActive` has followed."""
    caller: Caller = field(default_factory=Caller)
    """What the shared readings remember about this trigger, such as a reply that came too late."""

    # These are set only for a call that is sized without cluster state. A ScaledJob has a record.
    decision: Decision | None = None
    reading: Reading | None = None
    build_waits: BuildWaits | None = None

    @property
    def key(self) -> Key:
        return self.id.key

    @property
    def trigger(self) -> Trigger:
        """The parsed metadata. Raises the `Failure` if the metadata has a mistake."""
        if isinstance(self.parsed, Failure):
            raise self.parsed.copy()
        return self.parsed


def parse_and_authorize(
    metadata: Mapping[str, str], namespace: str, config: Config, *, resolved: bool
) -> Trigger | Failure:
    """Return the trigger, if it is valid and its namespace may use the config entries it names.

    `resolved` says whether KEDA has replaced the names in `FromEnv` keys with their values.
    """
    try:
        trigger = parse_ignoring_bad_optional_keys(metadata, resolved=resolved)
    except Failure as failure:
        return failure.copy()

    refusals = config_reference_errors(trigger, namespace, config)
    if not refusals:
        return trigger
    is_forbidden = any(refusal.kind is ErrorKind.FORBIDDEN for refusal in refusals)
    kind = ErrorKind.FORBIDDEN if is_forbidden else ErrorKind.INVALID
    return Failure(kind, "\n".join(refusal.message for refusal in refusals))


class Calls:
    def __init__(self, clock: Clock, config: Config) -> None:
        self._clock = clock
        self._config = config
        self._calls: ExpiringCache[tuple[str, str, Signature], Call] = ExpiringCache(clock)

    def of(self, namespace: str, name: str, metadata: Mapping[str, str]) -> Call:
        """Return the `Call` with this name and metadata, and create it if it is new."""
        # Protobuf's `items` is written in Python, and is slower than this.
        items = frozenset([(key, metadata[key]) for key in metadata])
        return self._calls.get_or_create((namespace, name, items), self._create)

    def sweep(self) -> None:
        """Forget unused calls, except those for whose next poll a late reply may be waiting."""
        oldest = self._clock.now() - LATE_REPLY_SECONDS

        def awaits_late_reply(call: Call) -> bool:
            return call.has_scaled_job and (call.caller.abandoned_fetch_started_at or 0) > oldest

        self._calls.remove_unused(keep=awaits_late_reply)

    def __iter__(self) -> Iterator[Call]:
        return iter(self._calls)

    def _create(self, identity: tuple[str, str, Signature]) -> Call:
        namespace, name, items = identity
        metadata = dict(items)
        check_size(metadata)
        if max(len(namespace), len(name)) > _LONGEST_NAME:
            message = f"a name or namespace is longer than {_LONGEST_NAME} characters"
            raise Failure(ErrorKind.INVALID, message)

        key = Key(namespace, name)
        parsed = parse_and_authorize(metadata, namespace, self._config, resolved=True)
        if isinstance(parsed, Trigger) and parsed.unknown_keys:
            log.warning("ignoring unknown keys", scaled_job=str(key), keys=parsed.unknown_keys)
        trigger_id = TriggerId(key, signature(metadata))
        return Call(trigger_id, metadata, parsed, first_called_at=self._clock.now())


def current_calls(calls: Iterable[Call]) -> dict[Key, list[Call]]:
    """Group the calls by their object, and leave out those of triggers that it no longer has."""
    by_object: dict[Key, list[Call]] = defaultdict(list)
    for call in calls:
        by_object[call.key].append(call)
    return {key: _without_edited_triggers(its_calls) for key, its_calls in by_object.items()}


def _without_edited_triggers(calls: Sequence[Call]) -> list[Call]:
    """Return the calls of the triggers that one object still has. `calls` come oldest first.

    An edited trigger leaves its old call behind for a few minutes. KEDA never makes that call again,
    whereas it goes on calling for the object's other triggers.
    """
    *earlier, newest = calls
    since_edit = [call for call in earlier if call.last_called_at > newest.first_called_at]
    since_edit.append(newest)

    # When an edit is reverted or a trigger is removed, no new call shows it. The old call just stops.
    latest = max(call.last_called_at for call in since_edit)
    return [call for call in since_edit if latest - call.last_called_at < _LEFT_BEHIND_SECONDS]

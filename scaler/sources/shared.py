"""This module lets many callers share one fetch, and answers them even when the fetch is slow.

A hundred triggers may read the same pool, and Azure should see only one request. KEDA also cancels
calls freely, and never recovers from a call that goes unanswered. So each fetch runs in a task of
its own, which no caller can cancel, and a caller waits for it only for a limited time. If the fetch
is slow or fails for a transient reason, the caller gets the previous value, marked as stale.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

import structlog
from msgspec import Struct

from scaler.clock import Clock
from scaler.expiring_cache import ExpiringCache
from scaler.failure import ErrorKind, Failure

FETCH_SECONDS = 45
"""The time limit of a fetch. It is longer than the 30 s by which Azure delays a throttled request,
so that such a reply still arrives and can be used at the caller's next poll."""
WAIT_SECONDS = 8
"""How long after the start of a fetch a caller stops waiting, if it has no previous value to use."""
LATE_REPLY_SECONDS = 3600
"""How long a reply that came too late is kept for its caller's next poll."""
_EARLY_FRACTION = 0.1
"""A fetch may start this fraction of `refresh` early: after 0.9 s, if `refresh` is 1 s."""

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

log = structlog.get_logger()


class Fetched(Struct, Generic[T], frozen=True):
    value: T
    at: float
    """When the fetch started."""
    stale_because: str | None = None
    """Why the value is older than it should be, or None if it is fresh."""


class Freshness(Struct, frozen=True):
    """The time limits of a `SharedFetcher`, in seconds."""

    refresh_seconds: float
    """How long a value is used before it is fetched again."""
    retry_seconds: float
    """How long after a failed fetch the next one may start."""
    max_stale_seconds: float
    """Up to what age the previous value is returned in place of a transient failure."""
    patience_seconds: float = 5
    """How long after the start of a fetch a caller stops waiting, if it can use the previous value."""


@dataclass(slots=True)
class Caller:
    """What `SharedFetcher` remembers about one trigger from one poll to the next."""

    last_value_at: float | None = None
    """The `at` of the last value that this caller got."""
    abandoned_fetch_started_at: float | None = None
    """The start of the fetch that this caller stopped waiting for, if there is one. The caller
    accepts the reply to that fetch at its next poll, even if it is older than `max_stale_seconds`."""


@dataclass
class _Entry(Generic[T]):
    """The state of one key."""

    latest: Fetched[T] | None = None
    failure: Failure | None = None
    """Why the last fetch failed, or None if it succeeded."""
    next_fetch_at: float = 0
    fetch_started_at: float = 0
    fetch_task: asyncio.Task[None] | None = None
    """The fetch that is in progress."""
    reply_missed_at: float = -math.inf
    """When a caller last left without the reply to a fetch, and will need it at its next call."""


class SharedFetcher(Generic[K, T]):
    """A cache that calls `fetch` for a key when its value is due, with one fetch at a time per key.

    `upstream` is the name of the service that `fetch` calls, as it appears in messages.
    """

    def __init__(
        self, clock: Clock, freshness: Freshness, upstream: str, fetch: Callable[[K], Awaitable[T]]
    ) -> None:
        self._clock = clock
        self._freshness = freshness
        self._fetch = fetch
        self._upstream = upstream
        self._timeout_failure = Failure(ErrorKind.TIMEOUT, f"{upstream} did not answer in time")
        self._entries: ExpiringCache[K, _Entry[T]] = ExpiringCache(clock)

    async def get(self, key: K, caller: Caller | None = None) -> Fetched[T]:
        """Return a fresh value, or else a usable stale one. Raise Failure if there is neither."""
        entry = self._entries.get_or_create(key, lambda _: _Entry())
        caller = caller or Caller()
        now = self._clock.now()
        abandoned_fetch_started_at = caller.abandoned_fetch_started_at

        if entry.fetch_task is None and now >= self._earliest_fetch_time(entry):
            self._start_fetch(key, entry)

        timed_out = False
        if entry.fetch_task is not None and _must_wait(entry, caller, now):
            # This is recorded before the wait, because KEDA may cancel the call during it.
            if abandoned_fetch_started_at is None:
                caller.abandoned_fetch_started_at = entry.fetch_started_at
            timed_out = not await self._wait_for_fetch(
                entry, entry.fetch_task, abandoned_fetch_started_at
            )

        # Without a recent value, the late reply is all that the caller's next poll can use.
        if timed_out and self._usable_stale_value(entry, abandoned_fetch_started_at=None) is None:
            entry.reply_missed_at = now

        failure = self._timeout_failure if timed_out else entry.failure
        fetched = self._value_or_raise(entry, failure, abandoned_fetch_started_at)
        caller.last_value_at = fetched.at
        caller.abandoned_fetch_started_at = entry.fetch_started_at if timed_out else None
        return fetched

    def get_without_waiting(self, key: K) -> tuple[T | None, Failure | None]:
        """Return the last value and why the last fetch failed. Start the next fetch if it is due."""
        entry = self._entries.get_or_create(key, lambda _: _Entry())
        if entry.fetch_task is None and self._clock.now() >= entry.next_fetch_at:
            self._start_fetch(key, entry)
            # The reply must be kept until the next call, even if that is many minutes away.
            entry.reply_missed_at = entry.fetch_started_at
        value = entry.latest.value if entry.latest else None
        return value, entry.failure

    def forget(self, key: K) -> None:
        self._entries.drop(key)

    def sweep(self) -> None:
        """Drop the keys that have gone unused, except those that keep a late reply."""
        self._entries.remove_unused(self._entry_keeps_late_reply)

    @property
    def keeps_late_reply(self) -> bool:
        """Whether some caller has given up on a fetch, and may come back for its reply."""
        return any(self._entry_keeps_late_reply(entry) for entry in self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    async def close(self) -> None:
        """Cancel the fetches that are in progress, and wait until they have ended."""
        tasks = [entry.fetch_task for entry in self._entries if entry.fetch_task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _earliest_fetch_time(self, entry: _Entry[T]) -> float:
        """Return from when a call starts the next fetch.

        A caller that polls once per `refresh` comes slightly early half the time. Giving it the same
        value again would keep new work waiting for a whole poll more, so a fetch may start early.
        """
        if entry.latest is None or entry.failure is not None:
            return entry.next_fetch_at
        return entry.next_fetch_at - _EARLY_FRACTION * self._freshness.refresh_seconds

    def _start_fetch(self, key: K, entry: _Entry[T]) -> None:
        entry.fetch_started_at = self._clock.now()
        entry.fetch_task = asyncio.create_task(self._run_fetch(key, entry))

    async def _wait_for_fetch(
        self,
        entry: _Entry[T],
        fetch_task: asyncio.Task[None],
        abandoned_fetch_started_at: float | None,
    ) -> bool:
        """Wait for the fetch in progress, and return whether it ended in time."""
        if self._usable_stale_value(entry, abandoned_fetch_started_at) is None:
            deadline = entry.fetch_started_at + WAIT_SECONDS
        else:
            deadline = entry.fetch_started_at + self._freshness.patience_seconds
        try:
            async with self._clock.timeout(deadline - self._clock.now()):
                await asyncio.shield(fetch_task)
        except TimeoutError:
            return False
        return True

    def _value_or_raise(
        self, entry: _Entry[T], failure: Failure | None, abandoned_fetch_started_at: float | None
    ) -> Fetched[T]:
        """Return the latest value. After a failure, mark it as stale or raise if it is too old."""
        if failure is None:
            if entry.latest is None:
                raise self._timeout_failure.copy()
            return entry.latest

        stale = self._usable_stale_value(entry, abandoned_fetch_started_at)
        if stale is None:
            raise failure.copy()
        return Fetched(stale.value, stale.at, stale_because=failure.message)

    def _usable_stale_value(
        self, entry: _Entry[T], abandoned_fetch_started_at: float | None
    ) -> Fetched[T] | None:
        """Return the latest value if it is recent, or if it came too late for the caller's last poll."""
        latest = entry.latest
        if latest is None:
            return None
        if self._clock.now() - latest.at <= self._freshness.max_stale_seconds:
            return latest
        if abandoned_fetch_started_at is not None and latest.at >= abandoned_fetch_started_at:
            return latest
        return None

    def _entry_keeps_late_reply(self, entry: _Entry[T]) -> bool:
        if entry.failure is not None:
            return False
        return self._clock.now() - entry.reply_missed_at < LATE_REPLY_SECONDS

    async def _run_fetch(self, key: K, entry: _Entry[T]) -> None:
        """Fetch the value of a key, and store the value or the failure in its entry."""
        deadline = entry.fetch_started_at + FETCH_SECONDS
        try:
            async with self._clock.timeout(deadline - self._clock.now()):
                value = await self._fetch(key)
        except Exception as error:
            self._store_failure(entry, self._failure_from(error))
        else:
            self._store_value(entry, value)
        finally:
            entry.fetch_task = None

    def _store_value(self, entry: _Entry[T], value: T) -> None:
        was_slow = self._clock.now() - entry.fetch_started_at > WAIT_SECONDS
        stale_because = f"{self._upstream} answers slowly" if was_slow else None
        entry.latest = Fetched(value, entry.fetch_started_at, stale_because)
        entry.failure = None
        entry.next_fetch_at = entry.fetch_started_at + self._freshness.refresh_seconds

    def _store_failure(self, entry: _Entry[T], failure: Failure) -> None:
        entry.failure = failure
        entry.next_fetch_at = self._clock.now() + self._freshness.retry_seconds
        # An error that will not go away, such as a revoked token, must reach the user at once.
        if not failure.kind.is_transient:
            entry.latest = None

    def _failure_from(self, error: Exception) -> Failure:
        if isinstance(error, Failure):
            return error.copy()
        if isinstance(error, TimeoutError):
            return self._timeout_failure
        log.error("fetch failed unexpectedly", exc_info=error)
        return Failure(
            ErrorKind.INTERNAL, f"the scaler failed with {type(error).__name__}; see its log"
        )


def _must_wait(entry: _Entry[T], caller: Caller, now: float) -> bool:
    """Return whether a caller must wait for the fetch in progress.

    If the fetch started early, the latest value is still fresh. A caller that has not had that
    value yet takes it and does not wait.
    """
    if entry.latest is None or entry.failure is not None:
        return True
    return now >= entry.next_fetch_at or entry.latest.at == caller.last_value_at

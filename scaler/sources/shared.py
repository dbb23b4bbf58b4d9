"""One fetch for many callers.

KEDA cancels calls freely, and never recovers from one that goes unanswered. So each fetch runs in
a task of its own, which no caller can cancel, and callers wait for it for a bounded time.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

import structlog
from msgspec import Struct

from scaler.clock import Clock
from scaler.failure import ErrorKind, Failure
from scaler.recent import Recent

FETCH_SECONDS = 45
"""Longer than the 30 s for which Azure delays a throttled caller, whose next poll the reply serves."""
WAIT_SECONDS = 8
LATE_REPLY_SECONDS = 3600
"""For how long a reply that came too late is kept for its caller's next poll."""
_JITTER = 0.1

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

log = structlog.get_logger()


class Fetched(Struct, Generic[T], frozen=True):
    value: T
    at: float
    """When it was asked for."""
    stale_because: str | None = None


class Freshness(Struct, frozen=True):
    refresh: float
    """How long a value is shared."""
    retry: float
    """How long a failure is shared."""
    max_stale: float
    """Up to what age the last value serves in place of a passing failure."""
    patience: float = 5
    """How long a caller waits for a new value while the last one could serve."""


@dataclass(slots=True)
class Caller:
    """What one trigger has had of its readings."""

    had: float | None = None
    """The time of the last one."""
    gave_up_on: float | None = None
    """When the fetch began that it last waited for in vain."""


@dataclass
class _Slot(Generic[T]):
    last: Fetched[T] | None = None
    failure: Failure | None = None
    due: float = 0
    started: float = 0
    missed_at: float = -math.inf
    fetching: asyncio.Task[None] | None = None


class Shared(Generic[K, T]):
    def __init__(
        self, clock: Clock, freshness: Freshness, upstream: str, fetch: Callable[[K], Awaitable[T]]
    ) -> None:
        self._clock = clock
        self._freshness = freshness
        self._fetch = fetch
        self._upstream = upstream
        self._silence = Failure(ErrorKind.TIMEOUT, f"{upstream} did not answer in time")
        self._slots: Recent[K, _Slot[T]] = Recent(clock)

    async def get(self, key: K, caller: Caller | None = None) -> Fetched[T]:
        slot, caller = self._slots.use(key, lambda _: _Slot()), caller or Caller()
        now, missed = self._clock.now(), caller.gave_up_on
        # A caller that polls once per refresh comes a hair early half the time. Giving it the
        # same reading again would keep new work waiting for a whole poll more.
        repeats = slot.last is not None and slot.last.at == caller.had
        # Any other caller that comes so early starts the fetch too, but need not wait for it.
        is_good = slot.last is not None and slot.failure is None
        early = _JITTER * self._freshness.refresh if is_good else 0
        if slot.fetching is None and now >= slot.due - early:
            self._start_fetch(key, slot)
        late = False
        if slot.fetching is not None and (repeats or not is_good or now >= slot.due):
            caller.gave_up_on = slot.started if missed is None else missed
            late = not await self._wait(slot, slot.fetching, missed)
        failure = self._silence if late else slot.failure
        reading = slot.last if failure is None else self._fallback(slot, missed)
        if late and self._fallback(slot, None) is None:
            slot.missed_at = now
        if reading is None:
            raise (failure or self._silence).copy()
        caller.had, caller.gave_up_on = reading.at, slot.started if late else None
        return Fetched(reading.value, reading.at, failure.message) if failure else reading

    def get_without_waiting(self, key: K) -> tuple[T | None, Failure | None]:
        """Return the last value and why the last fetch failed. Start the next fetch if it is due."""
        slot = self._slots.use(key, lambda _: _Slot())
        if slot.fetching is None and self._clock.now() >= slot.due:
            self._start_fetch(key, slot)
            # The reply must be kept until the next call, even if that is many minutes away.
            slot.missed_at = slot.started
        return slot.last.value if slot.last else None, slot.failure

    def forget(self, key: K) -> None:
        self._slots.drop(key)

    def sweep(self) -> None:
        self._slots.sweep(self._is_awaited)

    @property
    def is_awaited(self) -> bool:
        """Whether some caller has given up on a fetch, and may come back for its reply."""
        return any(map(self._is_awaited, self._slots))

    def __len__(self) -> int:
        return len(self._slots)

    async def close(self) -> None:
        tasks = [slot.fetching for slot in self._slots if slot.fetching]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start_fetch(self, key: K, slot: _Slot[T]) -> None:
        slot.started = self._clock.now()
        slot.fetching = asyncio.create_task(self._refresh(key, slot))

    def _is_awaited(self, slot: _Slot[T]) -> bool:
        return slot.failure is None and self._clock.now() - slot.missed_at < LATE_REPLY_SECONDS

    def _fallback(self, slot: _Slot[T], missed: float | None) -> Fetched[T] | None:
        """The last value if it is young enough, or if it came too late for this caller's last poll."""
        if slot.last is None:
            return None
        is_young = self._clock.now() - slot.last.at <= self._freshness.max_stale
        return slot.last if is_young or (missed is not None and slot.last.at >= missed) else None

    async def _wait(
        self, slot: _Slot[T], fetching: asyncio.Task[None], missed: float | None
    ) -> bool:
        patience = self._freshness.patience if self._fallback(slot, missed) else WAIT_SECONDS
        try:
            async with self._clock.timeout(slot.started + patience - self._clock.now()):
                await asyncio.shield(fetching)
        except TimeoutError:
            return False
        return True

    async def _refresh(self, key: K, slot: _Slot[T]) -> None:
        try:
            async with self._clock.timeout(slot.started + FETCH_SECONDS - self._clock.now()):
                value = await self._fetch(key)
            is_slow = self._clock.now() - slot.started > WAIT_SECONDS
            why = f"{self._upstream} answers slowly" if is_slow else None
            slot.last, slot.failure = Fetched(value, slot.started, why), None
            slot.due = slot.started + self._freshness.refresh
        except Exception as error:
            slot.failure = self._as_failure(error)
            slot.due = self._clock.now() + self._freshness.retry
            if not slot.failure.kind.is_transient:
                slot.last = None
        finally:
            slot.fetching = None

    def _as_failure(self, error: Exception) -> Failure:
        if isinstance(error, Failure):
            return error.copy()
        if isinstance(error, TimeoutError):
            return self._silence
        log.error("fetch failed unexpectedly", exc_info=error)
        return Failure(
            ErrorKind.INTERNAL, f"the scaler failed with {type(error).__name__}; see its log"
        )

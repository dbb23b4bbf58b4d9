"""A cache that forgets the entries which have not been used for a while.

The scaler keeps clients and readings for the triggers that call it, but KEDA does not say when a
trigger is deleted. Dropping unused entries keeps the memory use in line with the triggers that
still exist.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from scaler.clock import Clock

UNUSED_SECONDS = 180
"""An entry counts as unused when its last use is longer ago than this."""

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


@dataclass(slots=True)
class _Entry(Generic[Value]):
    value: Value
    used_at: float = 0


class ExpiringCache(Generic[Key, Value]):
    """Values by key. Nothing expires by itself, so the owner must call `remove_unused` regularly."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._entries: dict[Key, _Entry[Value]] = {}

    def get_or_create(self, key: Key, make: Callable[[Key], Value]) -> Value:
        """Return the value for the key and mark it as used. `make` creates a missing value."""
        entry = self._entries.get(key)
        if entry is None:
            entry = _Entry(make(key))
            self._entries[key] = entry
        entry.used_at = self._clock.now()
        return entry.value

    def drop(self, key: Key) -> None:
        self._entries.pop(key, None)

    def remove_unused(self, keep: Callable[[Value], bool] = lambda _: False) -> list[Value]:
        """Remove and return the unused values, except those for which `keep` returns true."""
        cutoff = self._clock.now() - UNUSED_SECONDS
        unused_keys = [
            key
            for key, entry in self._entries.items()
            if entry.used_at < cutoff and not keep(entry.value)
        ]
        return [self._entries.pop(key).value for key in unused_keys]

    def __iter__(self) -> Iterator[Value]:
        """Iterate over a copy of the values, so that the cache may change during the loop."""
        return iter([entry.value for entry in self._entries.values()])

    def __len__(self) -> int:
        return len(self._entries)

"""A table that forgets what nobody uses, so that memory follows the triggers that exist."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from scaler.clock import Clock

UNUSED_SECONDS = 180

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


@dataclass(slots=True)
class _Entry(Generic[V]):
    value: V
    used_at: float = 0


class Recent(Generic[K, V]):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._entries: dict[K, _Entry[V]] = {}

    def use(self, key: K, make: Callable[[K], V]) -> V:
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = _Entry(make(key))
        entry.used_at = self._clock.now()
        return entry.value

    def drop(self, key: K) -> None:
        self._entries.pop(key, None)

    def sweep(self, keep: Callable[[V], bool] = lambda _: False) -> list[V]:
        """Drop and return the values that have gone unused."""
        oldest = self._clock.now() - UNUSED_SECONDS
        unused = [k for k, e in self._entries.items() if e.used_at < oldest and not keep(e.value)]
        return [self._entries.pop(key).value for key in unused]

    def __iter__(self) -> Iterator[V]:
        return iter([entry.value for entry in self._entries.values()])

    def __len__(self) -> int:
        return len(self._entries)

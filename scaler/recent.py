"""A table that forgets what nobody uses, so that memory follows the triggers that exist."""

from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from scaler.clock import Clock

UNUSED_SECONDS = 180

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._values: dict[K, V] = {}
        self._used: dict[K, float] = {}

    def use(self, key: K, make: Callable[[K], V]) -> V:
        value = self._values.get(key)
        if value is None:
            value = self._values[key] = make(key)
        self._used[key] = self._clock.now()
        return value

    def drop(self, key: K) -> None:
        self._values.pop(key, None)
        self._used.pop(key, None)

    def sweep(self, keep: Callable[[V], bool] = lambda _: False) -> list[V]:
        """Drop and return the values that have gone unused."""
        oldest = self._clock.now() - UNUSED_SECONDS
        unused = [
            key for key, at in self._used.items() if at < oldest and not keep(self._values[key])
        ]
        for key in unused:
            del self._used[key]
        return [self._values.pop(key) for key in unused]

    def __iter__(self) -> Iterator[V]:
        return iter(list(self._values.values()))

    def __len__(self) -> int:
        return len(self._values)

"""Long work on the event loop, done in turns with KEDA's calls."""

from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from scaler.clock import Clock

_TURN_SECONDS = 0.0005
_PAUSE_SECONDS = 0.002
"""A real pause, as gRPC's own threads need the core too. A timer can be a millisecond early."""

T = TypeVar("T")


async def in_turns(clock: Clock, steps: Iterable[T]) -> AsyncIterator[list[T]]:
    """Gives the steps of each turn. Anything may change between two turns."""
    turn, ends_at = [], clock.now() + _TURN_SECONDS
    for step in steps:
        turn.append(step)
        if clock.now() >= ends_at:
            yield turn
            await clock.sleep(_PAUSE_SECONDS)
            turn, ends_at = [], clock.now() + _TURN_SECONDS
    yield turn


async def all_in_turns(clock: Clock, steps: Iterable[T]) -> list[T]:
    return [step async for turn in in_turns(clock, steps) for step in turn]

"""Tells users what has changed for a ScaledJob, once: in the log, and as events."""

import asyncio
from typing import NamedTuple

from scaler.cluster.records import ScaledJobSpec
from scaler.control.calls import log_decision
from scaler.control.registry import KnownScaledJob
from scaler.plan import backoff
from scaler.plan.backoff import Strikes
from scaler.plan.decision import Decision
from scaler.plan.policy import Policy
from scaler.plan.scaled_job import Key


class Event(NamedTuple):
    """A warning for `kubectl describe`."""

    scaled_job: ScaledJobSpec
    reason: str
    message: str


class _Told(NamedTuple):
    decision: Decision | None = None
    warnings: tuple[str, ...] = ()


class News:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._told: dict[Key, _Told] = {}
        self.events: asyncio.Queue[Event] = asyncio.Queue()

    def tell(self, known: KnownScaledJob, decision: Decision, new_strikes: Strikes | None) -> None:
        spec, told = known.spec, self._told.get(known.spec.key) or _Told()
        log_decision(spec.key, told.decision, decision)
        if new_strikes:
            self.events.put_nowait(
                Event(spec, "BackOff", backoff.announcement(new_strikes, self._policy))
            )
        for warning in known.warnings:
            if warning not in told.warnings:
                self.events.put_nowait(Event(spec, "SettingIgnored", warning))
        self._told[spec.key] = _Told(decision, known.warnings)

    def forget(self, key: Key) -> None:
        self._told.pop(key, None)

"""What one row of a replay runs on: ScaledJobs of one pool, and the model's assumptions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from scaler.config.fields import whole
from scaler.config.keys import proper_key

OWN_KEYS = {
    "minReplicaCount": ("minimum", 0),
    "maxReplicaCount": ("maximum", 0),
    "pollingInterval": ("interval", 1),
}
"""Of a ScaledJob's spec, each with its field here and its least value."""


@dataclass(frozen=True)
class Kind:
    """One ScaledJob. It is plain text and numbers, so that another process can be given it."""

    name: str
    triggers: tuple[Mapping[str, str], ...]
    minimum: int = 0
    maximum: int | None = None
    interval: int = 30
    strategy: str = "default"

    def triggers_with(self, keys: Mapping[str, str]) -> tuple[Mapping[str, str], ...]:
        return tuple(
            {**{proper_key(key) or key: value for key, value in own.items()}, **keys}
            for own in self.triggers
        )

    def trying(self, keys: Mapping[str, str]) -> "Kind":
        """With these keys in each trigger, or in the ScaledJob if they are its own. Raises a ValueError."""
        own: dict[str, Any] = {
            field: whole(keys[key], least)
            for key, (field, least) in OWN_KEYS.items()
            if key in keys
        }
        of_triggers = {key: value for key, value in keys.items() if key not in OWN_KEYS}
        return replace(self, triggers=self.triggers_with(of_triggers), **own)


@dataclass(frozen=True)
class Setup:
    name: str
    kinds: tuple[Kind, ...]
    trigger: Literal["ours", "built-in"] = "ours"


@dataclass(frozen=True)
class Assumed:
    start_seconds: float = 60
    learn_days: float = 0
    reuse_agents: bool = False


def spread(kinds: Sequence[Kind], assumed: Assumed) -> list[str]:
    """Tries that show what fixed and learnt warm agents would cost."""
    has_timeout = all(
        any("idleTimeoutSeconds" in t for t in kind.triggers_with({})) for kind in kinds
    )
    timeout = "" if has_timeout else ",idleTimeoutSeconds=300"
    waits = sorted({max(1, round(assumed.start_seconds / part)) for part in (2, 6)}, reverse=True)
    tries = [
        *(f"warmJobs={jobs}" for jobs in (1, 4)),
        *(f"targetWaitSeconds={wait}" for wait in waits),
    ]
    return [text + timeout for text in tries]

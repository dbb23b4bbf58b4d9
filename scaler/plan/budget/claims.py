"""What a ScaledJob asks of its budget, and what it is given."""

from typing import NamedTuple

from msgspec import Struct

from scaler.plan.policy import PriorityClass, Resources


class BackingOff(NamedTuple):
    """What a budget needs to know about a ScaledJob that backs off."""

    failed_jobs: int
    """The Jobs that never worked and still hold a place."""
    wanted_if_slowed: int
    """The Jobs that it asks for if its retries are slowed to one an hour."""


class Claim(Struct, frozen=True, gc=False):
    """One ScaledJob's call on a budget, in Jobs."""

    share: str
    size: Resources
    for_items: int
    wanted: int
    """`for_items` and the warm spares."""
    held: int = 0
    holding: Resources | None = None
    """What the held Jobs request, where that is not `held` times `size`."""
    minimum: int = 0
    maximum: int = 100
    priority: PriorityClass = PriorityClass()
    wait: float = 0
    backing_off: BackingOff | None = None


class Allowance(Struct, frozen=True, gc=False):
    target: int
    level: int
    """The Jobs that it may have now. Below what it holds, it drains."""
    held_back_by: str | None = None
    slows_retries: bool = False


class Admission(NamedTuple):
    claim: Claim
    allowance: Allowance
    waiting_since: float | None

    def revised(self, later: "Admission", *, may_rise: bool) -> "Admission":
        """After builds were deferred. The wait stays that for all its builds, so it keeps its rank."""
        rises = later.allowance.level > self.allowance.level
        return self if rises and not may_rise else later._replace(waiting_since=self.waiting_since)

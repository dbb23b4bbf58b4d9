"""Defines what a ScaledJob asks of its budget, and what the budget answers.

The request is a `Claim` and the answer is an `Allowance`. Both count whole Jobs, so the code that
divides a budget needs to know nothing about builds, messages or pods.
"""

from typing import NamedTuple

from msgspec import Struct

from scaler.plan.policy import PriorityClass, Resources


class BackingOff(NamedTuple):
    """What a budget needs to know about a ScaledJob that backs off."""

    failed_jobs: int
    """The number of Jobs that never worked and are still charged to the budget."""
    wanted_if_slowed: int
    """The number of Jobs that the ScaledJob wants if its retries are slowed to one an hour."""


class Claim(Struct, frozen=True, gc=False):
    """What one ScaledJob asks of its budget. The numbers of Jobs include those that exist."""

    share: str
    """The path of the ScaledJob's share, such as `root/dev`."""
    size: Resources
    """What one new Job requests."""
    for_items: int
    """The Jobs that are needed for builds or messages. A budget admits these before warm Jobs."""
    wanted: int
    """The Jobs of `for_items` plus the warm Jobs."""
    held: int = 0
    """The Jobs that are already charged to the budget: they exist, or KEDA is about to create them."""
    held_resources: Resources | None = None
    """What the held Jobs request in total. None means `held` times `size`."""
    minimum: int = 0
    """The `minReplicaCount`. KEDA creates these Jobs whatever the budget says."""
    maximum: int = 100
    """The Jobs that the ScaledJob would want if it had endless work."""
    priority: PriorityClass = PriorityClass()
    wait_seconds: float = 0
    """How long the ScaledJob has waited for the budget to admit its next Job."""
    backing_off: BackingOff | None = None

    def resources_of(self, jobs: int) -> Resources:
        """Return what this many new Jobs request in total."""
        return {resource: amount * jobs for resource, amount in self.size.items()}

    def resources_in_use(self) -> Resources:
        """Return what the held Jobs request in total."""
        if self.held_resources is None:
            return self.resources_of(self.held)
        return self.held_resources


class Allowance(Struct, frozen=True, gc=False):
    """What a budget grants one ScaledJob."""

    target: int
    """The Jobs that the ScaledJob would get if the budget were empty and were divided afresh."""
    level: int
    """The Jobs that the ScaledJob may have now. If it has more, those that end are not replaced."""
    held_back_by: str | None = None
    """The reason, for users, why the ScaledJob gets fewer Jobs than it wants."""
    slows_retries: bool = False
    """Failed Jobs take up half of the ScaledJob's fair share, so its retries are an hour apart."""


class Admission(NamedTuple):
    """A ScaledJob's claim together with the budget's answer."""

    claim: Claim
    allowance: Allowance
    waiting_since: float | None
    """When the ScaledJob began to wait for its next Job. None if it does not wait."""

    def revised(self, later: "Admission", *, may_rise: bool) -> "Admission":
        """Combine this admission with a `later` one, which was made after builds were deferred.

        The later admission wins, unless it raises the level and `may_rise` is false. The start of
        the wait always comes from this admission, which counted all builds. Deferring builds
        therefore does not cost a ScaledJob the priority that it has gained by waiting.
        """
        level_rises = later.allowance.level > self.allowance.level
        if level_rises and not may_rise:
            return self
        return later._replace(waiting_since=self.waiting_since)

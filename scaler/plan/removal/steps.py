"""What to do next about an agent that a removal has touched.

A write that timed out may still be applied. So its stored intent stays until a read shows the
write, or until it can no longer land.
"""

from enum import Enum, StrEnum, auto

from scaler.plan.reading import Agent

LANDING_SECONDS = 120
"""Twice the time after which the API server gives a request up. Azure delays one by 30 s at most."""


class Step(StrEnum):
    """The last write that may have been sent."""

    DISABLING = "disabling"
    DELETING = "deleting"
    ENABLING = "enabling"


class Next(Enum):
    WAIT = auto()
    DELETE_JOB = auto()
    DELETE_AGENT = auto()
    ENABLE = auto()
    DONE = auto()


def what_next(
    step: Step, age: float, agent: Agent | None, *, job_exists: bool, removable: bool
) -> Next:
    """`agent` and `job_exists` come from reads that were made after the write."""
    may_land = age < LANDING_SECONDS
    if agent is None:
        return Next.DONE
    # A busy agent has a fixed name, and is another pod's by now.
    if not job_exists and not agent.busy:
        return Next.DELETE_AGENT
    if step is Step.DELETING and job_exists and may_land:
        return Next.WAIT
    if agent.enabled:
        return Next.WAIT if step is Step.DISABLING and may_land else Next.DONE
    goes_on = step is Step.DISABLING and job_exists and removable
    return Next.DELETE_JOB if goes_on else Next.ENABLE

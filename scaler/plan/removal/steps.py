"""Picks the next step in the removal of an agent.

A removal disables the agent, deletes its Job, and then deletes the agent's registration. If the Job
turns out to be needed, the agent is enabled again. Each write is recorded in the stored state
before it is sent, so that a new leader can finish or undo the removal. A write that timed out may
still be applied later, so its record stays until a read shows the write or `MAX_WRITE_DELAY_SECONDS` pass.
"""

from enum import Enum, StrEnum, auto

from scaler.plan.reading import Agent

MAX_WRITE_DELAY_SECONDS = 120
"""How long after it was sent a write may still be applied.

This is twice the time after which the Kubernetes API server gives up on a request. Azure delays a
request by 30 s at most.
"""


class Step(StrEnum):
    """The last write that may have been sent. The values are stored, so they must not change."""

    DISABLING = "disabling"
    """The agent is being disabled."""
    DELETING = "deleting"
    """The Job is being deleted."""
    ENABLING = "enabling"
    """The agent is being enabled again, because the removal was called off."""


class NextAction(Enum):
    """What to do next about the agent."""

    WAIT = auto()
    """Keep the record and look again later, because the last write may still be applied."""
    DELETE_JOB = auto()
    DELETE_AGENT = auto()
    ENABLE = auto()
    DONE = auto()
    """Drop the record, because nothing is left to finish or to undo."""


def next_action(
    step: Step, age_seconds: float, agent: Agent | None, *, job_exists: bool, removable: bool
) -> NextAction:
    """Return what to do about an agent whose last write, `step`, was recorded `age_seconds` ago.

    `agent` and `job_exists` must come from reads that were made after that write. `agent` is None
    if the registration is gone. `removable` says whether the plan still wants the Job removed.
    """
    if agent is None:
        return NextAction.DONE

    # An agent that is busy although its Job is gone has a fixed name, which another pod has taken
    # over. Its registration must stay.
    if not job_exists and not agent.busy:
        return NextAction.DELETE_AGENT

    # The agent stays disabled while its Job may still be deleted, or a new build could be killed.
    write_may_still_apply = age_seconds < MAX_WRITE_DELAY_SECONDS
    if step is Step.DELETING and job_exists and write_may_still_apply:
        return NextAction.WAIT

    if agent.enabled:
        if step is Step.DISABLING and write_may_still_apply:
            return NextAction.WAIT
        return NextAction.DONE

    if step is Step.DISABLING and job_exists and removable:
        return NextAction.DELETE_JOB
    return NextAction.ENABLE

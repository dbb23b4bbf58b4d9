"""Finds out which waiting builds a ScaledJob's agents can really run.

A trigger may claim a capability that its image lacks. Only Azure knows for sure: for each waiting
build, it lists the agents that can run the build in `matchedAgents`. If an idle agent is missing from
that list, the build must not count on the agent, or the build would wait for ever. The finding is
remembered for 15 minutes, during which builds with the same requirements go to other ScaledJobs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from scaler.plan.evidence.job_agents import JobInPool
from scaler.plan.reading import Reading, Requirements, WaitingItems, requirements_of
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import Cause, ObservedJob

UNLISTED_SECONDS = 60
"""How long Azure may take to list an agent that has just registered for a build that it can run."""
UNABLE_SECONDS = 900
"""How long to remember that a ScaledJob's agents could not run some builds."""

CanRun: TypeAlias = Mapping[Requirements, bool]
"""Whether Azure says that one agent can run builds with certain requirements.

Requirements about which Azure has not said anything yet are left out. For those, the trigger is
believed.
"""

_NOT_IN_POOL = JobInPool()


class UnmetRequirements(Struct, frozen=True, gc=False):
    """A record that agents of a ScaledJob's current spec could not run some kind of build."""

    observed_at: float
    """The time of the latest reading that showed this."""
    job_created_at: float
    """When the newest Job with such an agent was created."""
    several_jobs: bool = False
    """Whether Jobs that were created at different times have shown this."""

    def may_retry(self, items: WaitingItems, now: float) -> bool:
        """Return whether to start one more Job, as a new pod may have what the last one lacked.

        The first retry comes at once if only one agent has shown the problem, and its Job is older
        than the builds. Otherwise the retries come when the oldest build has waited for 15, 30 and
        60 minutes and so on, which makes 7 Jobs in a day.
        """
        queued_at = items.builds[0].queued_at
        if self.job_created_at < queued_at:
            return not self.several_jobs or now - queued_at >= UNABLE_SECONDS

        waited_until_last_try = self.job_created_at - queued_at
        return now - self.job_created_at >= max(UNABLE_SECONDS, waited_until_last_try)


class Ability(NamedTuple):
    """What Azure has said about the agents of one ScaledJob in one pool."""

    idle_agents: Mapping[str, CanRun]
    """What the agent of each idle Job can run, by the name of the Job."""
    unable: Mapping[Requirements, UnmetRequirements]
    """The requirements that agents of the current spec have recently failed to meet."""


def find_ability(
    scaled_job: ScaledJob,
    jobs: Sequence[ObservedJob],
    pool: Reading,
    matching_builds: Sequence[WaitingItems],
    previous_unable: Mapping[Requirements, UnmetRequirements],
) -> Ability:
    """Return which of the waiting builds that match its triggers a ScaledJob's agents can run."""
    recently_unable = {
        requirements: record
        for requirements, record in previous_unable.items()
        if pool.at - record.observed_at < UNABLE_SECONDS
    }
    unable = dict(recently_unable)
    idle_agents = {}
    met_requirements: set[Requirements] = set()
    for observed in jobs:
        if observed.cause not in (Cause.ONLINE, Cause.BUILD):
            continue
        in_pool = observed.in_pools.get(pool.id, _NOT_IN_POOL)
        can_run = _what_agent_can_run(observed, in_pool, matching_builds, recently_unable, pool.at)
        if observed.cause is Cause.ONLINE:
            idle_agents[observed.job.name] = can_run

        # An agent of an older spec says nothing about the Jobs that would be created next.
        if not scaled_job.is_current(observed.job):
            continue
        met_requirements.update(requirements_of(build.needs) for build in in_pool.builds)
        for requirements, is_met in can_run.items():
            if is_met:
                met_requirements.add(requirements)
            else:
                record = unable.get(requirements)
                unable[requirements] = _updated_record(record, observed.job.created_at, pool.at)

    # A single agent that meets the requirements proves that the current spec can meet them.
    for requirements in met_requirements:
        unable.pop(requirements, None)
    return Ability(idle_agents, unable)


def requirements_with_idle_agent(
    idle_agents_by_scaled_job: Iterable[Mapping[str, CanRun]],
) -> set[Requirements]:
    """Return the requirements that Azure says an idle agent meets.

    A build with such requirements is not waiting for an agent, so a new Job would not help it.
    """
    met_requirements: set[Requirements] = set()
    for idle_agents in idle_agents_by_scaled_job:
        for can_run in idle_agents.values():
            met_requirements.update(
                requirements for requirements, is_met in can_run.items() if is_met
            )
    return met_requirements


def _what_agent_can_run(
    observed: ObservedJob,
    in_pool: JobInPool,
    matching_builds: Sequence[WaitingItems],
    recently_unable: Mapping[Requirements, UnmetRequirements],
    now: float,
) -> CanRun:
    """Return what Azure has shown about the agent of one idle or busy Job."""
    agent_names = in_pool.agent_names
    can_run = {}
    for items in matching_builds:
        needs = items.needs
        requirements = requirements_of(needs)
        queued_at = items.builds[0].queued_at

        if agent_names and (needs.any_agent or not agent_names.isdisjoint(needs.agents)):
            can_run[requirements] = True
        elif observed.cause is Cause.BUILD:
            # Azure hands out the oldest build first. If the agent was given a newer build, then
            # Azure is not merely slow to list the agent.
            if any(build.queued_at > queued_at for build in in_pool.builds):
                can_run[requirements] = False
        else:
            # Azure gets a minute to list an idle agent. A new build starts that minute again,
            # unless the ScaledJob has recently failed to meet the same requirements.
            unlisted_since = observed.since
            if requirements not in recently_unable:
                unlisted_since = max(unlisted_since, queued_at)
            if now - unlisted_since >= UNLISTED_SECONDS:
                can_run[requirements] = False
    return can_run


def _updated_record(
    record: UnmetRequirements | None, job_created_at: float, now: float
) -> UnmetRequirements:
    """Return the record with one more sighting of an agent that does not meet the requirements."""
    if record is None:
        return UnmetRequirements(now, job_created_at)
    return UnmetRequirements(
        observed_at=now,
        job_created_at=max(record.job_created_at, job_created_at),
        several_jobs=record.several_jobs or record.job_created_at != job_created_at,
    )

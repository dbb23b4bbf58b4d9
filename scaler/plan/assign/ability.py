"""Which waiting builds a ScaledJob's agents can run. That is Azure's to say, in `matchedAgents`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.reading import Reading, Requirements, WaitingItems, requirements_of
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.states import Cause, ObservedJob

UNLISTED_SECONDS = 60
"""Azure may take a while to list an agent that has just registered."""
UNABLE_SECONDS = 900


class Unable(Struct, frozen=True, gc=False):
    """Agents of the present spec could not run builds with some requirements."""

    at: float
    job_created_at: float
    """Of the newest of them."""
    several: bool = False

    def may_retry(self, items: WaitingItems, now: float) -> bool:
        """Whether one more Job is worth starting, as a new pod may have what the last one lacked.

        It is at once, if only one agent has shown it and that was there before the builds. Otherwise
        the tries come after 15, 30, 60 minutes of waiting and so on, which is 7 Jobs in a day.
        """
        queued_at = items.builds[0].queued_at
        if self.job_created_at < queued_at:
            return not self.several or now - queued_at >= UNABLE_SECONDS
        return now - self.job_created_at >= max(UNABLE_SECONDS, self.job_created_at - queued_at)


class Ability(NamedTuple):
    of_idle_jobs: Mapping[str, Mapping[Requirements, bool]]
    """By name. Where Azure has not said yet, the class is left out and the trigger is believed."""
    unable: Mapping[Requirements, Unable]


def classes_with_idle_agent(
    idle_jobs: Iterable[Mapping[str, Mapping[Requirements, bool]]],
) -> set[Requirements]:
    """Return the classes for which Azure lists an idle agent as able. No new Job would help them."""
    return {
        requirements
        for of_one_scaled_job in idle_jobs
        for can_run in of_one_scaled_job.values()
        for requirements, is_able in can_run.items()
        if is_able
    }


def judge_ability(
    scaled_job: ScaledJob,
    jobs: Sequence[ObservedJob],
    pool: Reading,
    classes: Sequence[WaitingItems],
    before: Mapping[Requirements, Unable],
) -> Ability:
    """`classes` are the waiting builds that the ScaledJob's triggers match."""
    known = {key: entry for key, entry in before.items() if pool.at - entry.at < UNABLE_SECONDS}
    unable, of_idle_jobs = dict(known), {}
    able: set[Requirements] = set()
    for each in jobs:
        if each.cause not in (Cause.ONLINE, Cause.BUILD):
            continue
        tie, is_current = each.in_pools.get(pool.id), scaled_job.is_current(each.job)
        names, builds = (tie.names, tie.builds) if tie else (set(), ())
        can = {}
        for items in classes:
            needs, queued_at = items.needs, items.builds[0].queued_at
            requirements = requirements_of(needs)
            if names and (needs.any_agent or not names.isdisjoint(needs.agents)):
                can[requirements] = True
            elif each.cause is Cause.BUILD:
                # It was given a newer build, so it is not just slow to be listed.
                if any(build.queued_at > queued_at for build in builds):
                    can[requirements] = False
            else:
                since = each.since if requirements in known else max(each.since, queued_at)
                if pool.at - since >= UNLISTED_SECONDS:
                    can[requirements] = False
        if each.cause is Cause.ONLINE:
            of_idle_jobs[each.job.name] = can
        if is_current:
            able.update(requirements_of(build.needs) for build in builds)
            for requirements, is_able in can.items():
                if is_able:
                    able.add(requirements)
                else:
                    created_at = each.job.created_at
                    last = unable.get(requirements) or Unable(pool.at, created_at)
                    several = last.several or last.job_created_at != created_at
                    unable[requirements] = Unable(
                        pool.at, max(last.job_created_at, created_at), several
                    )
    return Ability(of_idle_jobs, {key: entry for key, entry in unable.items() if key not in able})

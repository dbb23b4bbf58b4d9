"""Which waiting builds a ScaledJob's agents can run. That is Azure's to say, in `matchedAgents`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.backlog import Backlog, Demands, ItemClass
from scaler.plan.fleet import Fleet
from scaler.plan.states import Cause, Observed

UNLISTED_SECONDS = 60
"""Azure may take a while to list an agent that has just registered."""
UNABLE_SECONDS = 900


class Unable(Struct, frozen=True, gc=False):
    """An agent of the present spec could not run builds with some demands."""

    at: float
    job_created_at: float

    def may_retry(self, items: ItemClass, now: float) -> bool:
        """Whether one more Job is worth starting, as a new pod may have what the last one lacked.

        It is, if none has been started for these builds yet. After that each try waits as long
        again as the builds had, so a build that nobody can run costs about 7 Jobs in a day.
        """
        waited = self.job_created_at - items.builds[0].queued_at
        return waited < 0 or now - self.job_created_at >= max(UNABLE_SECONDS, waited)


class Ability(NamedTuple):
    of_idle_jobs: Mapping[str, Mapping[Demands, bool]]
    """By name. Where Azure has not said yet, the demands are left out and the trigger is believed."""
    unable: Mapping[Demands, Unable]


def judge_ability(
    fleet: Fleet,
    jobs: Sequence[Observed],
    pool: Backlog,
    classes: Sequence[ItemClass],
    before: Mapping[Demands, Unable],
) -> Ability:
    """`classes` are the waiting builds that the ScaledJob's triggers match."""
    known = {key: entry for key, entry in before.items() if pool.at - entry.at < UNABLE_SECONDS}
    unable, of_idle_jobs = dict(known), {}
    able: set[Demands] = set()
    for each in jobs:
        if each.cause not in (Cause.ONLINE, Cause.BUILD):
            continue
        tie, is_current = each.ties.get(pool.id), fleet.is_current(each.job)
        names, builds = (tie.names, tie.builds) if tie else (set(), ())
        can = {}
        for items in classes:
            needs, queued_at = items.needs, items.builds[0].queued_at
            if names and (needs.any_agent or not names.isdisjoint(needs.agents)):
                can[needs.demands] = True
            elif each.cause is Cause.BUILD:
                # It was given a newer build, so it is not just slow to be listed.
                if any(build.queued_at > queued_at for build in builds):
                    can[needs.demands] = False
            else:
                since = each.since if needs.demands in known else max(each.since, queued_at)
                if pool.at - since >= UNLISTED_SECONDS:
                    can[needs.demands] = False
        if each.cause is Cause.ONLINE:
            of_idle_jobs[each.job.name] = can
        if is_current:
            able.update(build.needs.demands for build in builds)
            for demands, is_able in can.items():
                if is_able:
                    able.add(demands)
                else:
                    newest = unable[demands].job_created_at if demands in unable else 0
                    unable[demands] = Unable(pool.at, max(newest, each.job.created_at))
    return Ability(of_idle_jobs, {key: entry for key, entry in unable.items() if key not in able})

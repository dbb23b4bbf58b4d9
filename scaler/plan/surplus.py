"""The Jobs that may be removed. Whoever removes one must first confirm that it has no work."""

from scaler.plan.fleet import Job, never_started
from scaler.plan.policy import Backoff
from scaler.plan.standing import Standing


def idle_surplus(standing: Standing, keep: int) -> tuple[Job, ...]:
    """Jobs beyond `keep` useful ones that have idled for their timeout, older specs first."""
    fleet = standing.fleet
    timeout = fleet.rule.idle_timeout_seconds
    if timeout is None or fleet.blocked:
        return ()
    expired = [
        job
        for job in fleet.jobs
        if job.name in standing.idle_since
        and standing.read_at - standing.idle_since[job.name] >= timeout
    ]
    useless = [job for job in expired if job in standing.outdated]
    useful = sorted((job for job in expired if job not in useless), key=lambda job: job.generation)
    surplus = standing.usable - fleet.promised - max(keep, fleet.minimum)
    return (*useless, *useful[: max(0, surplus)])


def stuck_surplus(standing: Standing, rules: Backoff | None, now: float) -> tuple[Job, ...]:
    if rules is None:
        return ()
    timeout = rules.pods_ready_timeout_seconds
    return tuple(job for job in standing.stuck if never_started(job, now, timeout))

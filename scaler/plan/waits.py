"""How long a ScaledJob has waited for room: since it was held back, or since it last got a Job."""

from scaler.plan.policy import Backoff
from scaler.plan.standing import Standing


def waiting_so_far(standing: Standing, rules: Backoff | None) -> float | None:
    """The start of the wait, before the budget is shared out."""
    since, strikes, fleet = standing.before.waiting_since, standing.strikes, standing.fleet
    if strikes and rules:
        return strikes.struck_at if rules.restarts_wait else since or strikes.job_created_at
    if since is None:
        return None
    return max(since, *(job.created_at for job in fleet.jobs + fleet.finished), 0)


def waiting_on(
    standing: Standing, since: float | None, short: int, refused: int, now: float
) -> float | None:
    """The start of the wait, once it is known how many Jobs are missing and how many are refused.

    Being admitted does not end it: until its next poll brings the Job, it must keep its rank.
    """
    if standing.strikes or standing.fleet.blocked:
        return since
    if short <= 0:
        return None
    return since if since is not None or refused <= 0 else now

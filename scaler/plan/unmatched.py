"""The waiting jobs that no trigger of their pool matches, and the demand that fails."""

from collections.abc import Collection

from matchers import Matcher, MatcherIndex, Needs
from scaler.plan.work import JobClass, Pool


def unmatched(pool: Pool, matchers: Collection[Matcher]) -> list[tuple[JobClass, str]]:
    index = MatcherIndex((matcher, None) for matcher in matchers)
    return [
        (job_class, _closest_refusal(job_class.needs, matchers))
        for job_class in pool.waiting
        if not index.fits(job_class.needs)
    ]


def _closest_refusal(needs: Needs, matchers: Collection[Matcher]) -> str:
    return min((len(matcher.unmet(needs)), matcher.refusal(needs) or "") for matcher in matchers)[1]

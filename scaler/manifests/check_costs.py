"""This module warns where nobody has chosen which ScaledJob gets the work that several can run.

The server gives such work to the ScaledJob with the lowest `cost`, and breaks a tie by name. So
`linux-large` would get the ordinary builds that were meant for `linux-small`. A trigger without a
`cost` gets one from its number of demands, which can favour the larger pods too. The warning
proposes costs in the order of the pods' resource requests.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from matchers import Demand, Fit, Matcher, Needs
from scaler.config.access import canonical_organization_url
from scaler.config.credentials import url_in_trigger
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.manifests.check_object import job_requests
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.manifests.requirements import known_url
from scaler.plan.policy import JOBS
from scaler.text import printable

_MAX_PROPOSED_COSTS = 20
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")


class _Candidate(NamedTuple):
    """A trigger that could get the work of a pool or a queue."""

    parsed: ParsedTrigger
    cost: int
    job_size: tuple[int, ...]
    """This ranks Jobs from small to large, and is empty if the Job's requests are unknown."""


def check_costs(parsed_triggers: Sequence[ParsedTrigger]) -> Iterator[Finding]:
    """Yield a warning for each trigger that loses work to another ScaledJob by accident."""
    triggers_by_source: dict[Hashable, list[ParsedTrigger]] = defaultdict(list)
    for parsed in parsed_triggers:
        if not parsed.owner.is_scaled_job or "cost" in parsed.templated_keys:
            continue
        source = parsed.trigger.source
        if isinstance(source, PipelinesSource):
            triggers_by_source[source.pool].append(parsed)
        elif source.settings.shares_queue:
            triggers_by_source[source.items].append(parsed)

    for triggers in triggers_by_source.values():
        if len(triggers) > 1:
            yield from _check_one_source(triggers)


def _check_one_source(parsed_triggers: Sequence[ParsedTrigger]) -> Iterator[Finding]:
    candidates = [
        _Candidate(parsed, parsed.trigger.source.settings.cost, _job_size(parsed))
        for parsed in parsed_triggers
    ]
    candidates.sort(key=_assignment_order)

    is_first_warning = True
    for index, candidate in enumerate(candidates):
        reason = _accidental_loss(candidate, preferred=candidates[:index])
        if reason is None:
            continue
        message = f"cost: {reason} and gets the work that both match"
        # The proposal covers all ScaledJobs of the source, so it is given only once.
        if is_first_warning:
            message += f"; {_propose_costs(candidates)}"
            is_first_warning = False
        yield Finding.warning(candidate.parsed.where, message)


def _assignment_order(candidate: _Candidate) -> tuple[int, str, str]:
    """Return the sort key by which the server assigns work to ScaledJobs."""
    scaled_job = candidate.parsed.owner
    return candidate.cost, scaled_job.name, scaled_job.namespace or ""


def _accidental_loss(loser: _Candidate, preferred: Sequence[_Candidate]) -> str | None:
    """Return why a preferred candidate takes the loser's work, if nobody seems to have meant that."""
    for winner in preferred:
        winner_name = winner.parsed.owner
        if winner.cost == loser.cost:
            reason = f"ties with {winner_name}, which wins by its name"
        elif _has_larger_jobs(winner, loser) and not (_states_cost(winner) or _states_cost(loser)):
            reason = f"is not set, so {winner_name}, with larger pods, wins by its fewer demands"
        else:
            continue
        if _compete_for_work(winner.parsed, loser.parsed):
            return reason
    return None


def _has_larger_jobs(candidate: _Candidate, other: _Candidate) -> bool:
    return bool(other.job_size) and candidate.job_size > other.job_size


def _states_cost(candidate: _Candidate) -> bool:
    return "cost" in candidate.parsed.trigger.keys


def _job_size(parsed: ParsedTrigger) -> tuple[int, ...]:
    """Return a sort key for a Job's requests, or () if the requests are missing or malformed.

    Devices such as GPUs count first, then CPU, then memory. A Job with 1 GPU and 1 CPU is thus
    larger than a Job with 16 CPUs.
    """
    try:
        resources = job_requests(parsed.owner)
    except ValueError:
        return ()
    requests = {name: amount for name, amount in resources.items() if name != JOBS}
    if not requests:
        return ()
    devices = sum(amount for name, amount in requests.items() if name not in _STANDARD_RESOURCES)
    standard_amounts = [requests.get(name, 0) for name in _STANDARD_RESOURCES]
    return (devices, *standard_amounts)


def _propose_costs(candidates: Sequence[_Candidate]) -> str:
    """Return advice that gives the ScaledJob with the smallest Jobs the lowest cost."""
    sizes = {candidate.job_size for candidate in candidates}
    if () in sizes or len(sizes) == 1:
        return "the pods' requests do not rank them, so give the one that you prefer a lower cost"

    smallest_first = sorted(candidates, key=lambda candidate: candidate.job_size)
    names = [printable(candidate.parsed.owner.name) for candidate in smallest_first]
    # A ScaledJob with several triggers is among the candidates several times.
    distinct_names = list(dict.fromkeys(names))
    proposals = [f'{name} cost: "{cost}"' for cost, name in enumerate(distinct_names, start=1)]
    if len(proposals) > _MAX_PROPOSED_COSTS:
        proposals = [*proposals[:_MAX_PROPOSED_COSTS], "and so on"]
    return f"by the pods' requests, give {', '.join(proposals)}"


def _compete_for_work(left: ParsedTrigger, right: ParsedTrigger) -> bool:
    """Return whether two triggers belong to different ScaledJobs and can get the same work."""
    return str(left.owner) != str(right.owner) and match_same_work(left, right, Fit.KNOWN)


def match_same_work(left: ParsedTrigger, right: ParsedTrigger, least_fit: Fit) -> bool:
    """Return whether two triggers that name the same pool or queue can match the same item."""
    if _known_to_differ(_address(left), _address(right)):
        return False
    if _known_to_differ(left.trigger.connection, right.trigger.connection):
        return False
    left_matcher = left.trigger.source.settings.matcher
    right_matcher = right.trigger.source.settings.matcher
    return _match_a_common_build(left_matcher, right_matcher, least_fit)


def _address(parsed: ParsedTrigger) -> str | None:
    url = known_url(parsed) or url_in_trigger(parsed.trigger.source)
    return canonical_organization_url(url) if url else None


def _known_to_differ(left: str | None, right: str | None) -> bool:
    # An address that only one trigger states may well be the other trigger's address too.
    return bool(left and right and left != right)


def _match_a_common_build(left: Matcher, right: Matcher, least_fit: Fit) -> bool:
    """Return whether there is a build that fits both matchers at least as well as `least_fit`.

    Four builds are tried: one without demands, one with the demands of each matcher, and one with
    the demands of both. Each asks only that the capabilities exist, whatever their values.
    """
    for capabilities in ((), left.demands, right.demands, left.demands | right.demands):
        demands = frozenset(Demand(capability.name) for capability in capabilities)
        build = Needs(demands, any_agent=not capabilities)
        if min(left.fit(build), right.fit(build)) >= least_fit:
            return True
    return False

"""Lists the conditions of a ScaledJob's pods and builds, and picks the ones that `explain` shows.

A ScaledJob can have hundreds of waiting builds or failing pods, mostly for the same few reasons. So
the status has one example of each, with the number of others that are like it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from scaler.control.record import ScaledJobRecord
from scaler.control.status.report import BuildReport, PodReport
from scaler.plan.conditions.condition import Condition
from scaler.plan.conditions.pods import conditions_of_jobs
from scaler.plan.conditions.waits import conditions_of_waiting_builds
from scaler.plan.reading import SourceId, WaitingBuild

MOST_LINES = 5


def pod_conditions(record: ScaledJobRecord) -> list[Condition]:
    """Return what is wrong with the ScaledJob's pods, including the builds that they have lost."""
    if record.plan is None:
        return []
    conditions = list(record.lost_builds.conditions().values())
    conditions += conditions_of_jobs(record.plan)
    if record.failed_start:
        conditions.append(record.failed_start)
    return conditions


def wait_conditions(
    record: ScaledJobRecord, only_pool: SourceId | None = None
) -> Iterator[tuple[WaitingBuild, Condition]]:
    """Yield each build that the last plan gave to the ScaledJob, with the reason for its wait."""
    if record.plan is None or record.last_plan is None:
        return
    for assignment in record.plan.assignments:
        has_builds = assignment.given_builds or assignment.unrunnable_builds
        if has_builds and only_pool in (None, assignment.source):
            pool = record.last_plan.readings[assignment.source]
            yield from conditions_of_waiting_builds(record.plan, assignment, pool)


def build_reports(waits: Iterable[tuple[WaitingBuild, Condition]]) -> tuple[BuildReport, ...]:
    """Return a report on the oldest build for each different message."""
    oldest: dict[str, tuple[WaitingBuild, Condition]] = {}
    counts: Counter[str] = Counter()
    for build, condition in waits:
        oldest.setdefault(condition.message, (build, condition))
        counts[condition.message] += 1

    return tuple(
        BuildReport(
            id=build.id,
            name=build.name,
            queued_at=build.queued_at,
            why=condition.message,
            pod=condition.pod,
            alike=counts[condition.message] - 1,
        )
        for build, condition in list(oldest.values())[:MOST_LINES]
    )


def pod_reports(conditions: Sequence[Condition]) -> tuple[PodReport, ...]:
    """Return a report on one pod for each different message."""
    alike: dict[tuple[str | None, str], list[Condition]] = defaultdict(list)
    for condition in conditions:
        alike[condition.reason, condition.message].append(condition)

    # The list is cut short, so every reason is shown once before any reason is shown twice.
    ranked = []
    times_shown: Counter[str | None] = Counter()
    for first, *others in alike.values():
        times_shown[first.reason] += 1
        report = PodReport(
            name=first.pod or "",
            state=first.job_state,
            since=first.since,
            reason=first.reason,
            why=first.sentence,
            alike=len(others),
        )
        ranked.append((times_shown[first.reason], report))
    ranked.sort(key=lambda pair: pair[0])
    return tuple(report for _, report in ranked[:MOST_LINES])

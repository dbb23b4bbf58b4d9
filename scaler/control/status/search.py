"""Finds builds for `explain --build`, and says of each why it waits or where it runs.

The plan explains the builds that it gave to a ScaledJob. For any other build, the explanation comes
from the triggers of its pool: none matches, the matching one fails, or it is not ours to plan.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from matchers import Needs
from scaler.control.record import ScaledJobRecord
from scaler.control.status.conditions import wait_conditions
from scaler.control.status.pool_triggers import Pool, PoolTrigger
from scaler.control.status.report import BuildReport, Unmatched
from scaler.plan.conditions.condition import Reason
from scaler.plan.reading import RunningBuild, SourceId, WaitingBuild
from scaler.plan.scaled_job import Key
from scaler.text import listed

MOST_SHOWN = 20


class _BuildInPool(NamedTuple):
    pool: Pool
    build: WaitingBuild | RunningBuild
    needs: Needs


class _Explanation(NamedTuple):
    owner: Key | None
    message: str
    pod: str | None = None
    has_no_capacity: bool = False


def find_builds(
    text: str,
    records: Collection[ScaledJobRecord],
    pools: Sequence[Pool],
    unmatched: Mapping[SourceId, Sequence[Unmatched]],
) -> tuple[tuple[BuildReport, ...], int]:
    """Return reports on the first builds that fit the text, and how many fit it in all."""
    results = _search(text, pools)
    shown = results[:MOST_SHOWN]
    from_plan = {
        pool_id: dict(_explanations_from_plan(records, pool_id))
        for pool_id in {result.pool.reading.id for result in shown}
    }

    reports = []
    for result in shown:
        build = result.build
        pool_id = result.pool.reading.id
        explanation = from_plan[pool_id].get(build.id)
        if isinstance(build, WaitingBuild):
            explanation = _explain_wait(result, explanation)
            if explanation is None:
                explanation = _no_match(build, records, unmatched[pool_id])
        elif explanation is None:
            offline = ", which is offline" if build.agent_offline else ""
            explanation = _Explanation(None, f"it runs on {build.agent}{offline}")

        reports.append(
            BuildReport(
                id=build.id,
                name=build.name,
                queued_at=build.queued_at,
                why=explanation.message,
                assigned_at=build.assigned_at if isinstance(build, RunningBuild) else None,
                scaled_job=str(explanation.owner) if explanation.owner else None,
                pod=explanation.pod,
            )
        )
    return tuple(reports), len(results)


def _search(text: str, pools: Sequence[Pool]) -> list[_BuildInPool]:
    """Look for a request id or the id in a run's URL. If none fits, look in the builds' names."""
    builds = [
        _BuildInPool(pool, build, items.needs)
        for pool in pools
        for items in pool.reading.waiting
        for build in items.builds
    ]
    builds.sort(key=lambda entry: entry.build.queued_at)
    builds += [
        _BuildInPool(pool, build, build.needs) for pool in pools for build in pool.reading.running
    ]

    wanted = _normalized(text)
    number = wanted.removeprefix("build ")
    by_id = [entry for entry in builds if number in _ids(entry.build)]
    return by_id or [entry for entry in builds if wanted in _normalized(entry.build.name)]


def _normalized(name: str) -> str:
    """Make "Nightly  #12" and "nightly 12" equal."""
    return " ".join(name.replace("#", " ").casefold().split())


def _ids(build: WaitingBuild | RunningBuild) -> list[str]:
    return [str(number) for number in (build.id, build.run_id) if number]


def _explanations_from_plan(
    records: Collection[ScaledJobRecord], pool: SourceId
) -> Iterator[tuple[int, _Explanation]]:
    """Yield build ids with explanations. A later one for the same build replaces an earlier one."""
    for record in records:
        if record.plan is None or pool not in record.plan.observation.scaled_job.triggers:
            continue

        for build, condition in wait_conditions(record, only_pool=pool):
            has_no_capacity = condition.reason is Reason.NO_ROOM
            yield (
                build.id,
                _Explanation(record.key, condition.message, condition.pod, has_no_capacity),
            )

        for observed in record.plan.observation.jobs:
            in_pool = observed.in_pools.get(pool)
            if in_pool is None:
                continue
            pod = observed.job.pods[0] if in_pool.is_certain and observed.job.pods else None
            for running in in_pool.builds:
                yield running.id, _Explanation(record.key, f"it runs on {running.agent}", pod)

        for build_id, condition in record.lost_builds.conditions().items():
            yield build_id, _Explanation(record.key, f"it {condition.message}", condition.pod)


def _explain_wait(result: _BuildInPool, from_plan: _Explanation | None) -> _Explanation | None:
    """Return why the build waits, or None if no trigger matches it."""
    triggers = result.pool.triggers
    matching = [trigger for trigger in triggers if trigger.settings.matcher.fit(result.needs)]
    built_in = [trigger for trigger in matching if trigger.is_built_in]

    if from_plan and from_plan.has_no_capacity and built_in:
        # Our ScaledJob starts no Job for the build, as during a rollback, but the built-in one will.
        return _explain_by_trigger(built_in[0])

    if from_plan:
        for trigger in matching:
            if trigger.owner == from_plan.owner and trigger.failure:
                message = f"{from_plan.message}; its trigger fails: {trigger.failure.message}"
                return from_plan._replace(message=message)
        return from_plan

    if not matching:
        return None
    # A trigger that works may still serve the build, so it says more than one that fails.
    working = [trigger for trigger in matching if trigger.failure is None]
    return _explain_by_trigger((working or matching)[0])


def _explain_by_trigger(trigger: PoolTrigger) -> _Explanation:
    if trigger.failure:
        message = f"its trigger fails: {trigger.failure.message}"
    elif trigger.is_built_in:
        message = "it is left to KEDA's built-in trigger, and no agent has taken it yet"
    elif trigger.is_without_cluster_state:
        message = "it counts towards the replicas, and no agent has taken it yet"
    elif trigger.settings.clusters:
        message = "it is left to another cluster for now"
    else:
        message = "it has only just been seen, and the next poll will count it"
    return _Explanation(trigger.owner, message)


def _no_match(
    build: WaitingBuild, records: Collection[ScaledJobRecord], unmatched: Sequence[Unmatched]
) -> _Explanation:
    details = next((entry.why for entry in unmatched if build.id in entry.build_ids), "")
    message = f"it matches no ScaledJob: {details}"

    # A trigger that cannot be parsed does not show which pool or builds it was meant for.
    with_mistake = [
        str(record.key)
        for record in records
        if any(trigger.parsed is None and trigger.failure for trigger in record.triggers)
    ]
    if with_mistake:
        message += f"; it may be meant for {listed(with_mistake)}, whose trigger has a mistake"
    return _Explanation(None, message)

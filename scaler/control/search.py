"""Finds builds for `explain --build`, each with why it waits or where it runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from matchers import Needs
from scaler.control.groups import Groups
from scaler.control.pool_triggers import PoolTrigger
from scaler.control.report import BuildReport, Unmatched
from scaler.plan.account import waits
from scaler.plan.account.incidents import Reason
from scaler.plan.account.waits import Why
from scaler.plan.reading import Reading, RunningBuild, SourceId, WaitingBuild
from scaler.plan.scaled_job import Key
from scaler.text import listed

MOST_FOUND = 20


class _Found(NamedTuple):
    pool: Reading
    triggers: Sequence[PoolTrigger]
    build: WaitingBuild | RunningBuild
    needs: Needs


def find_builds(
    text: str,
    groups: Groups | None,
    pools: Sequence[tuple[Reading, Sequence[PoolTrigger]]],
    unmatched: Mapping[SourceId, Sequence[Unmatched]],
) -> tuple[tuple[BuildReport, ...], int]:
    """Return reports on the first builds that fit the text, and how many fit it in all."""
    found = _search(text, pools)
    shown = found[:MOST_FOUND]
    planned = dict(_from_the_plan(groups, {entry.pool.id for entry in shown})) if groups else {}
    unparsed = [
        str(key)
        for key, known in (groups.registry.scaled_jobs.items() if groups else ())
        if any(trigger.parsed is None and trigger.failure for trigger in known.triggers)
    ]

    reports = []
    for entry in shown:
        build = entry.build
        from_plan = planned.get((entry.pool.id, build.id))
        if isinstance(build, RunningBuild):
            offline = ", which is offline" if build.agent_offline else ""
            owner, why = from_plan or (None, Why(f"it runs on {build.agent}{offline}"))
        else:
            refused = unmatched.get(entry.pool.id, ())
            owner, why = _why_it_waits(entry, from_plan, refused, unparsed)
        reports.append(
            BuildReport(
                id=build.id,
                name=build.name,
                queued_at=build.queued_at,
                why=why.text,
                assigned_at=build.assigned_at if isinstance(build, RunningBuild) else None,
                scaled_job=str(owner) if owner else None,
                pod=why.pod,
            )
        )
    return tuple(reports), len(found)


def _search(text: str, pools: Sequence[tuple[Reading, Sequence[PoolTrigger]]]) -> list[_Found]:
    """Look for a request id or the id in a run's URL. If none fits, look in the builds' names."""
    builds = [
        _Found(pool, triggers, build, items.needs)
        for pool, triggers in pools
        for items in pool.waiting
        for build in items.builds
    ]
    builds.sort(key=lambda entry: entry.build.queued_at)
    builds += [
        _Found(pool, triggers, build, build.needs)
        for pool, triggers in pools
        for build in pool.running
    ]

    wanted = _folded(text)
    number = wanted.removeprefix("build ")
    by_id = [entry for entry in builds if number in _ids(entry.build)]
    return by_id or [entry for entry in builds if wanted in _folded(entry.build.name)]


def _folded(name: str) -> str:
    return " ".join(name.replace("#", " ").casefold().split())


def _ids(build: WaitingBuild | RunningBuild) -> list[str]:
    return [str(number) for number in (build.id, build.run_id) if number]


def _from_the_plan(
    groups: Groups, pools: set[SourceId]
) -> Iterator[tuple[tuple[SourceId, int], tuple[Key, Why]]]:
    for key, outcome in groups.outcomes.items():
        for part in outcome.assignments:
            if part.source not in pools:
                continue
            pool = groups.planned(key)[part.source]
            for build, why in waits.why_waiting(outcome, part, pool):
                yield (pool.id, build.id), (key, why)
            for job in outcome.observation.jobs:
                tie = job.in_pools.get(pool.id)
                for running in tie.builds if tie else ():
                    pod = job.job.pods[0] if tie and tie.certain and job.job.pods else None
                    yield (pool.id, running.id), (key, Why(f"it runs on {running.agent}", pod))
            ledger = groups.memories.ledgers.get(key)
            for number, incident in ledger.of_builds().items() if ledger else ():
                yield (pool.id, number), (key, Why(f"it {incident.text}", incident.pod))


def _why_it_waits(
    found: _Found,
    from_plan: tuple[Key, Why] | None,
    unmatched: Sequence[Unmatched],
    unparsed: Sequence[str],
) -> tuple[Key | None, Why]:
    matching = [trigger for trigger in found.triggers if trigger.settings.matcher.fit(found.needs)]
    built_in = [trigger for trigger in matching if trigger.is_built_in]
    if built_in and from_plan and from_plan[1].reason is Reason.NO_ROOM:
        # Ours starts no Job for it, as during a rollback, and the built-in trigger will.
        matching = built_in
    elif from_plan:
        owner, why = from_plan
        failure = next((t.failure for t in matching if t.owner == owner and t.failure), None)
        if failure:
            why = why._replace(text=f"{why.text}; its trigger fails: {failure.message}")
        return owner, why

    if not matching:
        refusal = next((entry.why for entry in unmatched if found.build.id in entry.jobs), "")
        text = f"it matches no ScaledJob: {refusal}"
        if unparsed:
            text += f"; it may be meant for {listed(unparsed)}, whose trigger has a mistake"
        return None, Why(text)

    # A trigger that works may still serve the build, so it says more than one that fails.
    trigger = min(matching, key=lambda trigger: trigger.failure is not None)
    if trigger.failure:
        text = f"its trigger fails: {trigger.failure.message}"
    elif trigger.is_built_in:
        text = "it is left to KEDA's built-in trigger, and no agent has taken it yet"
    elif trigger.is_alone:
        text = "it counts towards the replicas, and no agent has taken it yet"
    elif trigger.settings.clusters:
        text = "it is left to another cluster for now"
    else:
        text = "it has only just been seen, and the next poll will count it"
    return trigger.owner, Why(text)

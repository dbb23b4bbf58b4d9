"""What is kept of a ScaledJob's past, which one plan alone does not show."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.account import incidents, losses
from scaler.plan.account.incidents import Incident
from scaler.plan.account.losses import Doubt, Ended, InProgress
from scaler.plan.account.tally import JobTime, Tally
from scaler.plan.cycle import ScaledJobPlan
from scaler.plan.reading import PoolId
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot


class Ledger(Struct, frozen=True, gc=False):
    since: float
    """What happened before this was counted by another replica."""
    time: JobTime
    generation: int = 0
    tally: Tally = Tally()
    counted: frozenset[int] = frozenset()
    """The builds in progress that are in the tally."""
    ended: Mapping[str, Ended] = {}
    lost: Mapping[int, Incident] = {}
    doubts: Mapping[int, Doubt] = {}
    failed_start: Incident | None = None

    def tally_at(self, now: float) -> Tally:
        return replace(self.tally, job_seconds=self.time.totals(now))

    def of_builds(self) -> dict[int, Incident]:
        return {**{number: each.incident for number, each in self.doubts.items()}, **self.lost}

    def incidents(self, outcome: ScaledJobPlan) -> Iterator[Incident]:
        yield from self.of_builds().values()
        yield from incidents.of_jobs(outcome)
        if self.failed_start:
            yield self.failed_start


def account(
    snapshot: Snapshot, outcomes: Mapping[Key, ScaledJobPlan], before: Mapping[Key, Ledger]
) -> dict[Key, Ledger]:
    """After each plan."""
    now = snapshot.now
    pools = {
        pool.id: losses.in_progress(pool)
        for pool in snapshot.readings.values()
        if isinstance(pool.id, PoolId)
    }
    return {
        key: _next(
            before.get(key) or Ledger(now, JobTime(now)),
            outcome,
            [pools[pool] for pool in outcome.observation.scaled_job.triggers if pool in pools],
            now,
        )
        for key, outcome in outcomes.items()
    }


def _next(ledger: Ledger, outcome: ScaledJobPlan, pools: list[InProgress], now: float) -> Ledger:
    seen, jobs = outcome.observation, outcome.observation.jobs + outcome.observation.finished
    tally = ledger.tally
    new = {
        build.id: (build, each.job)
        for each in jobs
        for tie in each.in_pools.values()
        for build in tie.builds + tie.past_builds
        if build.id not in ledger.counted and build.assigned_at >= ledger.since
    }
    counted = ledger.counted.union(new)
    if pools:
        counted = frozenset(n for n in counted if any(n in pool.by_id for pool in pools))
    ended = losses.ended_pods(seen, ledger.ended, now)
    lost = dict(ledger.lost)
    for number, incident in (
        *losses.lost_builds(seen, ended, pools),
        *losses.ended_offline(ledger.doubts, pools, now),
    ):
        # An earlier loss has had its event, from another replica.
        is_news = incident.since >= ledger.since
        lost.setdefault(number, incident if is_news else replace(incident, reason=None))
    # Pods are forgotten first, or one would show its lost build anew.
    oldest = now - losses.KEPT_SECONDS
    kept = {
        number: each
        for number, each in lost.items()
        if each.since > oldest or any(number in pool.by_id for pool in pools)
    }
    same_spec = ledger.generation == seen.scaled_job.generation
    return Ledger(
        since=ledger.since,
        time=ledger.time.after(seen, now),
        generation=seen.scaled_job.generation,
        tally=replace(
            tally.with_builds(list(new.values())) if new else tally,
            lost_builds=tally.lost_builds
            + sum(n not in ledger.lost and each.reason is not None for n, each in lost.items()),
            new_jobs=tally.new_jobs
            + sum(
                each.job.name not in seen.previous.jobs and each.job.created_at >= ledger.since
                for each in jobs
            ),
        ),
        counted=counted,
        ended=ended,
        lost=kept,
        doubts=losses.doubts(seen, ended, pools, ledger.doubts),
        failed_start=incidents.failed_start(outcome, ledger.failed_start if same_spec else None),
    )

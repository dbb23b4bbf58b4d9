"""The two scalers that a replay compares: ours, and KEDA's built-in `azure-pipelines` trigger.

Each looks at the simulated pool when it is polled, and creates the Jobs that KEDA would create for
its answer. Ours runs the same `plan` as the server. A ScaledJob is identified by its index.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from matchers import Mode, Needs
from scaler.config.scaled_job import merged_settings
from scaler.config.trigger import Trigger
from scaler.plan.cycle import ScaledJobPlan, plan
from scaler.plan.memory import Memory
from scaler.plan.policy import BackoffSettings, Policy
from scaler.plan.reading import PoolId, Reading, WaitingItems
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.warm.schedule import DAY
from scaler.replay import keda
from scaler.replay.setups import ReplayedScaledJob
from scaler.replay.simulated_pool import SimulatedPool

_POOL_ID = PoolId("replay", 1)
_POLICY = Policy(backoff=BackoffSettings(pods_ready_timeout_seconds=2 * DAY))
"""A Job that takes the assumed start time must not count as stuck, however long that time is."""
_KEDAS_DEFAULT_MAXIMUM = 100


class OurScaler:
    def __init__(
        self,
        pool: SimulatedPool,
        specs: Sequence[ReplayedScaledJob],
        triggers: Sequence[Sequence[Trigger]],
    ) -> None:
        self._pool = pool
        self._specs = specs
        self._memory = Memory()
        self._scaled_jobs = [_scaled_job(*pair) for pair in zip(specs, triggers, strict=True)]
        self.notes: tuple[str, ...] = ()
        """What the last plan said about a target wait that cannot be met."""
        self.next_due_at = math.inf
        """When spares for a next stage are due, according to the last plan."""

    def poll(self, indexes: Sequence[int]) -> bool:
        """Poll these ScaledJobs. Return whether the next poll could give a different answer."""
        group_plan, self._memory = plan(self._snapshot(), self._memory)
        plans = group_plan.scaled_jobs

        must_poll_again = False
        for index in indexes:
            if self._act_on(index, plans[self._scaled_jobs[index].key]):
                must_poll_again = True

        due_times = [result.next_stage.next_due_at for result in plans.values()]
        self.next_due_at = min((at for at in due_times if at is not None), default=math.inf)

        notes = [note for result in plans.values() for note in result.decision.notes]
        self.notes = tuple(note for note in notes if note.startswith("targetWaitSeconds"))
        return must_poll_again

    def _act_on(self, index: int, result: ScaledJobPlan) -> bool:
        """Create and remove Jobs. Return whether that may change an answer at the next poll."""
        pool = self._pool
        spec = self._specs[index]
        existing = len(pool.jobs[index])
        metric = keda.Metric(result.decision.metric, result.decision.active)
        for _ in range(keda.new_jobs([metric], existing, spec.minimum, spec.maximum)):
            pool.create_job(index)
        for removable in result.removable:
            pool.remove_job(index, removable.job.name)

        # Below its minimum, KEDA only restores that, and leaves the metric for its next poll.
        if existing < self._scaled_jobs[index].minimum:
            return True
        if result.removable and pool.waiting:
            return True
        if len(pool.jobs[index]) == existing:
            return False
        # A ScaledJob's new Jobs are what it asked for, so they mainly affect the other ScaledJobs.
        return len(self._specs) > 1 or self._next_stage_may_be_due(index)

    def _next_stage_may_be_due(self, index: int) -> bool:
        """The followers of a short job get their spares as soon as that job has a Job on its way."""
        if not self._scaled_jobs[index].settings.prewarm_next_stage:
            return False
        return any(build.origin for builds in self._pool.waiting.values() for build in builds)

    def _snapshot(self) -> Snapshot:
        pool = self._pool
        scaled_jobs = []
        running = []
        idle_agents = []
        for scaled_job, jobs in zip(self._scaled_jobs, pool.jobs, strict=True):
            scaled_jobs.append(replace(scaled_job, jobs=tuple([job.job for job in jobs.values()])))
            for job in jobs.values():
                if job.build:
                    running.append(job.build)
                elif job.agent:
                    idle_agents.append(job.agent)

        waiting = [
            WaitingItems(needs, len(builds), tuple(builds))
            for needs, builds in pool.waiting.items()
        ]
        waiting.sort(key=lambda items: items.builds[0])
        reading = Reading(
            _POOL_ID,
            pool.now,
            waiting=tuple(waiting),
            running=tuple(running),
            agents=tuple(idle_agents),
            agents_at=pool.now,
            finished=pool.take_finished(),
        )
        return Snapshot(pool.now, tuple(scaled_jobs), {_POOL_ID: reading}, _POLICY)


def _scaled_job(spec: ReplayedScaledJob, triggers: Sequence[Trigger]) -> ScaledJob:
    """A replay has one cluster and no budgets, so `clusters` and `share` are left out."""
    maximum = spec.minimum + _KEDAS_DEFAULT_MAXIMUM if spec.maximum is None else spec.maximum
    settings = tuple(replace(trigger.source.settings, clusters=()) for trigger in triggers)
    return ScaledJob(
        Key("", spec.name),
        minimum=min(spec.minimum, maximum),
        maximum=maximum,
        polling_interval=spec.interval,
        settings=replace(merged_settings(triggers), share=None),
        triggers={_POOL_ID: settings},
        may_remove=True,
    )


class BuiltInScaler:
    """KEDA 2.20's `azure-pipelines` trigger, which counts waiting builds and removes no agent."""

    notes: tuple[str, ...] = ()
    next_due_at = math.inf

    def __init__(
        self,
        pool: SimulatedPool,
        specs: Sequence[ReplayedScaledJob],
        triggers: Sequence[Sequence[Trigger]],
        demands_as_written: Mapping[Needs, Sequence[str]],
    ) -> None:
        """KEDA compares demands as plain text, so it needs them as the pipeline wrote them."""
        self._pool = pool
        self._specs = specs
        self._triggers = triggers
        self._demands_as_written = demands_as_written

    def poll(self, indexes: Sequence[int]) -> bool:
        """Poll these ScaledJobs. Return whether the next poll could give a different answer."""
        created_any = False
        for index in indexes:
            spec = self._specs[index]
            jobs = self._pool.jobs[index].values()
            pairs = zip(spec.triggers, self._triggers[index], strict=True)
            metrics = [self._metric(metadata, trigger) for metadata, trigger in pairs]

            pending = None
            if spec.strategy == "accurate":
                pending = sum(job.agent is None for job in jobs)
            new_jobs = keda.new_jobs(
                metrics, len(jobs), spec.minimum, spec.maximum, pending=pending
            )
            for _ in range(new_jobs):
                self._pool.create_job(index)
                created_any = True
        return created_any

    def _metric(self, metadata: Mapping[str, str], trigger: Trigger) -> keda.Metric:
        matcher = trigger.source.settings.matcher
        count = 0
        for needs, builds in self._pool.waiting.items():
            if matcher.mode is Mode.PARENT:
                # Like our trigger, KEDA counts the builds for which Azure lists the parent.
                is_counted = bool(matcher.fit(needs))
            else:
                is_counted = bool(keda.built_in_count([self._demands_as_written[needs]], metadata))
            count += len(builds) if is_counted else 0
        load = trigger.source.settings.load
        return keda.Metric(count, active=count > load.threshold, target=load.items_per_job)

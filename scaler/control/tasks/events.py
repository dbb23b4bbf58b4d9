"""Posts conditions as Kubernetes events, so that `kubectl describe` shows why builds wait.

One task looks at every ScaledJob's conditions a few times a minute, and queues those that need an
event. Another task writes the queued events to the log and to the cluster, so a slow API server
delays neither the checks nor a plan.
"""

from collections.abc import Iterator, Mapping, Sequence

import structlog

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import KubeClient
from scaler.control.after_plan import PendingEvent, conditions_of_scaled_job
from scaler.control.calls import Calls
from scaler.control.planner import Planner
from scaler.control.record import ScaledJobRecord
from scaler.control.status.conditions import pod_conditions, wait_conditions
from scaler.control.status.pool_triggers import list_pools
from scaler.control.status.report import Unmatched
from scaler.failure import Failure
from scaler.plan.conditions.condition import Condition, Reason
from scaler.plan.policy import Policy
from scaler.plan.reading import SourceId
from scaler.text import printable

_CHECK_SECONDS = 20

log = structlog.get_logger()


async def check_conditions(clock: Clock, planner: Planner, calls: Calls) -> None:
    while True:
        await clock.sleep(_CHECK_SECONDS)
        now = clock.now()
        other_calls = [call for call in calls if not call.has_scaled_job]
        pools = list_pools(planner.registry, other_calls, planner.config, now)
        unmatched = {pool.reading.id: pool.unmatched_builds() for pool in pools}

        for record in planner.records.values():
            # Until KEDA has called, the ScaledJob may belong to another scaler.
            if not record.has_called:
                continue
            conditions = list(_all_conditions(record, unmatched, planner.config.policy, now))
            record.event_filter.forget_ended(conditions, now)
            for condition in record.event_filter.to_post(conditions, now):
                planner.pending_events.put_nowait(PendingEvent(record.spec, condition))


def _all_conditions(
    record: ScaledJobRecord,
    unmatched: Mapping[SourceId, Sequence[Unmatched]],
    policy: Policy,
    now: float,
) -> Iterator[Condition]:
    yield from conditions_of_scaled_job(record, policy)
    yield from pod_conditions(record)
    for _, condition in wait_conditions(record):
        yield condition

    # An unmatched build belongs to no ScaledJob, so it is posted on all that read its pool.
    for trigger in record.triggers:
        if trigger.reading and (entries := unmatched.get(trigger.reading.id)):
            message = f"{entries[0].label} matches no ScaledJob of its pool: {entries[0].why}"
            yield Condition(Reason.BUILD_UNMATCHED, message, since=now)


async def post_events(clock: Clock, planner: Planner, kube: KubeClient) -> None:
    while True:
        scaled_job, condition = await planner.pending_events.get()
        reason = condition.reason or ""
        message = condition.event_message

        # Users filter the log on these three texts, so they must not change.
        name = str(scaled_job.key)
        if reason == Reason.BACK_OFF:
            log.warning("backoff", scaled_job=name, why=message)
        elif reason == Reason.SETTING_IGNORED:
            log.warning("ignoring a setting", scaled_job=name, why=message)
        else:
            log.warning("a lasting cause", scaled_job=name, reason=reason, why=message)

        try:
            await actions.post_warning(kube, scaled_job, reason, printable(message), clock.now())
        except Failure as failure:
            log.warning("cannot post an event", why=failure.message)

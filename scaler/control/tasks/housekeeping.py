"""Holds the leader's three smallest background tasks.

They keep plans fresh for `explain`, save the waits and strikes, and label the leader's pod.
"""

from collections.abc import Callable
from contextlib import suppress

import structlog

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import KubeClient
from scaler.cluster.store import StateStore
from scaler.control.planner import Planner
from scaler.failure import Failure
from scaler.plan.scaled_job import Key

REFRESH_SECONDS = 10
_SAVE_AT_LEAST_EVERY_SECONDS = 20
_LABEL_CHECK_SECONDS = 30
_LABEL_RETRY_SECONDS = 2

log = structlog.get_logger()


async def refresh_plans(
    clock: Clock, planner: Planner, why_not_leading: Callable[[], str | None]
) -> None:
    """Plan the groups that no call has planned lately.

    KEDA polls some ScaledJobs rarely, and paused ones never. Their status must still be true.
    """
    while True:
        await clock.sleep(REFRESH_SECONDS / 2)
        if why_not_leading():
            continue
        for record in planner.records.values():
            last_plan = record.last_plan
            if last_plan is None or clock.now() - last_plan.made_at >= REFRESH_SECONDS:
                # The planner logs a plan that fails.
                with suppress(Failure):
                    planner.current_plan(record)


async def save_state(clock: Clock, planner: Planner, store: StateStore) -> None:
    """Save the waits and strikes after each plan, but at most once a second."""
    while True:
        plans_made = planner.plans_made
        # The store writes only what has changed, and reports its own problems.
        with suppress(Failure):
            await store.update(planner.state_to_store)
        await planner.wait_for_plan_after(plans_made, at_most=_SAVE_AT_LEAST_EVERY_SECONDS)
        await clock.sleep(1)


async def label_pod(clock: Clock, kube: KubeClient, pod: Key, lease_name: str) -> None:
    """Keep the label on this pod by which the Service sends KEDA's calls to the leader."""
    while True:
        try:
            await actions.label_leader(kube, pod, lease_name)
        except Failure as failure:
            log.warning("cannot label this pod as the holder", why=failure.message)
            await clock.sleep(_LABEL_RETRY_SECONDS)
        else:
            await clock.sleep(_LABEL_CHECK_SECONDS)

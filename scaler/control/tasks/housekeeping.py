"""The small duties. Each runs until the Lease is lost."""

from collections.abc import Callable
from contextlib import suppress

import structlog

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import Kube
from scaler.cluster.store import Store
from scaler.control.groups import Groups
from scaler.failure import Failure
from scaler.plan.scaled_job import Key

REPLAN_SECONDS = 10
_LABEL_CHECK_SECONDS = 30

log = structlog.get_logger()


async def replan(clock: Clock, groups: Groups, problem: Callable[[], str | None]) -> None:
    """For ScaledJobs that KEDA polls rarely or never, so that the status stays true."""
    known = groups.registry.scaled_jobs

    def refresh(key: Key) -> None:
        if key in known and groups.age(key) >= REPLAN_SECONDS and not problem():
            # A plan that fails has been logged.
            with suppress(Failure):
                groups.outcome(key)

    while True:
        await clock.sleep(REPLAN_SECONDS / 2)
        for key in list(known):
            refresh(key)


async def save_state(clock: Clock, groups: Groups, store: Store) -> None:
    while True:
        plans = groups.plans
        # The store reports its own trouble.
        with suppress(Failure):
            await store.update(groups.stored)
        await groups.plan_after(plans, at_most=REPLAN_SECONDS * 2)
        await clock.sleep(1)


async def label_pod(clock: Clock, kube: Kube, pod: Key, lease: str) -> None:
    while True:
        try:
            await actions.label_leader(kube, pod, lease)
        except Failure as failure:
            log.warning("cannot label this pod as the holder", why=failure.message)
            await clock.sleep(2)
        else:
            await clock.sleep(_LABEL_CHECK_SECONDS)

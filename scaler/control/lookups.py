"""Reads from the Kubernetes API server what the watches do not show.

The server does not watch ScaledObjects, TriggerAuthentications or Secrets, and its watch of
ScaledJobs can be a moment behind KEDA's. Each read here is cached and shared between callers, so a
normal poll causes no request to the API server.
"""

import math

from scaler.clock import Clock
from scaler.cluster import authentication, wire
from scaler.cluster.kube import SCALED_JOBS, SCALED_OBJECTS, Kind, KubeClient
from scaler.cluster.scaled_jobs import DeclaredTrigger, declared
from scaler.cluster.watcher import ClusterWatcher
from scaler.config.credentials import AuthenticationValues
from scaler.control.reader import TriggerId
from scaler.failure import ErrorKind, Failure
from scaler.plan.scale_target import ScaleTarget
from scaler.plan.scaled_job import Key
from scaler.sources.shared import Freshness, SharedFetcher

_UPSTREAM = "the Kubernetes API server"
_READ_ONCE = Freshness(refresh_seconds=math.inf, retry_seconds=1, max_stale_seconds=math.inf)
_READ_REGULARLY = Freshness(
    refresh_seconds=30, retry_seconds=1, max_stale_seconds=300, patience_seconds=1
)
_KEPT_THROUGH_FAILURES = Freshness(
    refresh_seconds=30, retry_seconds=30, max_stale_seconds=math.inf, patience_seconds=1
)

# The watch gets two seconds to show a ScaledJob that is known to exist.
_VIEW_CHECKS = 40
_VIEW_CHECK_SECONDS = 0.05


class Lookups:
    def __init__(
        self, clock: Clock, kube: KubeClient, watcher: ClusterWatcher, keda_namespace: str
    ) -> None:
        self._clock = clock
        self._kube = kube
        self._watcher = watcher
        self._keda_namespace = keda_namespace
        self._scaled_jobs = SharedFetcher(clock, _READ_ONCE, _UPSTREAM, self._wait_for_watch)
        self._scaled_objects = SharedFetcher(
            clock, _READ_REGULARLY, _UPSTREAM, self._read_scaled_object
        )
        self._target_names = SharedFetcher(
            clock, _KEPT_THROUGH_FAILURES, _UPSTREAM, self._read_target_name
        )
        self._grants = SharedFetcher(clock, _READ_REGULARLY, _UPSTREAM, self._read_authentication)
        self._caches = (self._scaled_jobs, self._scaled_objects, self._target_names, self._grants)

    async def wait_until_view_shows(self, trigger_id: TriggerId) -> None:
        """Return once the view has the trigger's ScaledJob, or it is certain that there is none."""
        if not self._triggers_in_view(trigger_id) and self._may_exist(trigger_id.key):
            await self._scaled_jobs.get(trigger_id)

    def forget_lookup(self, trigger_id: TriggerId) -> None:
        """The ScaledJob has been found. If it goes missing again, the API server is asked again."""
        self._scaled_jobs.forget(trigger_id)

    async def resolve_authentication(self, trigger_id: TriggerId) -> AuthenticationValues:
        """Return what the trigger's `authenticationRef` provides.

        KEDA does not send the reference, so the trigger is looked up in its ScaledJob or
        ScaledObject. A call that matches neither gets nothing, so it cannot borrow a credential.
        """
        triggers = self._triggers_in_view(trigger_id)
        if not triggers and self._may_exist(trigger_id.key):
            triggers = (await self._scaled_objects.get(trigger_id)).value

        references = {trigger.authentication for trigger in triggers}
        if len(references) > 1:
            message = (
                "two triggers differ only in authenticationRef, and KEDA's calls do not say which "
                "is which; make their metadata differ"
            )
            raise Failure(ErrorKind.MISCONFIGURED, message)

        reference = references.pop() if references else None
        if reference is None:
            return AuthenticationValues()
        return (await self._grants.get((trigger_id.key.namespace, reference))).value

    async def scale_target(self, key: Key) -> ScaleTarget:
        """Return the workload that a ScaledObject scales. A failed read never fails the call."""
        try:
            return ScaleTarget((await self._target_names.get(key)).value)
        except Failure as failure:
            return ScaleTarget(None, unknown_because=failure.message)

    def sweep(self) -> None:
        for cache in self._caches:
            cache.sweep()

    async def close(self) -> None:
        for cache in self._caches:
            await cache.close()

    def _may_exist(self, key: Key) -> bool:
        """A caller can send any name. Only a valid one may become part of a request's path."""
        is_valid = wire.NAME.fullmatch(key.namespace) and wire.NAME.fullmatch(key.name)
        return bool(is_valid) and self._watcher.covers(key.namespace)

    def _triggers_in_view(self, trigger_id: TriggerId) -> list[DeclaredTrigger]:
        spec = self._watcher.view.scaled_jobs.get(trigger_id.key)
        if spec is None:
            return []
        return [trigger for trigger in spec.triggers if trigger.signature == trigger_id.signature]

    async def _read_triggers(self, kind: Kind, trigger_id: TriggerId) -> list[DeclaredTrigger]:
        owner = await self._kube.get(kind.path(*trigger_id.key), wire.ScaledResource)
        if owner is None:
            return []
        return [trigger for trigger in declared(owner) if trigger.signature == trigger_id.signature]

    async def _wait_for_watch(self, trigger_id: TriggerId) -> None:
        if not await self._read_triggers(SCALED_JOBS, trigger_id):
            return
        for _ in range(_VIEW_CHECKS):
            if self._triggers_in_view(trigger_id):
                return
            await self._clock.sleep(_VIEW_CHECK_SECONDS)
        raise Failure(ErrorKind.UNAVAILABLE, "the cluster view does not show this ScaledJob yet")

    async def _read_scaled_object(self, trigger_id: TriggerId) -> list[DeclaredTrigger]:
        return await self._read_triggers(SCALED_OBJECTS, trigger_id)

    async def _read_target_name(self, key: Key) -> str:
        """If there is no such ScaledObject, the caller's own name is the best guess."""
        if not self._may_exist(key):
            return key.name
        scaled_object = await self._kube.get(SCALED_OBJECTS.path(*key), wire.ScaledResource)
        return scaled_object.spec.scale_target_ref.name if scaled_object else key.name

    async def _read_authentication(
        self, request: tuple[str, wire.AuthenticationRef]
    ) -> AuthenticationValues:
        namespace, reference = request
        return await authentication.resolve(self._kube, reference, namespace, self._keda_namespace)

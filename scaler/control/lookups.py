"""Live reads from the API server for what is not watched, shared so that a poll costs none."""

from scaler.clock import Clock
from scaler.cluster import authentication, wire
from scaler.cluster.kube import SCALED_JOBS, SCALED_OBJECTS, Kind, Kube
from scaler.cluster.records import DeclaredTrigger, declared
from scaler.cluster.watched import Watched
from scaler.config.credentials import Grant
from scaler.config.keys import Signature
from scaler.control.reader import TriggerId
from scaler.failure import ErrorKind, Failure
from scaler.plan.scale_target import ScaleTarget
from scaler.plan.scaled_job import Key
from scaler.sources.shared import Freshness, Shared

_NAME = "the Kubernetes API server"
_FOR_EVER = float("inf")
_ONCE = Freshness(refresh=_FOR_EVER, retry=1, max_stale=_FOR_EVER)
_NOW_AND_THEN = Freshness(refresh=30, retry=1, max_stale=300, patience=1)
_KEPT_THROUGH_FAILURES = Freshness(refresh=30, retry=30, max_stale=_FOR_EVER, patience=1)
_CATCH_UP_STEPS = 40


class Lookups:
    def __init__(self, clock: Clock, kube: Kube, watched: Watched, keda_namespace: str) -> None:
        self._clock = clock
        self._kube = kube
        self._watched = watched
        self._keda_namespace = keda_namespace
        self._asked = Shared(clock, _ONCE, _NAME, self._wait_for_watch)
        self._scaled_objects = Shared(clock, _NOW_AND_THEN, _NAME, self._in_scaled_object)
        self._target_names = Shared(clock, _KEPT_THROUGH_FAILURES, _NAME, self._target_name)
        self._grants = Shared(clock, _NOW_AND_THEN, _NAME, self._resolve)

    async def catch_up(self, caller: TriggerId) -> None:
        """Return once the view has the caller's ScaledJob, or it is sure that there is none."""
        if not self._in_view(*caller) and self._may_exist(caller.key):
            await self._asked.get(caller)

    def forget(self, caller: TriggerId) -> None:
        """Its ScaledJob has been found. Should that be missing again, `catch_up` will ask anew."""
        self._asked.forget(caller)

    async def grant(self, caller: TriggerId) -> Grant:
        """What the `authenticationRef` gives. A call that agrees with no object has none."""
        found = self._in_view(*caller)
        if not found and self._may_exist(caller.key):
            found = (await self._scaled_objects.get(caller)).value
        refs = {trigger.authentication for trigger in found}
        if len(refs) > 1:
            raise Failure(
                ErrorKind.UNFIT,
                "two triggers differ only in authenticationRef, which no call names",
            )
        ref = refs.pop() if refs else None
        return (await self._grants.get((caller.key.namespace, ref))).value if ref else Grant()

    async def scale_target(self, key: Key) -> ScaleTarget:
        """Return the workload that a ScaledObject scales. A failed read never fails the call."""
        try:
            return ScaleTarget((await self._target_names.get(key)).value)
        except Failure as failure:
            return ScaleTarget(None, unknown_because=failure.message)

    def sweep(self) -> None:
        for shared in (self._asked, self._scaled_objects, self._target_names, self._grants):
            shared.sweep()

    async def close(self) -> None:
        for shared in (self._asked, self._scaled_objects, self._target_names, self._grants):
            await shared.close()

    def _may_exist(self, key: Key) -> bool:
        return all(map(wire.NAME.fullmatch, key)) and self._watched.covers(key.namespace)

    def _in_view(self, key: Key, signature: Signature) -> list[DeclaredTrigger]:
        spec = self._watched.view.scaled_jobs.get(key)
        return (
            [trigger for trigger in spec.triggers if trigger.signature == signature] if spec else []
        )

    async def _live(self, kind: Kind, key: Key, signature: Signature) -> list[DeclaredTrigger]:
        found = await self._kube.get(kind.path(*key), wire.Scaled)
        return (
            [trigger for trigger in declared(found) if trigger.signature == signature]
            if found
            else []
        )

    async def _wait_for_watch(self, caller: TriggerId) -> None:
        if not await self._live(SCALED_JOBS, *caller):
            return
        for _ in range(_CATCH_UP_STEPS):
            if self._in_view(*caller):
                return
            await self._clock.sleep(0.05)
        raise Failure(ErrorKind.UNAVAILABLE, "the cluster view does not show this ScaledJob yet")

    async def _in_scaled_object(self, caller: TriggerId) -> list[DeclaredTrigger]:
        return await self._live(SCALED_OBJECTS, *caller)

    async def _target_name(self, key: Key) -> str:
        """If there is no such ScaledObject, its own name is the best guess."""
        if not self._may_exist(key):
            return key.name
        found = await self._kube.get(SCALED_OBJECTS.path(*key), wire.Scaled)
        return found.spec.scale_target_ref.name if found else key.name

    async def _resolve(self, asked: tuple[str, wire.AuthenticationRef]) -> Grant:
        return await authentication.resolve(self._kube, asked[1], asked[0], self._keda_namespace)

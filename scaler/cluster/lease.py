"""The Lease that lets one replica answer.

Expiry is judged by how long this process has seen the Lease unchanged, never by the times in it,
so the replicas' clocks need not agree.
"""

from contextlib import suppress
from datetime import UTC, datetime

import structlog

from scaler.clock import Clock
from scaler.cluster import wire
from scaler.cluster.kube import LEASES, Kube, KubeError
from scaler.plan.scaled_job import Key

DURATION_SECONDS = 10
TRUSTED_SECONDS = 7
"""The holder stops this long after its last renewal, before anybody else may take over."""
_RENEW_SECONDS = 2
_RETRY_SECONDS = 0.5

log = structlog.get_logger()


class _Spec(wire.Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int = DURATION_SECONDS
    lease_transitions: int = 0


class _Lease(wire.Object, frozen=True):
    spec: _Spec = _Spec()


class Lease:
    def __init__(self, kube: Kube, clock: Clock, key: Key, identity: str) -> None:
        self._kube = kube
        self._clock = clock
        self._key = key
        self._identity = identity
        self._seen: _Lease | None = None
        self._seen_at = 0.0
        self._trusted_until = 0.0
        self._complaint: str | None = None
        self.had_leader = False
        """Whether anybody may have answered before this process took it."""

    @property
    def held(self) -> bool:
        return self._clock.now() < self._trusted_until

    @property
    def uid(self) -> str:
        """It tells this installation from any other, and outlives its pods."""
        return self._seen.metadata.uid if self._seen else ""

    async def acquire(self) -> None:
        while not await self._attempt(read_first=True):
            await self._clock.sleep(_RETRY_SECONDS)

    async def keep(self) -> None:
        """Renew the Lease, and return once it is lost."""
        renewed = True
        while self.held:
            # Counted from when the last renewal was sent, so a slow one is followed at once.
            due = self._trusted_until - TRUSTED_SECONDS + _RENEW_SECONDS - self._clock.now()
            await self._clock.sleep(due if renewed else _RETRY_SECONDS)
            renewed = self.held and await self._attempt(read_first=not renewed)

    async def release(self) -> None:
        """Stop at once, and spare the next holder the wait for expiry."""
        self._trusted_until = 0
        with suppress(KubeError):
            lease = await self._kube.get(LEASES.path(*self._key), _Lease)
            if lease and lease.spec.holder_identity == self._identity:
                await self._write(lease, "")

    async def _attempt(self, *, read_first: bool) -> bool:
        """A write names the version that it replaces, so a renewal needs no read."""
        try:
            lease = (
                await self._kube.get(LEASES.path(*self._key), _Lease) if read_first else self._seen
            )
            if read_first and lease is not None:
                self.had_leader = True
                if lease != self._seen:
                    self._seen, self._seen_at = lease, self._clock.now()
            # A Lease that somebody deletes still has its holder for a while.
            if self._seen and self._seen.spec.holder_identity not in (None, "", self._identity):
                self._trusted_until = 0
                if self._clock.now() - self._seen_at < self._seen.spec.lease_duration_seconds:
                    return False
            sent_at = self._clock.now()
            self._seen = await self._write(lease, self._identity)
        except KubeError as error:
            is_race = error.status == 409 or (error.status == 404 and not read_first)
            if not is_race and error.message != self._complaint:
                log.warning("cannot take or renew the Lease", why=error.message)
            self._complaint = error.message
            return False
        self._trusted_until, self._complaint = sent_at + TRUSTED_SECONDS, None
        return self.held

    async def _write(self, lease: _Lease | None, holder: str) -> _Lease:
        now = datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": DURATION_SECONDS,
            "renewTime": now,
        }
        if lease is None:
            body = {"metadata": {"name": self._key.name}, "spec": spec}
            return await self._kube.send("POST", LEASES.path(self._key.namespace), _Lease, body)
        if holder and holder != lease.spec.holder_identity:
            spec |= {"acquireTime": now, "leaseTransitions": lease.spec.lease_transitions + 1}
        body = {"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
        return await self._kube.send("PATCH", LEASES.path(*self._key), _Lease, body)

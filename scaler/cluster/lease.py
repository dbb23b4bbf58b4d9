"""Elects the leader, which is the one replica that answers KEDA, with a Kubernetes Lease.

The leader renews the Lease every 2 s, and stops leading 7 s after its last successful renewal.
Another replica takes over once it has seen the Lease unchanged for 10 s, so two replicas never lead
at once. Each replica measures these times on its own clock and ignores the times in the Lease, so
the clocks of the replicas need not agree.
"""

from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

import structlog

from scaler.clock import Clock
from scaler.cluster import wire
from scaler.cluster.kube import LEASES, KubeClient, KubeError
from scaler.plan.scaled_job import Key

_LEASE_DURATION_SECONDS = 10
_RENEW_DEADLINE_SECONDS = 7
_RENEW_INTERVAL_SECONDS = 2
_RETRY_SECONDS = 0.5

log = structlog.get_logger()


class _LeaseSpec(wire.Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int = _LEASE_DURATION_SECONDS
    lease_transitions: int = 0


class _LeaseObject(wire.Object, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()


class Lease:
    """One replica's part in the election. `identity` must differ between the replicas."""

    def __init__(self, kube: KubeClient, clock: Clock, key: Key, identity: str) -> None:
        self._kube = kube
        self._clock = clock
        self._key = key
        self._identity = identity
        self._last_known: _LeaseObject | None = None
        """The Lease as this replica last read or wrote it."""
        self._unchanged_since = 0.0
        """When a read last showed that the Lease had changed."""
        self._leader_until = 0.0
        self._last_error: str | None = None
        self.had_leader = False
        """Whether the Lease already existed, so that another leader may have answered KEDA."""

    @property
    def is_held(self) -> bool:
        """Whether this replica is the leader right now."""
        return self._clock.now() < self._leader_until

    @property
    def uid(self) -> str:
        """The Lease's uid, which identifies this installation and outlives its pods."""
        return self._last_known.metadata.uid if self._last_known else ""

    async def acquire(self) -> None:
        """Wait until this replica is the leader."""
        while not await self._try_to_hold(read_first=True):
            await self._clock.sleep(_RETRY_SECONDS)

    async def renew_until_lost(self) -> None:
        """Keep renewing the Lease, and return once it is lost."""
        renewed = True
        while self.is_held:
            await self._clock.sleep(self._seconds_until_renewal() if renewed else _RETRY_SECONDS)
            if not self.is_held:
                return
            renewed = await self._try_to_hold(read_first=not renewed)

    async def release(self) -> None:
        """Stop leading at once, and free the Lease so that the next leader need not wait."""
        self._leader_until = 0
        with suppress(KubeError):
            lease = await self._kube.get(LEASES.path(*self._key), _LeaseObject)
            if lease and lease.spec.holder_identity == self._identity:
                await self._write(lease, leader="")

    def _seconds_until_renewal(self) -> float:
        # The interval counts from when the last renewal was sent, so a slow renewal is followed
        # by the next at once.
        last_sent_at = self._leader_until - _RENEW_DEADLINE_SECONDS
        return last_sent_at + _RENEW_INTERVAL_SECONDS - self._clock.now()

    async def _try_to_hold(self, *, read_first: bool) -> bool:
        """Take or renew the Lease, and return whether this replica is then the leader.

        A renewal needs no read first. The write names the version that it replaces, so it fails if
        anybody else has changed the Lease.
        """
        try:
            lease = await self._read() if read_first else self._last_known
            # This goes by the last known Lease. If somebody deletes the Lease, its leader still
            # leads for a while, and must be waited for.
            last_known = self._last_known
            if last_known and last_known.spec.holder_identity not in (None, "", self._identity):
                self._leader_until = 0
                unchanged_seconds = self._clock.now() - self._unchanged_since
                if unchanged_seconds < last_known.spec.lease_duration_seconds:
                    return False
            sent_at = self._clock.now()
            self._last_known = await self._write(lease, leader=self._identity)
        except KubeError as error:
            self._log_failure(error, read_first=read_first)
            return False
        self._leader_until = sent_at + _RENEW_DEADLINE_SECONDS
        self._last_error = None
        return self.is_held

    async def _read(self) -> _LeaseObject | None:
        lease = await self._kube.get(LEASES.path(*self._key), _LeaseObject)
        if lease is None:
            return None
        self.had_leader = True
        if lease != self._last_known:
            self._last_known = lease
            self._unchanged_since = self._clock.now()
        return lease

    async def _write(self, lease: _LeaseObject | None, leader: str) -> _LeaseObject:
        """Put the leader's identity into the Lease. Create the Lease if `lease` is None."""
        now = datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {
            "holderIdentity": leader,
            "leaseDurationSeconds": _LEASE_DURATION_SECONDS,
            "renewTime": now,
        }
        if lease is None:
            body = {"metadata": {"name": self._key.name}, "spec": spec}
            path = LEASES.path(self._key.namespace)
            return await self._kube.send("POST", path, _LeaseObject, body)

        if leader and leader != lease.spec.holder_identity:
            spec["acquireTime"] = now
            spec["leaseTransitions"] = lease.spec.lease_transitions + 1
        body = {"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
        return await self._kube.send("PATCH", LEASES.path(*self._key), _LeaseObject, body)

    def _log_failure(self, error: KubeError, *, read_first: bool) -> None:
        """Log the error once, unless it only means that somebody else changed the Lease first."""
        was_changed = error.status == HTTPStatus.CONFLICT
        was_deleted = error.status == HTTPStatus.NOT_FOUND and not read_first
        if not was_changed and not was_deleted and error.message != self._last_error:
            log.warning("cannot take or renew the Lease", why=error.message)
        self._last_error = error.message

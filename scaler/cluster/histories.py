"""Reads and writes the ConfigMap with the learnt histories, without ever overwriting unseen data.

Every write names the version that it replaces, and a version is replaced only if this process could
read it. The ConfigMap is apart from `state.json`, so that no trouble with it costs more than a forecast.
"""

import asyncio
from collections.abc import Mapping

import structlog

from scaler.cluster import wire
from scaler.cluster.history_format import Unreadable, decode, encode
from scaler.cluster.kube import CONFIG_MAPS, Kube, KubeError
from scaler.failure import Failure
from scaler.plan.scaled_job import Key
from scaler.plan.warm.history import History
from scaler.text import quoted

DATA_KEY = "history.json"
_LARGE_BYTES = 2**18

log = structlog.get_logger()


class _ConfigMap(wire.Object, frozen=True):
    data: dict[str, str] = {}


class Histories:
    def __init__(self, kube: Kube, key: Key) -> None:
        self._kube = kube
        self._key = key
        self._version: str | None = None
        """The resourceVersion that was last read or written. None if there was no ConfigMap."""
        self._complaint: str | None = None

    async def read_changes(self) -> Mapping[str, History] | None:
        """Return the stored histories if they are new to this process, or None if unreadable."""
        try:
            found = await self._kube.get(CONFIG_MAPS.path(*self._key), _ConfigMap)
            version = found.metadata.resource_version if found else None
            text = found.data.get(DATA_KEY) if found else None
            histories, damaged = decode(text) if text and version != self._version else ({}, [])
        except KubeError as error:
            self._complain(f"cannot be read: {error}")
            return None
        except Unreadable as error:
            self._complain(
                f"{error}; it is left as it is, and nothing is saved until it is fixed or deleted"
            )
            return None
        self._version = version
        for key in damaged:
            self._complain(f"the entry of {quoted(key)} is damaged; its learning starts afresh")
        return histories

    async def write(self, histories: Mapping[str, History]) -> bool:
        """Replace what `read_changes` last saw. Return whether that worked."""
        is_large = sum(len(history.packed) for history in histories.values()) > _LARGE_BYTES
        text = await asyncio.to_thread(encode, histories) if is_large else encode(histories)
        if self._version is None:
            method, path = "POST", CONFIG_MAPS.path(self._key.namespace)
            metadata = {"name": self._key.name}
        else:
            method, path = "PATCH", CONFIG_MAPS.path(*self._key)
            metadata = {"resourceVersion": self._version}
        body = {"metadata": metadata, "data": {DATA_KEY: text}}
        try:
            written = await self._kube.send(method, path, wire.Object, body)
        except Failure as failure:
            self._complain(f"cannot be saved: {failure}")
            return False
        self._version = written.metadata.resource_version
        self._complaint = None
        return True

    def _complain(self, why: str) -> None:
        if why != self._complaint:
            log.warning("stored history", config_map=str(self._key), why=why)
        self._complaint = why

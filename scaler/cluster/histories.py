"""Reads and writes the ConfigMap with the build histories, from which spares are forecast.

A history takes weeks to learn, so the scaler never overwrites data that it has not read. Every
write names the version that it replaces, and a version is replaced only if this process could
decode it. The histories have a ConfigMap of their own, apart from `state.json`, so that trouble
with them costs no more than a forecast.
"""

import asyncio
from collections.abc import Mapping

import structlog

from scaler.cluster import wire
from scaler.cluster.history_format import UnreadableFileError, decode, encode, rough_size
from scaler.cluster.kube import CONFIG_MAPS, KubeClient, KubeError
from scaler.failure import Failure
from scaler.plan.scaled_job import Key
from scaler.plan.warm.history import History
from scaler.text import quoted

DATA_KEY = "history.json"
_ENCODE_IN_THREAD_BYTES = 256 * 1024
"""Histories of more than this are encoded in a thread, so that KEDA's calls are not held up."""

log = structlog.get_logger()


class HistoryStore:
    """The ConfigMap that holds `history.json`. Problems with it are logged and not raised."""

    def __init__(self, kube: KubeClient, key: Key) -> None:
        self._kube = kube
        self._key = key
        self._resource_version: str | None = None
        """The version that was last read or written, or None if there was no ConfigMap."""
        self._last_warning: str | None = None

    async def read_changes(self) -> Mapping[str, History] | None:
        """Return the stored histories, by ScaledJob, if they are new to this process.

        Return an empty mapping if the ConfigMap is missing, or is unchanged since this process
        last read or wrote it. Return None if the ConfigMap cannot be read.
        """
        try:
            config_map = await self._kube.get(CONFIG_MAPS.path(*self._key), wire.ConfigMap)
        except KubeError as error:
            self._warn(f"cannot be read: {error}")
            return None
        if config_map is None:
            self._resource_version = None
            return {}

        version = config_map.metadata.resource_version
        text = config_map.data.get(DATA_KEY)
        if not text or version == self._resource_version:
            self._resource_version = version
            return {}

        try:
            decoded = decode(text)
        except UnreadableFileError as error:
            self._warn(
                f"{error}; it is left as it is, and nothing is saved until it is fixed or deleted"
            )
            return None
        self._resource_version = version
        for key in decoded.damaged:
            self._warn(f"the entry of {quoted(key)} is damaged; its learning starts afresh")
        return decoded.histories

    async def write(self, histories: Mapping[str, History]) -> bool:
        """Replace the version that was last read or written. Return whether that worked."""
        total_bytes = sum(rough_size(history) for history in histories.values())
        if total_bytes > _ENCODE_IN_THREAD_BYTES:
            text = await asyncio.to_thread(encode, histories)
        else:
            text = encode(histories)

        if self._resource_version is None:
            method = "POST"
            path = CONFIG_MAPS.path(self._key.namespace)
            metadata = {"name": self._key.name}
        else:
            method = "PATCH"
            path = CONFIG_MAPS.path(*self._key)
            metadata = {"resourceVersion": self._resource_version}
        body = {"metadata": metadata, "data": {DATA_KEY: text}}
        try:
            written = await self._kube.send(method, path, wire.Object, body)
        except Failure as failure:
            self._warn(f"cannot be saved: {failure}")
            return False
        self._resource_version = written.metadata.resource_version
        self._last_warning = None
        return True

    def _warn(self, message: str) -> None:
        """Log the message, unless it repeats the last warning."""
        if message != self._last_warning:
            log.warning("stored history", config_map=str(self._key), why=message)
        self._last_warning = message

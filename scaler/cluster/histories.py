"""The histories of the ScaledJobs that learn their spares, in a ConfigMap of their own.

It is apart from `state.json`, so that no trouble with it costs more than a forecast.
"""

import asyncio
import zlib
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Annotated

import msgspec
import structlog
from msgspec import Meta, Struct

from scaler.cluster import wire
from scaler.cluster.kube import CONFIG_MAPS, Kube, KubeError
from scaler.plan.fleet import Key
from scaler.plan.warm.history import MOST_ARRIVALS, MOST_STARTS, History, pack

FORMAT = 1
DATA_KEY = "history.json"
MAX_BYTES = 900_000
"""Kubernetes refuses a ConfigMap of more than 1 MiB."""

_LARGE_BYTES = 2**18
_Time = Annotated[float, Meta(ge=0, lt=2**32)]

log = structlog.get_logger()


class _Stored(Struct, array_like=True):
    since: _Time
    newest: _Time
    starts: Annotated[
        tuple[Annotated[int, Meta(ge=0, lt=2**32)], ...], Meta(max_length=MOST_STARTS)
    ]
    gaps: bytes
    """The seconds from each arrival to the next, as compressed JSON."""


class _File(Struct, rename="camel"):
    format: int
    scaled_jobs: dict[str, msgspec.Raw] = {}


class _ConfigMap(wire.Object, frozen=True):
    data: dict[str, str] = {}


class NewerFormat(ValueError):
    pass


def encode(histories: Mapping[str, History]) -> str:
    """Each gets an equal part of the room that smaller ones leave, and loses its oldest builds to fit."""
    left, stored = MAX_BYTES - 100, {}
    for number, (key, history) in enumerate(
        sorted(histories.items(), key=lambda i: len(i[1].packed))
    ):
        room, kept = left // (len(histories) - number) - len(key) - 4, history
        if len(history.arrivals) > 2 * room > 0:
            # A build takes about a byte, and compressing all that cannot fit would take long.
            kept = history.from_time(history.arrivals[-2 * room])
        while len(entry := _encode_one(kept)) > room and kept.packed:
            fitting = int(len(kept.arrivals) * 0.9 * room / len(entry))
            kept = kept.from_time(kept.arrivals[-fitting] + 1 if fitting > 0 else kept.newest + 1)
        if len(entry) <= room:
            stored[key] = msgspec.Raw(entry)
            left -= len(entry) + len(key) + 4
    return msgspec.json.encode(_File(FORMAT, stored)).decode()


def _encode_one(history: History) -> bytes:
    gaps = [later - earlier for earlier, later in pairwise([0, *history.arrivals])]
    starts, packed = tuple(map(round, history.starts)), zlib.compress(msgspec.json.encode(gaps))
    return msgspec.json.encode(_Stored(history.since, history.newest, starts, packed))


def decode(text: str) -> dict[str, History]:
    try:
        file = msgspec.json.decode(text, type=_File)
        if file.format > FORMAT:
            raise NewerFormat(f"has format {file.format}, and this version reads up to {FORMAT}")
        return {key: _decode_one(raw) for key, raw in file.scaled_jobs.items()}
    except (msgspec.DecodeError, zlib.error, OverflowError) as error:
        raise ValueError(f"is damaged ({error})") from None


def _decode_one(raw: msgspec.Raw) -> History:
    stored = msgspec.json.decode(raw, type=_Stored)
    text = zlib.decompressobj().decompress(stored.gaps, 12 * MOST_ARRIVALS)
    gaps = msgspec.json.decode(text, type=list[Annotated[int, Meta(ge=0)]])
    return History(stored.since, pack(list(accumulate(gaps))), stored.newest, stored.starts)


class Histories:
    def __init__(self, kube: Kube, key: Key) -> None:
        self._kube = kube
        self._key = key
        self._exists = False
        self._complaint: str | None = None
        self.stored: Mapping[str, History] | None = None
        """None until it has been read. Nothing is written before."""

    async def load(self) -> None:
        try:
            found = await self._kube.get(CONFIG_MAPS.path(*self._key), _ConfigMap)
            self._exists = found is not None
            self.stored = decode(found.data.get(DATA_KEY, "")) if found else {}
        except (KubeError, NewerFormat) as error:
            self._complain(f"{error}; it is left as it is")
        except ValueError as error:
            self._complain(f"{error}; the learning starts afresh")
            self.stored = {}

    async def save(self, histories: Mapping[str, History]) -> None:
        if self.stored is None or histories == self.stored:
            return
        is_large = sum(len(each.packed) for each in histories.values()) > _LARGE_BYTES
        text = await asyncio.to_thread(encode, histories) if is_large else encode(histories)
        body = {"metadata": {"name": self._key.name}, "data": {DATA_KEY: text}}
        method, name = ("PATCH", self._key.name) if self._exists else ("POST", None)
        try:
            await self._kube.send(
                method, CONFIG_MAPS.path(self._key.namespace, name), wire.Wire, body
            )
        except KubeError as error:
            self._exists = {404: False, 409: True}.get(error.status, self._exists)
            self._complain(f"cannot be saved: {error}")
        else:
            self.stored, self._exists, self._complaint = dict(histories), True, None

    def _complain(self, why: str) -> None:
        if why != self._complaint:
            log.warning("stored history", config_map=str(self._key), why=why)
        self._complaint = why

"""Turns the learnt histories into the text of `history.json`, and back.

The text must fit into a ConfigMap, and must stay readable after a rollback. Release 0.1.0 can
overwrite a file of a newer format, but it ignores additional items at the end of an entry. So new
fields go there, and the format stays 1.
"""

import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from scaler.plan.warm.history import MOST_ARRIVALS, MOST_STARTS, History, pack

FORMAT = 1
MAX_BYTES = 900_000
"""Kubernetes refuses a ConfigMap of more than 1 MiB."""

_Time = Annotated[float, Meta(ge=0, lt=2**32)]


class _Entry(Struct, array_like=True):
    since: _Time
    newest: _Time
    starts: Annotated[
        tuple[Annotated[int, Meta(ge=0, lt=2**32)], ...], Meta(max_length=MOST_STARTS)
    ]
    arrivals: bytes
    # Release 0.1.0 writes only the items above.
    last_read_at: _Time | None = None
    unobserved: bytes = b""


class _Header(Struct):
    """The only part that every format has in common."""

    format: int


class _File(_Header, rename="camel"):
    scaled_jobs: dict[str, msgspec.Raw] = {}


class Unreadable(Exception):
    """The file as a whole is damaged, or is of a newer format."""


class Decoded(NamedTuple):
    histories: dict[str, History]
    damaged: list[str]
    """The ScaledJobs whose entries could not be read."""


def encode(histories: Mapping[str, History]) -> str:
    """Small histories are stored whole. Large ones share the rest, and lose their oldest builds."""
    left = MAX_BYTES - 100
    stored = {}
    smallest_first = sorted(histories.items(), key=lambda item: len(item[1].packed))
    for number, (key, history) in enumerate(smallest_first):
        room = left // (len(histories) - number) - len(key) - 4
        kept = history
        if len(history.arrivals) > 2 * room > 0:
            # A build takes about a byte, and compressing all that cannot fit would take long.
            kept = history.from_time(history.arrivals[-2 * room])
        while len(entry := _encode_entry(kept)) > room and kept.packed:
            fitting = int(len(kept.arrivals) * 0.9 * room / len(entry))
            kept = kept.from_time(kept.arrivals[-fitting] + 1 if fitting > 0 else kept.newest + 1)
        if len(entry) <= room:
            stored[key] = msgspec.Raw(entry)
            left -= len(entry) + len(key) + 4
    return msgspec.json.encode(_File(FORMAT, stored)).decode()


def decode(text: str) -> Decoded:
    try:
        version = msgspec.json.decode(text, type=_Header).format
        if version != FORMAT:
            raise Unreadable(f"has format {version}, and this version reads only format {FORMAT}")
        file = msgspec.json.decode(text, type=_File)
    except msgspec.DecodeError as error:
        raise Unreadable(f"is damaged ({error})") from None

    decoded = Decoded({}, [])
    for key, entry in file.scaled_jobs.items():
        try:
            decoded.histories[key] = _decode_entry(entry)
        except (msgspec.DecodeError, zlib.error, OverflowError):
            decoded.damaged.append(key)
    return decoded


def _encode_entry(history: History) -> bytes:
    entry = _Entry(
        since=history.since,
        newest=history.newest,
        starts=tuple(map(round, history.starts)),
        arrivals=_compress(history.arrivals),
        last_read_at=history.last_read_at,
        unobserved=_compress(history.unobserved) if history.unobserved else b"",
    )
    return msgspec.json.encode(entry)


def _decode_entry(raw: msgspec.Raw) -> History:
    entry = msgspec.json.decode(raw, type=_Entry)
    return History(
        since=entry.since,
        packed=_decompress(entry.arrivals),
        newest=entry.newest,
        starts=entry.starts,
        # In an entry of release 0.1.0, the last build is the last sign that the pool was read.
        last_read_at=entry.newest if entry.last_read_at is None else entry.last_read_at,
        packed_unobserved=_decompress(entry.unobserved) if entry.unobserved else b"",
    )


def _compress(times: Sequence[int]) -> bytes:
    """Times are stored as the seconds from each to the next, in compressed JSON."""
    gaps = [later - earlier for earlier, later in pairwise([0, *times])]
    return zlib.compress(msgspec.json.encode(gaps))


def _decompress(compressed: bytes) -> bytes:
    text = zlib.decompressobj().decompress(compressed, 12 * MOST_ARRIVALS)
    gaps = msgspec.json.decode(text, type=list[Annotated[int, Meta(ge=0)]])
    return pack(accumulate(gaps))

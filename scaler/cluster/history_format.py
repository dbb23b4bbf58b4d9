"""Turns the build histories into the text of `history.json`, and back.

The text must fit into a ConfigMap, and must stay readable after a rollback. Release 0.1.0 can
overwrite a file of a newer format, but it ignores additional items at the end of an entry. So new
fields go at the end of an entry, and the format stays 1.
"""

import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from scaler.plan.next_stage.followers import MAX_STEPS, RUNS_KEPT, RunsByStep, StepRun, latest_steps
from scaler.plan.warm.history import MAX_ARRIVALS, MAX_START_TIMES, History, pack

FORMAT = 1
MAX_BYTES = 900_000
"""The limit for the whole text. Kubernetes refuses a ConfigMap of more than 1 MiB."""

_ENVELOPE_BYTES = 100
"""Reserved for the JSON around the entries."""
_KEY_PUNCTUATION_BYTES = len('"":,')
_ROUGH_BYTES_PER_RUN = 20
_MAX_DECOMPRESSED_BYTES = 12 * MAX_ARRIVALS
"""A time has at most ten digits and a comma, so only a damaged entry expands to more than this."""
_MAX_DECOMPRESSED_FOLLOWERS_BYTES = 50 * RUNS_KEPT * MAX_STEPS
"""A run has three numbers, so only a damaged record of followers expands to more than this."""

_NO_BYTES = msgspec.Raw(b'""')

_DAMAGE = (msgspec.DecodeError, zlib.error, OverflowError)
"""What the decoding of a damaged entry can raise."""

_Timestamp = Annotated[float, Meta(ge=0, lt=2**32)]
_Seconds = Annotated[int, Meta(ge=0, lt=2**32)]
_StepRuns = Annotated[tuple[StepRun, ...], Meta(min_length=1, max_length=RUNS_KEPT)]


class _Entry(Struct, array_like=True):
    """One ScaledJob's `History`, as a JSON array. The order of the fields is part of the format."""

    since: _Timestamp
    newest: _Timestamp
    starts: Annotated[tuple[_Seconds, ...], Meta(max_length=MAX_START_TIMES)]
    arrivals: bytes
    # Release 0.1.0 writes only the fields above.
    last_read_at: _Timestamp | None = None
    unobserved: bytes = b""
    # These two hold bytes too. They are decoded apart, so that damage to them spoils nothing else.
    foreseen: msgspec.Raw = _NO_BYTES
    followers: msgspec.Raw = _NO_BYTES


class _Header(Struct):
    """The only part that every format has in common."""

    format: int


class _File(_Header, rename="camel"):
    scaled_jobs: dict[str, msgspec.Raw] = {}
    """The entries are decoded one by one, so that a damaged entry does not spoil the others."""


class UnreadableFileError(Exception):
    """The file as a whole is damaged, or is of a newer format."""


class Decoded(NamedTuple):
    histories: dict[str, History]
    damaged: list[str]
    """The ScaledJobs whose entries could not be read."""


def encode(histories: Mapping[str, History]) -> str:
    """Return the text of `history.json`, which is never longer than MAX_BYTES.

    Small histories are stored whole. Large histories share the remaining space equally, and lose
    their oldest builds. For example, histories of 100, 500 and 600 kB get about 100, 400 and 400.
    """
    bytes_left = MAX_BYTES - _ENVELOPE_BYTES
    entries = {}
    smallest_first = sorted(histories, key=lambda key: rough_size(histories[key]))
    for index, key in enumerate(smallest_first):
        histories_left = len(histories) - index
        key_bytes = len(key) + _KEY_PUNCTUATION_BYTES
        max_entry_bytes = bytes_left // histories_left - key_bytes
        entry = _encode_to_fit(histories[key], max_entry_bytes)
        if entry is not None:
            entries[key] = msgspec.Raw(entry)
            bytes_left -= key_bytes + len(entry)
    return msgspec.json.encode(_File(FORMAT, entries)).decode()


def rough_size(history: History) -> int:
    """Return a number of bytes that grows with the history's entry, without encoding the history."""
    run_count = sum(len(runs) for runs in history.followers.values())
    return len(history.packed) + _ROUGH_BYTES_PER_RUN * run_count


def decode(text: str) -> Decoded:
    """Return the histories in the text. Raise UnreadableFileError if the file cannot be used."""
    try:
        stored_format = msgspec.json.decode(text, type=_Header).format
        if stored_format != FORMAT:
            raise UnreadableFileError(
                f"has format {stored_format}, and this version reads only format {FORMAT}"
            )
        file = msgspec.json.decode(text, type=_File)
    except msgspec.DecodeError as error:
        raise UnreadableFileError(f"is damaged ({error})") from None

    histories = {}
    damaged = []
    for key, entry in file.scaled_jobs.items():
        try:
            histories[key] = _decode_entry(entry)
        except _DAMAGE:
            damaged.append(key)
    return Decoded(histories, damaged)


def _encode_to_fit(history: History, max_bytes: int) -> bytes | None:
    """Drop the oldest builds until the entry fits. Return None if even an empty entry does not."""
    # Followers are learnt again in three runs, and builds only in weeks. So if the space is short,
    # the followers get less than half of it. They grow by a third when they are written as base64.
    while history.followers and len(_compress_followers(history.followers)) > max_bytes / 3:
        fewer_steps = latest_steps(history.followers, len(history.followers) // 2)
        history = replace(history, followers=fewer_steps)

    # A build takes about one byte, so more than two builds a byte will not fit. Drop those at
    # once, because compressing them would take long.
    max_builds = 2 * max_bytes
    if 0 < max_builds < len(history.arrivals):
        history = history.without_builds_before(history.arrivals[-max_builds])

    entry = _encode_entry(history)
    while len(entry) > max_bytes:
        if not history.packed:
            return None
        # The size is only roughly proportional to the number of builds, so aim 10% lower.
        builds_to_keep = int(len(history.arrivals) * 0.9 * max_bytes / len(entry))
        if builds_to_keep > 0:
            last_dropped_at: float = history.arrivals[-builds_to_keep]
        else:
            last_dropped_at = history.newest
        history = history.without_builds_before(last_dropped_at + 1)
        entry = _encode_entry(history)
    return entry


def _encode_entry(history: History) -> bytes:
    entry = _Entry(
        since=history.since,
        newest=history.newest,
        starts=tuple(round(seconds) for seconds in history.starts),
        arrivals=_compress(history.arrivals),
        last_read_at=history.last_read_at,
        unobserved=_compress(history.unobserved) if history.unobserved else b"",
        foreseen=_as_json(_compress(history.foreseen)) if history.foreseen else _NO_BYTES,
        followers=_as_json(_compress_followers(history.followers))
        if history.followers
        else _NO_BYTES,
    )
    return msgspec.json.encode(entry)


def _decode_entry(raw: msgspec.Raw) -> History:
    entry = msgspec.json.decode(raw, type=_Entry)
    last_read_at = entry.last_read_at
    if last_read_at is None:
        # In an entry of release 0.1.0, the last build is the last sign that the pool was read.
        last_read_at = entry.newest
    history = History(
        since=entry.since,
        packed=_decompress(entry.arrivals),
        newest=entry.newest,
        starts=entry.starts,
        last_read_at=last_read_at,
        packed_unobserved=_decompress(entry.unobserved) if entry.unobserved else b"",
    )
    try:
        stored_foreseen = msgspec.json.decode(entry.foreseen, type=bytes)
        stored_followers = msgspec.json.decode(entry.followers, type=bytes)
        foreseen = _decompress(stored_foreseen) if stored_foreseen else b""
        followers = _decompress_followers(stored_followers) if stored_followers else {}
    except _DAMAGE:
        # What `prewarmNextStage` has learnt is soon learnt again, so the builds are kept without it.
        return history
    return replace(history, packed_foreseen=foreseen, followers=followers)


def _as_json(data: bytes) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(data))


def _compress(times: Sequence[int]) -> bytes:
    """Return the gaps between the times as compressed JSON: 100, 130, 135 becomes [100,30,5]."""
    gaps = [later - earlier for earlier, later in pairwise([0, *times])]
    return zlib.compress(msgspec.json.encode(gaps))


def _decompress(compressed: bytes) -> bytes:
    """Undo `_compress`, and return the times packed as `History` holds them."""
    text = zlib.decompressobj().decompress(compressed, _MAX_DECOMPRESSED_BYTES)
    gaps = msgspec.json.decode(text, type=list[Annotated[int, Meta(ge=0)]])
    return pack(accumulate(gaps))


def _compress_followers(followers: RunsByStep) -> bytes:
    return zlib.compress(msgspec.json.encode(followers))


def _decompress_followers(compressed: bytes) -> RunsByStep:
    text = zlib.decompressobj().decompress(compressed, _MAX_DECOMPRESSED_FOLLOWERS_BYTES)
    return msgspec.json.decode(text, type=dict[str, _StepRuns])

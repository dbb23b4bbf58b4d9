"""The builds that a pool has run, for `history`."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct

from scaler.sources.job_requests import cut_off


class Run(Struct, rename="camel", gc=False):
    """A job request that has had an agent. One that was cancelled while it waited has not."""

    request_id: int
    queue_time: datetime
    assign_time: datetime
    finish_time: datetime | None = None
    demands: tuple[str, ...] | None = None


class Finished(NamedTuple):
    queued: float
    seconds: float
    waited: float
    demands: tuple[str, ...]


class _Reply(Struct):
    value: list[msgspec.Raw]


def parse_runs(body: bytes | bytearray) -> list[Run]:
    runs = []
    try:
        for row in msgspec.json.decode(body, type=_Reply).value:
            with suppress(msgspec.ValidationError):
                runs.append(msgspec.json.decode(row, type=Run))
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise cut_off() from None
    return runs


class Follower:
    """Gives each build once. Azure may forget one with its agent, so one that vanishes has finished too."""

    def __init__(self) -> None:
        self._running: dict[int, Run] = {}
        self._given: set[int] = set()

    def new(self, runs: Sequence[Run], now: float) -> list[Finished]:
        shown = {run.request_id: run for run in runs}
        vanished = [run for number, run in self._running.items() if number not in shown]
        ended = [run for run in shown.values() if run.finish_time] + vanished
        fresh = [run for run in ended if run.request_id not in self._given]
        self._given.update(run.request_id for run in fresh)
        self._running = {number: run for number, run in shown.items() if not run.finish_time}
        return sorted(_finished(run, now) for run in fresh)


def _finished(run: Run, now: float) -> Finished:
    queued, assigned = run.queue_time.timestamp(), run.assign_time.timestamp()
    ended = run.finish_time.timestamp() if run.finish_time else now
    demands = tuple(
        each for each in run.demands or () if not each.casefold().startswith("agent.version ")
    )
    return Finished(queued, max(0, ended - assigned), max(0, assigned - queued), demands)

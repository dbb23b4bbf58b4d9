"""This module collects the builds that a pool has run, for the `history` command.

Azure keeps only a pool's most recent builds, so `history --follow` reads the list again and again.
The lists overlap, and `Follower` makes sure that each build is reported once.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from matchers.demands import without_agent_version
from scaler.plan.reading import Origin
from scaler.sources.job_requests import RequestOfRun, malformed_reply, split_rows


class AssignedBuild(RequestOfRun, rename="camel", gc=False):
    """A build that has been given to an agent. It is running or has finished."""

    request_id: int
    queue_time: datetime
    assign_time: datetime
    finish_time: datetime | None = None
    demands: tuple[str, ...] | None = None


class HistoryRow(NamedTuple):
    """A finished build, with the fields that `history` writes."""

    queued_at: float
    run_seconds: float
    waited_seconds: float
    demands: tuple[str, ...]
    origin: Origin | None


def parse_assigned_builds(body: bytes | bytearray) -> list[AssignedBuild]:
    """Return the builds in a list of job requests that have had an agent.

    A build that is waiting, or was cancelled while it waited, has no `assignTime`. Its row does not
    decode and is left out.
    """
    builds = []
    for row in split_rows(body):
        try:
            builds.append(msgspec.json.decode(row, type=AssignedBuild))
        except msgspec.ValidationError:
            continue
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise malformed_reply() from None
    return builds


class Follower:
    """Picks the newly finished builds out of successive lists of a pool's builds."""

    def __init__(self) -> None:
        self._running: dict[int, AssignedBuild] = {}
        self._reported_ids: set[int] = set()

    def newly_finished(self, builds: Sequence[AssignedBuild], now: float) -> list[HistoryRow]:
        """Return the finished builds that no earlier call has returned, oldest first."""
        listed = {build.request_id: build for build in builds}
        finished = [build for build in listed.values() if build.finish_time]
        # Azure may forget a build when its agent is deleted. A running build that disappears from
        # the list has therefore finished too.
        finished += [build for build in self._running.values() if build.request_id not in listed]

        unreported = [build for build in finished if build.request_id not in self._reported_ids]
        self._reported_ids.update(build.request_id for build in unreported)
        self._running = {
            build.request_id: build for build in listed.values() if not build.finish_time
        }
        rows = [_history_row(build, now) for build in unreported]
        return sorted(rows, key=lambda row: (row.queued_at, row.run_seconds))


def _history_row(build: AssignedBuild, now: float) -> HistoryRow:
    queued_at = build.queue_time.timestamp()
    assigned_at = build.assign_time.timestamp()
    finished_at = build.finish_time.timestamp() if build.finish_time else now
    demands = without_agent_version(build.demands or ())
    return HistoryRow(
        queued_at=queued_at,
        run_seconds=max(0, finished_at - assigned_at),
        waited_seconds=max(0, assigned_at - queued_at),
        demands=demands,
        origin=build.origin,
    )

"""Reads Azure's own list of job requests, from the `jobrequests` route or a CSV file made from it.

Unlike the file that `history` writes, this list also has builds that are unfinished or were
cancelled. If several exports were put together, it has some builds more than once.
"""

import re
from collections import Counter
from functools import lru_cache

import msgspec

from scaler.plan.reading import Origin
from scaler.replay.builds import Build, BuildFile
from scaler.replay.exports.demands import notes_on_demands, read_exported_demands
from scaler.replay.exports.kinds import POOL_COLUMNS, START_COLUMNS, TIME_COLUMNS, USE_HISTORY
from scaler.replay.exports.records import Record, Table
from scaler.replay.exports.times import TimeReader
from scaler.text import counted, listed, quoted

_MAX_CLOCK_SKEW_SECONDS = 60
"""A build's times may be this far out of order. A change to winter time puts them an hour out."""

_TIME_WITH_SECONDS = re.compile(r":[0-9]{2}:[0-9]{2}")
_ID_IN_POWERSHELL_OBJECT = re.compile(r"(?:^@\{|; )id=([0-9]+)[;}]")
_AZURE_NAMES = {column: column.replace("time", "Time") for column in TIME_COLUMNS}


class _Definition(msgspec.Struct):
    id: int


def read_job_requests(table: Table) -> BuildFile:
    all_records = [(place, _without_empty_cells(record)) for place, record in table.records()]
    _require_one_pool([record for _, record in all_records])
    records = _without_repeats(all_records)

    time_cells = [record.get(column, "") for _, record in records for column in TIME_COLUMNS]
    _require_seconds(time_cells)
    times = TimeReader(time_cells)

    builds = []
    left_out: Counter[str] = Counter()
    for place, record in records:
        try:
            queued = times.read("queueTime", record.get("queuetime", ""))
            if reason := _reason_to_leave_out(record):
                left_out[reason] += 1
            else:
                builds.append(_parse_build(record, queued, times))
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
    if left_out and not builds:
        raise ValueError(
            f"has only unfinished or cancelled builds, like a snapshot of the queue; {USE_HISTORY}"
        )

    notes = [
        f"{counted(count, f'{reason} build')} {'was' if count == 1 else 'were'} left out."
        for reason, count in sorted(left_out.items())
    ]
    if repeats := len(all_records) - len(records):
        notes.append(
            f"The file has {counted(repeats, 'repeated row')}, and each build was counted once. "
            "If it was put together from snapshots, it may lack builds that ran between them."
        )
    if "requestid" not in table.columns and (equal := len(builds) - len(set(builds))):
        notes.append(
            f"The file has {counted(equal, 'row')} with the times of another row, and no column "
            "requestId to tell a repeated build from a parallel one. Every row was counted."
        )
    notes += times.notes()
    notes += _notes_on_demands(table, [record for _, record in records])
    return BuildFile(builds, notes)


def _notes_on_demands(table: Table, records: list[Record]) -> list[str]:
    if "demands" not in table.columns:
        return ["The file has no column demands, so every build was replayed without demands."]
    cells = (record.get("demands", "") for record in records if not _reason_to_leave_out(record))
    # A JSON list leaves no doubt about where a demand ends.
    return notes_on_demands(cell for cell in cells if not cell.startswith("["))


def _require_seconds(time_cells: list[str]) -> None:
    clock_times = [cell for cell in time_cells if ":" in cell]
    if clock_times and not any(map(_TIME_WITH_SECONDS.search, clock_times)):
        raise ValueError(
            "has times without seconds, as a spreadsheet saves them, so waits and run times are "
            f"unknown; use the file as it was exported, or {USE_HISTORY}"
        )


def _without_empty_cells(record: Record) -> Record:
    """jq writes `null` for a missing field when it puts the field into a string."""
    return {column: cell for column, cell in record.items() if cell not in ("", "null")}


def _require_one_pool(records: list[Record]) -> None:
    for column in POOL_COLUMNS:
        pools = sorted({record[column] for record in records if column in record})
        if len(pools) > 1:
            raise ValueError(
                f"has the builds of several pools ({listed(pools)}), and a replay is of one pool; "
                f"keep the rows of one, or {USE_HISTORY}"
            )


def _without_repeats(records: list[tuple[str, Record]]) -> list[tuple[str, Record]]:
    """Keep one record of each build: the first that shows it as finished, or else the last."""
    by_id: dict[str, tuple[str, Record]] = {}
    for place, record in records:
        request_id = record.get("requestid", place)
        earlier_place, earlier = by_id.get(request_id, (place, record))
        if earlier.get("queuetime") != record.get("queuetime"):
            raise ValueError(
                f"{place}: has the requestId {quoted(request_id)} of {earlier_place}, but another "
                f"queueTime; use the file as it was exported, or {USE_HISTORY}"
            )
        if request_id not in by_id or "finishtime" not in earlier:
            by_id[request_id] = (place, record)
    return list(by_id.values())


def _reason_to_leave_out(record: Record) -> str | None:
    if record.get("result", "").casefold() in ("canceled", "cancelled"):
        return "cancelled"
    if "finishtime" not in record:
        return "unfinished"
    # An export may lack the result, but only a cancelled build finishes without an agent.
    if record.keys().isdisjoint(START_COLUMNS):
        return "cancelled"
    return None


def _parse_build(record: Record, queued: float, times: TimeReader) -> Build:
    start_column = next(column for column in START_COLUMNS if column in record)
    started = times.read(_AZURE_NAMES[start_column], record[start_column])
    finished = times.read("finishTime", record["finishtime"])
    if min(started - queued, finished - started) < -_MAX_CLOCK_SKEW_SECONDS:
        raise ValueError(
            f"queueTime, {_AZURE_NAMES[start_column]} and finishTime are not in this order; "
            "export the times in UTC, such as 2026-01-05T08:30:00Z"
        )
    return Build(
        queued=queued,
        seconds=max(0, finished - started),
        waited=max(0, started - queued),
        demands=read_exported_demands(record.get("demands", "")),
        origin=_parse_origin(record),
    )


def _parse_origin(record: Record) -> Origin | None:
    """Return None unless the record has the ids of the build's pipeline, run and job."""
    definition_id = record.get("definitionid") or _definition_id(record.get("definition", ""))
    if not definition_id or "planid" not in record or "jobid" not in record:
        return None
    # Pipelines are numbered separately in each project, and for builds and for releases.
    pipeline = f"{record.get('scopeid', '')}/{record.get('plantype', '')}/{definition_id}"
    return Origin(pipeline, record["planid"], record["jobid"])


@lru_cache(maxsize=1024)
def _definition_id(cell: str) -> str | None:
    """Find the id in `{"id": 8, "name": "ci"}`, or in `@{id=8; name=ci}` from PowerShell."""
    if match := _ID_IN_POWERSHELL_OBJECT.search(cell):
        return match[1]
    try:
        return str(msgspec.json.decode(cell, type=_Definition).id)
    except (ValueError, RecursionError):
        return None

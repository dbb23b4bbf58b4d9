"""Tells from its columns what a file holds, and refuses the kinds that cannot give a right answer.

A replay needs one row for each job that asked the pool for an agent. Azure has other lists that look
much the same. A list of runs, for example, has one row for a run of twenty jobs.
"""

from scaler.replay.builds import COLUMNS

USE_HISTORY = "get the pool's builds with `keda-azure-scaler history`"

START_COLUMNS = ("assigntime", "receivetime")
"""When a build got its agent, best first. The agent receives a build seconds after it is assigned."""
TIME_COLUMNS = ("queuetime", *START_COLUMNS, "finishtime")
POOL_COLUMNS = ("poolid", "poolname")
_ORIGIN_COLUMNS = ("scopeid", "plantype", "definition", "definitionid", "planid", "jobid")
AZURE_COLUMNS = frozenset(
    [*TIME_COLUMNS, *POOL_COLUMNS, *_ORIGIN_COLUMNS, "requestid", "result", "demands"]
)

_SNAPSHOT_PREFIXES = ("snapshot", "sampl", "timestamp", "timegenerated", "polled", "captured")
_RUN_COLUMNS = frozenset(["buildnumber", "pipelinerunid", "runnumber", "runid", "finisheddate"])


def is_from_history(columns: frozenset[str]) -> bool:
    """Return whether these are the columns that `history` writes."""
    return {"queued", "seconds"} <= columns


def used_columns(columns: frozenset[str]) -> frozenset[str]:
    """Return the columns that are read from this kind of file. The others may hold anything."""
    return frozenset(COLUMNS) if is_from_history(columns) else AZURE_COLUMNS


def is_usable(columns: frozenset[str]) -> bool:
    return is_from_history(columns) or _is_job_requests(columns)


def require_usable(columns: frozenset[str]) -> None:
    """Raise ValueError, saying what the file is, unless its builds can be read."""
    if not is_usable(columns):
        raise ValueError(f"{_describe_unusable(columns)}; {USE_HISTORY}")


def _is_job_requests(columns: frozenset[str]) -> bool:
    # Snapshots list a build many times, and only its id tells it from a parallel build.
    if _has_time_of_snapshot(columns) and "requestid" not in columns:
        return False
    return {"queuetime", "finishtime"} <= columns and not columns.isdisjoint(START_COLUMNS)


def _has_time_of_snapshot(columns: frozenset[str]) -> bool:
    return any(column.startswith(_SNAPSHOT_PREFIXES) for column in columns)


def _describe_unusable(columns: frozenset[str]) -> str:
    if _has_time_of_snapshot(columns) or {"queued", "running"} <= columns:
        return (
            "looks like periodic snapshots of a pool, which miss the builds between two snapshots"
        )
    if "records" in columns or "workername" in columns:
        return "looks like the timeline of a run, which does not say when its jobs were queued"
    if {"requestid", "queuetime"} <= columns:
        return (
            "is a list of job requests without assignTime or finishTime, such as a snapshot of the "
            "queue, or a file from Export-Csv without Select-Object"
        )
    if not columns.isdisjoint(_RUN_COLUMNS) or {"queuetime", "starttime"} <= columns:
        return (
            "looks like a list of whole runs, which does not show the jobs that each need an agent"
        )
    if {"version", "enabled", "status"} <= columns:
        return "looks like a list of agents, not of builds"
    return (
        "has no heading with the columns queued and seconds, "
        "or with queueTime, assignTime and finishTime"
    )

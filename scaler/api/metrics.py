"""The status as Prometheus series. They are built anew for each scrape, so none outlives its ScaledJob.

The lines are written here: prometheus_client needs a second for those of a thousand ScaledJobs.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, TypeAlias, TypeVar

from msgspec.structs import asdict

from scaler.api.series import OF_DECISION, OF_REPORT, OF_SPARES, OF_TALLY
from scaler.control.report import Report, Status
from scaler.plan.account.tally import WAIT_BOUNDS, Tally
from scaler.plan.policy import ONE
from scaler.plan.scaled_object_waits import BuildWaits

_PREFIX = "keda_azure_scaler_"
_ESCAPES = {ord("\\"): r"\\", ord('"'): r"\"", ord("\n"): r"\n"}

T = TypeVar("T")
Samples: TypeAlias = Iterable[tuple[str, float | None]]
"""Labels as text, each with its value. One without a value is left out."""


def _labels(**values: str) -> str:
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in values.items())


def _family(name: str, meaning: str, samples: Samples) -> Iterator[str]:
    yield from _heading(name, meaning, "counter" if name.endswith("_total") else "gauge")
    for labels, value in samples:
        if value is not None:
            series = f"{name}{{{labels}}}" if labels else name
            yield f"{_PREFIX}{series} {float(value)}\n"


def _heading(name: str, meaning: str, kind: str) -> Iterator[str]:
    yield f"# HELP {_PREFIX}{name} {meaning}\n# TYPE {_PREFIX}{name} {kind}\n"


def lines(status: Status) -> Iterator[str]:
    yield from _family(
        "answering", "1 while this replica answers KEDA.", [("", status.not_answering is None)]
    )
    yield from _family(
        "state_problem",
        "1 while the stored state cannot be read or saved.",
        [("", status.state_problem is not None)],
    )
    counts = Counter({pool: 0 for report in status.scaled_jobs for pool in report.pools})
    for entry in status.unmatched:
        counts[entry.pool] += len(entry.jobs)
    yield from _family(
        "unmatched_jobs",
        "Waiting builds that no trigger matches.",
        ((_labels(pool=pool), count) for pool, count in counts.items()),
    )
    yield from _family(
        "namespace_problem",
        "1 while a namespace cannot be watched.",
        ((_labels(scaledjob_namespace=name), 1) for name in status.namespace_problems),
    )
    reports = {
        _labels(scaledjob=r.name, scaledjob_namespace=r.namespace): r for r in status.scaled_jobs
    }
    yield from _scaled_jobs(reports, status.now)
    yield from _shares(status)


def _scaled_jobs(reports: dict[str, Report], now: float) -> Iterator[str]:
    decisions = {labels: r.decision for labels, r in reports.items() if r.decision}
    spares = {labels: each.spares for labels, each in decisions.items() if each.spares}
    tallies = {labels: r.tally for labels, r in reports.items() if r.tally}
    of_builds = {labels: each for labels, each in tallies.items() if reports[labels].pools}
    yield from _table(OF_REPORT, reports)
    yield from _table(OF_DECISION, decisions)
    yield from _table(OF_SPARES, spares)
    yield from _table(OF_TALLY, of_builds)
    yield from _family(
        "oldest_item_age_seconds",
        "Wait of the oldest waiting build.",
        (
            (k, max(0, now - d.oldest_queued_at))
            for k, d in decisions.items()
            if d.oldest_queued_at is not None
        ),
    )
    yield from _family(
        "items",
        "Messages or builds, by state.",
        _by_state(
            (k, {"waiting": d.waiting, "in_progress": d.in_progress}) for k, d in decisions.items()
        ),
    )
    yield from _family(
        "jobs",
        "Unfinished Jobs, by state.",
        _by_state((k, asdict(d.jobs)) for k, d in decisions.items() if d.jobs),
    )
    yield from _family(
        "new_jobs_total",
        "Jobs that KEDA has created.",
        ((k, t.new_jobs) for k, t in tallies.items()),
    )
    yield from _family(
        "job_seconds_total",
        "Time that Jobs have spent, by state.",
        _by_state((k, t.job_seconds) for k, t in tallies.items()),
    )
    of_scaled_objects = {labels: r.build_waits for labels, r in reports.items() if r.build_waits}
    yield from _waits({**of_builds, **of_scaled_objects})


def _table(
    table: Mapping[str, tuple[str, Callable[[T], float | None]]], rows: Mapping[str, T]
) -> Iterator[str]:
    for name, (meaning, read) in table.items():
        yield from _family(name, meaning, ((labels, read(row)) for labels, row in rows.items()))


def _by_state(rows: Iterable[tuple[str, Mapping[Any, float]]]) -> Samples:
    return (
        (f'{labels},state="{state}"', n) for labels, states in rows for state, n in states.items()
    )


def _waits(tallies: Mapping[str, Tally | BuildWaits]) -> Iterator[str]:
    yield from _heading("build_wait_seconds", "From being queued to having an agent.", "histogram")
    name, bounds = f"{_PREFIX}build_wait_seconds", [*map(float, WAIT_BOUNDS), "+Inf"]
    for labels, tally in tallies.items():
        for bound, count in zip(bounds, accumulate(tally.waits), strict=True):
            yield f'{name}_bucket{{{labels},le="{bound}"}} {count}\n'
        yield f"{name}_sum{{{labels}}} {tally.wait_seconds}\n"
        yield f"{name}_count{{{labels}}} {sum(tally.waits)}\n"


def _shares(status: Status) -> Iterator[str]:
    shares = {_labels(share=share.path): share for share in status.shares}
    yield from _family(
        "share_jobs",
        "A share's target, held and waiting Jobs.",
        _by_state(
            (k, {"target": s.target, "held": s.held, "waiting": s.waiting})
            for k, s in shares.items()
        ),
    )
    for name, meaning, amounts in (
        ("share_held", "What a share's Jobs request.", {k: s.holding for k, s in shares.items()}),
        (
            "share_limit",
            "A budget's resources, or a share's max.",
            {k: s.limit for k, s in shares.items()},
        ),
    ):
        samples = (
            (f"{_labels(resource=resource)},{labels}", amount / ONE)
            for labels, own in amounts.items()
            for resource, amount in own.items()
        )
        yield from _family(name, meaning, samples)

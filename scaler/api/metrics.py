"""The status as Prometheus series. They are built anew for each scrape, so none outlives its ScaledJob."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import asdict
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from scaler.control.report import Report, Status
from scaler.plan.policy import ONE
from scaler.plan.warm.forecast import Spares

_OF_SCALED_JOB: dict[str, tuple[str, Callable[[Report], float | None]]] = {
    "jobs_wanted": (
        "Jobs that the work and the warm spares need.",
        lambda r: r.decision.wanted if r.decision else None,
    ),
    "jobs_held_back": (
        "Wanted Jobs that a budget or backoff refuses.",
        lambda r: r.decision.held_back if r.decision else None,
    ),
    "failing": ("1 while a trigger is answered with an error.", lambda r: bool(r.errors)),
    "reading_age_seconds": ("Age of the oldest reading in use.", lambda r: r.reading_age),
    "silent": ("1 while KEDA has missed three polls.", lambda r: r.silent),
    "priority": ("Priority within its share.", lambda r: r.priority),
    "wait_seconds": (
        "Time waited for room in its budget.",
        lambda r: (r.wait or 0) if r.share else None,
    ),
    "strikes": ("Rounds of Jobs that failed to start.", lambda r: r.strikes),
    "next_trial_timestamp_seconds": ("When the next trial Job is due.", lambda r: r.next_trial_at),
    "jobs_warm": (
        "Warm Jobs by minReplicaCount, warmJobs or warmSchedule.",
        lambda r: r.decision.warm if r.decision else None,
    ),
}
_OF_SPARES: dict[str, tuple[str, Callable[[Spares], float]]] = {
    "spares": ("Learnt spares, in builds that they can take.", lambda s: s.count),
    "forecast_builds": ("Builds expected within the lead, at this hour.", lambda s: s.builds),
    "lead_seconds": (
        "From a spare being taken to the next being online.",
        lambda s: s.lead_seconds,
    ),
    "expected_wait_seconds": ("Mean wait expected at this hour.", lambda s: s.expected_wait),
    "target_wait_missed": (
        "1 while targetWaitSeconds cannot be met.",
        lambda s: s.least_wait is not None,
    ),
}
_SAMPLES_AT_ONCE = 100
_LABELS = ("scaledjob_namespace", "scaledjob")


async def render(status: Status) -> bytes:
    """A thousand ScaledJobs take a few hundred milliseconds, so calls get their turns in between."""
    parts = []
    for family in _Series(status).families():
        samples = family.samples
        for start in range(0, len(samples) or 1, _SAMPLES_AT_ONCE):
            began, family.samples = time.perf_counter(), samples[start : start + _SAMPLES_AT_ONCE]
            text = generate_latest(_Family(family))
            # The first two lines are the family's help and type.
            parts.append(text.split(b"\n", 2)[2] if start else text)
            await asyncio.sleep(2 * (time.perf_counter() - began))
    return b"".join(parts)


@dataclass
class _Family(Collector):
    family: GaugeMetricFamily

    def collect(self) -> list[GaugeMetricFamily]:
        return [self.family]


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"keda_azure_scaler_{name}", meaning, labels=labels)


class _Series:
    def __init__(self, status: Status) -> None:
        self._status = status

    def families(self) -> Iterator[GaugeMetricFamily]:
        status = self._status
        answering = _gauge("answering", "1 while this replica answers KEDA.")
        answering.add_metric((), status.not_answering is None)
        state = _gauge("state_problem", "1 while the stored state cannot be read or saved.")
        state.add_metric((), status.state_problem is not None)
        unmatched = _gauge("unmatched_jobs", "Waiting builds that no trigger matches.", "pool")
        counts = Counter({pool: 0 for report in status.scaled_jobs for pool in report.pools})
        for entry in status.unmatched:
            counts[entry.pool] += len(entry.jobs)
        for pool, count in counts.items():
            unmatched.add_metric((pool,), count)
        unseen = _gauge(
            "namespace_problem", "1 while a namespace cannot be watched.", "scaledjob_namespace"
        )
        for namespace in status.namespace_problems:
            unseen.add_metric((namespace,), 1)
        yield from (answering, state, unmatched, unseen)
        yield from self._scaled_jobs()
        yield from self._shares()

    def _scaled_jobs(self) -> Iterator[GaugeMetricFamily]:
        status = self._status
        # With a cluster view, nothing tells when an object that is answered alone is deleted.
        reports = {
            (r.namespace, r.name): r for r in status.scaled_jobs if r.alone != status.cluster_view
        }
        for name, (meaning, read) in _OF_SCALED_JOB.items():
            family = _gauge(name, meaning, *_LABELS)
            for labels, report in reports.items():
                if (value := read(report)) is not None:
                    family.add_metric(labels, value)
            yield family
        for name, (meaning, read_spares) in _OF_SPARES.items():
            family = _gauge(name, meaning, *_LABELS)
            for labels, report in reports.items():
                if report.decision and report.decision.spares:
                    family.add_metric(labels, read_spares(report.decision.spares))
            yield family
        items = _gauge("items", "Messages or builds, by state.", *_LABELS, "state")
        jobs = _gauge("jobs", "Unfinished Jobs, by state.", *_LABELS, "state")
        oldest = _gauge("oldest_item_age_seconds", "Wait of the oldest waiting build.", *_LABELS)
        for labels, report in reports.items():
            if decision := report.decision:
                items.add_metric((*labels, "waiting"), decision.waiting)
                items.add_metric((*labels, "in_progress"), decision.in_progress)
                for state, count in asdict(decision.jobs).items() if decision.jobs else ():
                    jobs.add_metric((*labels, state), count)
                if decision.oldest_queued_at is not None:
                    oldest.add_metric(labels, max(0, status.now - decision.oldest_queued_at))
        yield from (items, jobs, oldest)

    def _shares(self) -> Iterator[GaugeMetricFamily]:
        jobs = _gauge("share_jobs", "A share's target, held and waiting Jobs.", "share", "state")
        held = _gauge("share_held", "What a share's Jobs request.", "share", "resource")
        limit = _gauge(
            "share_limit", "A budget's resources, or a share's max.", "share", "resource"
        )
        for share in self._status.shares:
            for state, count in (
                ("target", share.target),
                ("held", share.held),
                ("waiting", share.waiting),
            ):
                jobs.add_metric((share.path, state), count)
            for family, amounts in ((held, share.holding), (limit, share.limit)):
                for resource, amount in amounts.items():
                    family.add_metric((share.path, resource), amount / ONE)
        yield from (jobs, held, limit)

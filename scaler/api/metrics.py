"""Shows the status to Prometheus.

The series are built from the status at each scrape. Nothing is kept between scrapes, so the series
of a ScaledJob disappear when the ScaledJob does.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from msgspec.structs import asdict
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from scaler.control.status.report import Report, Status
from scaler.plan.counters import WAIT_BOUNDS
from scaler.plan.decision import Decision
from scaler.plan.policy import ONE
from scaler.version import VERSION

_PREFIX = "keda_azure_scaler_"

# A name that ends in _total is a counter. Apart from the one histogram, all others are gauges.
_HELP = {
    "build_info": "Always 1. The label is the version of the scaler.",
    "answering": "1 while this replica answers KEDA.",
    "state_problem": "1 while the stored state cannot be read or saved.",
    "unmatched_jobs": "Waiting builds that no trigger matches.",
    "namespace_problem": "1 while a namespace cannot be watched.",
    "failing": "1 while a trigger has an error.",
    "reading_age_seconds": "Age of the oldest reading in use.",
    "silent": "1 while KEDA has missed three polls, and has not called for at least 15 s.",
    "backlog_messages": "Active messages in the queues that are above their activation threshold.",
    "priority": "Priority of the ScaledJob within its share.",
    "wait_seconds": "How long the ScaledJob has waited for free capacity in its budget.",
    "strikes": "Rounds of Jobs that failed to start.",
    "next_trial_timestamp_seconds": "When the next retry is due.",
    "unregistered_pods": "Pods that have run without an agent coming online.",
    "jobs_wanted": "Jobs that are needed for the work and as warm Jobs.",
    "jobs_held_back": "Wanted Jobs that a budget or a backoff refuses.",
    "jobs_out_of_date": "Idle Jobs of an older spec, or past half of their activeDeadlineSeconds.",
    "jobs_warm": "Warm Jobs by minReplicaCount, warmJobs or warmSchedule.",
    "spares": "Spares that the forecast asks for, in builds that they can take.",
    "forecast_builds": "Builds expected within the lead, at this hour.",
    "lead_seconds": "Time from a spare being taken to the next being online.",
    "expected_wait_seconds": "Mean wait expected at this hour.",
    "target_wait_missed": "1 while targetWaitSeconds cannot be met.",
    "next_stage_spares": "Spares that prewarmNextStage asks for, in builds that they can take.",
    "next_stage_spares_started_total": "Spares for a next stage that have got a Job.",
    "next_stage_spares_used_total": "Started spares for a next stage whose build has come.",
    "builds_total": "Builds that were seen on the ScaledJob's agents.",
    "warm_builds_total": "Builds that found a warm agent.",
    "lost_builds_total": "Builds whose agent died while they ran.",
    "oldest_item_age_seconds": "Wait of the oldest waiting build.",
    "items": "Messages or builds, by state.",
    "jobs": "Unfinished Jobs, by state.",
    "new_jobs_total": "Jobs that KEDA has created.",
    "job_seconds_total": "Time that Jobs have spent, by state.",
    "build_wait_seconds": "Time from a build being queued to having an agent.",
    "share_jobs": "A share's target, held and waiting Jobs.",
    "share_held": "What a share's Jobs request.",
    "share_limit": "A budget's resources, or a share's max.",
}
_HISTOGRAM = "build_wait_seconds"

Labels = dict[str, str]


class _Series(Collector):
    """The samples of one scrape, grouped by the metric to which they belong."""

    def __init__(self) -> None:
        self._metrics = {name: _empty_metric(name) for name in _HELP}

    def add(self, name: str, labels: Labels, value: float | None, suffix: str = "") -> None:
        """Add one sample. A value of None means that the metric does not apply."""
        if value is not None:
            self._metrics[name].add_sample(_PREFIX + name + suffix, labels, value)

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics.values())


def _empty_metric(name: str) -> Metric:
    if name == _HISTOGRAM:
        return Metric(_PREFIX + name, _HELP[name], "histogram")
    if name.endswith("_total"):
        return Metric(_PREFIX + name.removesuffix("_total"), _HELP[name], "counter")
    return Metric(_PREFIX + name, _HELP[name], "gauge")


def render_metrics(status: Status) -> bytes:
    """Return the status in Prometheus' text format."""
    series = _Series()
    _add_server(series, status)
    for report in status.scaled_jobs:
        labels = {"scaledjob": report.name, "scaledjob_namespace": report.namespace}
        _add_health(series, labels, report)
        _add_counters(series, labels, report)
        if report.decision:
            _add_decision(series, labels, report.decision, status.now)
    _add_shares(series, status)

    registry = CollectorRegistry()
    registry.register(series)
    return generate_latest(registry)


def _add_server(series: _Series, status: Status) -> None:
    series.add("build_info", {"version": VERSION}, 1)
    series.add("answering", {}, status.not_answering is None)
    series.add("state_problem", {}, status.state_problem is not None)
    for namespace in status.namespace_problems:
        series.add("namespace_problem", {"scaledjob_namespace": namespace}, 1)

    # Every pool gets a series, so that an alert on it ends when the count returns to 0.
    unmatched = Counter({pool: 0 for report in status.scaled_jobs for pool in report.pools})
    for entry in status.unmatched:
        unmatched[entry.pool] += len(entry.build_ids)
    for pool, count in unmatched.items():
        series.add("unmatched_jobs", {"pool": pool}, count)


def _add_health(series: _Series, labels: Labels, report: Report) -> None:
    series.add("failing", labels, bool(report.errors))
    series.add("reading_age_seconds", labels, report.reading_age)
    series.add("silent", labels, report.silent)
    series.add("backlog_messages", labels, report.backlog_messages)
    series.add("strikes", labels, report.strikes)
    series.add("next_trial_timestamp_seconds", labels, report.next_retry_at)
    if report.share:
        series.add("priority", labels, report.priority)
        series.add("wait_seconds", labels, report.wait or 0)
    if report.pools and not report.without_cluster_state:
        series.add("unregistered_pods", labels, report.unregistered)


def _add_decision(series: _Series, labels: Labels, decision: Decision, now: float) -> None:
    series.add("jobs_wanted", labels, decision.wanted)
    series.add("jobs_held_back", labels, decision.held_back)
    series.add("jobs_out_of_date", labels, decision.out_of_date)
    series.add("jobs_warm", labels, decision.warm)
    series.add("next_stage_spares", labels, decision.next_stage_spares)
    series.add("items", labels | {"state": "waiting"}, decision.waiting)
    series.add("items", labels | {"state": "in_progress"}, decision.in_progress)

    if decision.oldest_queued_at is not None:
        series.add("oldest_item_age_seconds", labels, max(0, now - decision.oldest_queued_at))

    if decision.jobs:
        for state, count in asdict(decision.jobs).items():
            series.add("jobs", labels | {"state": state}, count)

    if decision.spares:
        series.add("spares", labels, decision.spares.count)
        series.add("forecast_builds", labels, decision.spares.builds)
        series.add("lead_seconds", labels, decision.spares.lead_seconds)
        series.add("expected_wait_seconds", labels, decision.spares.expected_wait)
        series.add("target_wait_missed", labels, decision.spares.least_wait is not None)


def _add_counters(series: _Series, labels: Labels, report: Report) -> None:
    # A ScaledObject has no Jobs that we can see, so only the waits of its builds are counted.
    if report.build_waits:
        _add_waits(series, labels, report.build_waits.waits, report.build_waits.wait_seconds)

    totals = report.totals
    if totals is None:
        return
    series.add("new_jobs_total", labels, totals.new_jobs)
    for state, seconds in totals.job_seconds.items():
        series.add("job_seconds_total", labels | {"state": state.value}, seconds)

    if report.pools:
        series.add("builds_total", labels, sum(totals.waits))
        series.add("warm_builds_total", labels, totals.warm_builds)
        series.add("lost_builds_total", labels, totals.lost_builds)
        series.add("next_stage_spares_started_total", labels, totals.next_stage_spares_started)
        series.add("next_stage_spares_used_total", labels, totals.next_stage_spares_used)
        _add_waits(series, labels, totals.waits, totals.wait_seconds)


def _add_waits(series: _Series, labels: Labels, buckets: tuple[int, ...], seconds: float) -> None:
    upper_bounds = [str(float(bound)) for bound in WAIT_BOUNDS] + ["+Inf"]
    for bound, count in zip(upper_bounds, accumulate(buckets), strict=True):
        series.add(_HISTOGRAM, labels | {"le": bound}, count, suffix="_bucket")
    series.add(_HISTOGRAM, labels, seconds, suffix="_sum")
    series.add(_HISTOGRAM, labels, sum(buckets), suffix="_count")


def _add_shares(series: _Series, status: Status) -> None:
    for share in status.shares:
        labels = {"share": share.path}
        series.add("share_jobs", labels | {"state": "target"}, share.target)
        series.add("share_jobs", labels | {"state": "held"}, share.held)
        series.add("share_jobs", labels | {"state": "waiting"}, share.waiting)

        # The plan counts resources in thousandths, so that fractions of a CPU are whole numbers.
        for resource, thousandths in share.holding.items():
            series.add("share_held", labels | {"resource": resource}, thousandths / ONE)
        for resource, thousandths in share.limit.items():
            series.add("share_limit", labels | {"resource": resource}, thousandths / ONE)

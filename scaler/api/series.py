"""The series that have one number for a ScaledJob: by name, the meaning and how to read it."""

from collections.abc import Callable

from scaler.control.report import Report
from scaler.plan.account.tally import Tally
from scaler.plan.decision import Decision
from scaler.plan.warm.forecast import Spares

OF_REPORT: dict[str, tuple[str, Callable[[Report], float | None]]] = {
    "failing": ("1 while a trigger has an error.", lambda r: bool(r.errors)),
    "reading_age_seconds": ("Age of the oldest reading in use.", lambda r: r.reading_age),
    "silent": ("1 while KEDA has missed three polls.", lambda r: r.silent),
    "backlog_messages": (
        "Active messages in its Service Bus entities that are above their activation threshold.",
        lambda r: r.backlog_messages,
    ),
    "priority": ("Priority within its share.", lambda r: r.priority),
    "wait_seconds": (
        "Time waited for room in its budget.",
        lambda r: (r.wait or 0) if r.share else None,
    ),
    "strikes": ("Rounds of Jobs that failed to start.", lambda r: r.strikes),
    "next_trial_timestamp_seconds": ("When the next retry is due.", lambda r: r.next_trial_at),
    "unregistered_pods": (
        "Pods that have run without an agent coming online.",
        lambda r: r.unregistered if r.pools and not r.alone else None,
    ),
}
OF_DECISION: dict[str, tuple[str, Callable[[Decision], float]]] = {
    "jobs_wanted": ("Jobs that the work and the warm spares need.", lambda d: d.wanted),
    "jobs_held_back": ("Wanted Jobs that a budget or backoff refuses.", lambda d: d.held_back),
    "jobs_out_of_date": (
        "Idle Jobs of an older spec, or past half of their activeDeadlineSeconds.",
        lambda d: d.out_of_date,
    ),
    "jobs_warm": ("Warm Jobs by minReplicaCount, warmJobs or warmSchedule.", lambda d: d.warm),
}
OF_SPARES: dict[str, tuple[str, Callable[[Spares], float]]] = {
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
OF_TALLY: dict[str, tuple[str, Callable[[Tally], float]]] = {
    "builds_total": ("Builds that were seen on its agents.", lambda t: sum(t.waits)),
    "warm_builds_total": ("Builds that found a warm agent.", lambda t: t.warm_builds),
    "lost_builds_total": ("Builds whose agent died under them.", lambda t: t.lost_builds),
}

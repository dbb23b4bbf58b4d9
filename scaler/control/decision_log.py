"""Logs each decision with its reasons, so that a past number of Jobs can be explained later.

A poll that changes nothing writes no line. Otherwise the log would grow by one line per poll.
"""

import structlog

from scaler.plan.decision import Decision
from scaler.plan.scaled_job import Key

log = structlog.get_logger()


def log_decision(key: Key, previous: Decision | None, decision: Decision) -> None:
    # Comparing the decisions first saves formatting them, as nearly all are unchanged.
    if previous == decision:
        return
    if previous is not None and _logged_fields(previous) == _logged_fields(decision):
        return
    log.info("decision", scaled_job=str(key), **_logged_fields(decision))


def _logged_fields(decision: Decision) -> dict[str, object]:
    return {"why": decision.summary(), "metric": decision.metric, "notes": decision.notes}

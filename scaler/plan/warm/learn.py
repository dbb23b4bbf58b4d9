"""Keeps the histories and forecasts of the ScaledJobs that have `targetWaitSeconds`."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from scaler.plan.evidence.departures import Exit
from scaler.plan.observe import Observation
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import ObservedJob
from scaler.plan.warm.arrivals import new_arrivals
from scaler.plan.warm.forecast import MOST_SPARES, Model, fit, spares
from scaler.plan.warm.forecast_state import ForecastState
from scaler.plan.warm.history import History
from scaler.plan.warm.schedule import DAY, QUARTER

ASSUMED_START_SECONDS = 60
_LONGEST_LEAD_SECONDS = 3600
_FITS_IN_A_CYCLE = 2
"""Each takes up to a tenth of a second, and after a restart all are due."""
_NONE = ForecastState()


def learn(snapshot: Snapshot, observations: Sequence[Observation]) -> Mapping[Key, ForecastState]:
    now = snapshot.now
    arrivals = new_arrivals(snapshot, observations)
    forecast_states, fits = {}, 0
    for seen in observations:
        scaled_job, before = seen.scaled_job, seen.previous.forecast_state
        if not scaled_job.settings.target_wait_seconds:
            # The key may be missing only because of a typo, so age alone ends a history.
            is_kept = before.history is not None and not before.history.is_expired(now)
            forecast_states[scaled_job.key] = ForecastState(before.history) if is_kept else _NONE
            continue
        starts = list(start_times(seen, snapshot))
        queue_times = arrivals.queue_times.get(scaled_job.key, ())
        history = (before.history or History(now)).adding(queue_times, starts, now)
        counted = {pool: arrivals.counted[pool] for pool in scaled_job.triggers}
        forecast_state = replace(before, history=history, counted=counted)
        model = before.model
        if now >= before.until:
            if not _is_being_read(scaled_job):
                # An outage enters the history when it ends. The forecast must allow for it now.
                history = history.with_reading(now, scaled_job.polling_interval)
            lead, is_put_off = _lead(history, scaled_job), False
            if _is_outdated(model, history, lead, now):
                is_put_off, fits = fits >= _FITS_IN_A_CYCLE, fits + 1
                model = model if is_put_off else _fit(history, scaled_job, lead, now)
            until = now if is_put_off else now - now % QUARTER + QUARTER
            count = spares(model, history, scaled_job.settings.zone, now) if model else None
            forecast_state = replace(forecast_state, model=model, spares=count, until=until)
        forecast_states[scaled_job.key] = forecast_state
    return forecast_states


def _is_being_read(scaled_job: ScaledJob) -> bool:
    return bool(scaled_job.triggers) and not (
        scaled_job.paused or scaled_job.silent or scaled_job.in_error
    )


def start_times(observation: Observation, snapshot: Snapshot) -> Iterator[float]:
    """Yield the seconds from creation to being online, for agents that have just become known."""
    watched_since = observation.previous.first_seen_at or snapshot.now
    for observed in observation.jobs + observation.finished:
        previous = observation.previous.jobs.get(observed.job.name)
        online_at = _online_at(observed)
        if online_at is None or observed.job.created_at < watched_since:
            continue
        if previous is not None and (_online_at(previous) is not None or previous.worked):
            continue
        # A Job that was stuck, as while nodes ran out, says nothing of the next.
        seconds = max(0, online_at - observed.job.created_at)
        if seconds < snapshot.policy.backoff_or_default.pods_ready_timeout_seconds:
            yield seconds


def _online_at(observed: ObservedJob) -> float | None:
    """An agent that came and went between two polls was online shortly before it exited."""
    if observed.online_since is None and observed.exit is Exit.DEPARTURE:
        return observed.verdict.started_at
    return observed.online_since


def mean_start(starts: Sequence[float]) -> float:
    return sum(starts) / len(starts) if starts else ASSUMED_START_SECONDS


def _lead(history: History, scaled_job: ScaledJob) -> int:
    """A spare that is taken is noticed at the next poll, on average after half an interval."""
    start = mean_start(history.starts)
    return min(_LONGEST_LEAD_SECONDS, max(1, round(start + scaled_job.polling_interval / 2)))


def _is_outdated(model: Model | None, history: History, lead: int, now: float) -> bool:
    """After a day, or sooner while the history grows fast or if the lead has changed."""
    if model is None or abs(lead - model.lead) > model.lead / 5:
        return True
    return now - model.made_at >= min(DAY, (now - history.since) / 8)


def _fit(history: History, scaled_job: ScaledJob, lead: int, now: float) -> Model:
    rule = scaled_job.settings
    cap = MOST_SPARES if rule.max_warm_jobs is None else rule.max_warm_jobs
    per_job = min((own[0].load.items_per_job for own in scaled_job.triggers.values()), default=1)
    most = min(MOST_SPARES, per_job * min(cap, scaled_job.maximum))
    return fit(history, rule.zone, lead, rule.target_wait_seconds or lead, most, now)

"""Keeps the history of each ScaledJob that learns, and its forecast, up to date.

Every plan calls `learn`, which adds the new builds and the start times of new agents to each history.
Where there is a `targetWaitSeconds`, it forecasts the spares again every quarter of an hour. The model
behind the forecast is expensive, so it is fitted again only about once a day.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from scaler.plan.evidence.departures import ExitEvidence
from scaler.plan.observe import Observation
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import ObservedJob
from scaler.plan.warm.arrivals import Arrivals, new_arrivals
from scaler.plan.warm.chances import MAX_SPARES
from scaler.plan.warm.forecast import Model, fit_model, forecast_spares
from scaler.plan.warm.forecast_state import ForecastState
from scaler.plan.warm.history import History
from scaler.plan.warm.schedule import DAY, QUARTER

_ASSUMED_START_SECONDS = 60
"""How long an agent is assumed to need to come online, until a start has been measured."""

_MAX_LEAD_SECONDS = 3600

_MAX_FITS_PER_PLAN = 2
"""Fitting a model takes up to a tenth of a second, and after a restart all models are due at once."""

_EMPTY_STATE = ForecastState()


def learn(snapshot: Snapshot, observations: Sequence[Observation]) -> Mapping[Key, ForecastState]:
    """Return the new forecast state of every ScaledJob in a group."""
    now = snapshot.now
    arrivals = new_arrivals(snapshot, observations)
    fits_left = _MAX_FITS_PER_PLAN

    states = {}
    for observation in observations:
        scaled_job = observation.scaled_job
        previous_state = observation.previous.forecast_state
        if not scaled_job.settings.learns:
            states[scaled_job.key] = _state_while_not_learning(previous_state, now)
            continue

        history = _updated_history(observation, arrivals, snapshot)
        counted = {pool_id: arrivals.counted[pool_id] for pool_id in scaled_job.triggers}
        state = replace(previous_state, history=history, counted=counted)

        # If `prewarmNextStage` stops working, the forecast must cover its builds again at once.
        is_prewarming = (
            scaled_job.settings.prewarm_next_stage and not observation.previous.next_stage.failed_at
        )
        if (
            is_prewarming != state.leaves_out_foreseen
            or not scaled_job.settings.target_wait_seconds
        ):
            state = ForecastState(history, counted=counted, leaves_out_foreseen=is_prewarming)

        if scaled_job.settings.target_wait_seconds and now >= state.spares_valid_until:
            state = _with_new_forecast(state, history, scaled_job, now, may_fit=fits_left > 0)
            if state.model is not previous_state.model:
                fits_left -= 1
        states[scaled_job.key] = state
    return states


def start_times(observation: Observation, snapshot: Snapshot) -> Iterator[float]:
    """Yield the seconds that each Job took to come online, if its agent is new in this plan."""
    watched_since = observation.previous.first_seen_at or snapshot.now
    for observed in observation.jobs + observation.finished:
        online_at = _online_at(observed)
        if online_at is None or observed.job.created_at < watched_since:
            continue

        # Each Job is measured once, in the first plan that knows of its agent.
        previous = observation.previous.jobs.get(observed.job.name)
        if previous is not None and (_online_at(previous) is not None or previous.had_build):
            continue

        # A Job that was stuck, for example because nodes ran out, says nothing about the next Job.
        seconds = max(0, online_at - observed.job.created_at)
        if seconds < snapshot.policy.backoff_or_default.pods_ready_timeout_seconds:
            yield seconds


def mean_start_seconds(starts: Sequence[float]) -> float:
    """Return the mean of the measured start times, or 60 seconds if there are none."""
    if not starts:
        return _ASSUMED_START_SECONDS
    return sum(starts) / len(starts)


def _online_at(observed: ObservedJob) -> float | None:
    """Return when the Job's agent came online, or None if that is not known."""
    # An agent that ran a build and exited between two polls was never seen online. Its whole run was
    # short, so its exit is close enough, and that is the time which `verdict.started_at` holds.
    if observed.online_since is None and observed.exit is ExitEvidence.DEPARTURE:
        return observed.start_result.started_at
    return observed.online_since


def _state_while_not_learning(previous_state: ForecastState, now: float) -> ForecastState:
    """Keep the history until it expires, because a typo may be all that stops the learning."""
    history = previous_state.history
    if history is None or history.is_expired(now):
        return _EMPTY_STATE
    return ForecastState(history)


def _updated_history(observation: Observation, arrivals: Arrivals, snapshot: Snapshot) -> History:
    history = observation.previous.forecast_state.history or History(since=snapshot.now)
    queue_times = arrivals.queue_times.get(observation.scaled_job.key, ())
    starts = list(start_times(observation, snapshot))
    return history.with_builds(queue_times, starts, snapshot.now)


def _with_new_forecast(
    state: ForecastState, history: History, scaled_job: ScaledJob, now: float, *, may_fit: bool
) -> ForecastState:
    """Forecast the spares for the current quarter of an hour, with a new model if one is due."""
    # An outage is recorded in the history only when it ends, but the forecast must not mistake a
    # current outage for quiet hours. So the forecast uses a copy in which the outage has just ended.
    if not _pool_is_being_read(scaled_job):
        history = history.with_reading(now, scaled_job.polling_interval)

    if not state.leaves_out_foreseen:
        history = replace(history, packed_foreseen=b"")

    model = state.model
    valid_until = now - now % QUARTER + QUARTER
    lead = lead_seconds(history, scaled_job)
    if _needs_new_model(model, history, lead, now):
        if may_fit:
            model = _fit_for_scaled_job(history, scaled_job, lead, now)
        else:
            # The next plan tries again. Until then the old model is used, if there is one.
            valid_until = now

    spares = None
    if model is not None:
        spares = forecast_spares(model, history, scaled_job.settings.zone, now)
    return replace(state, model=model, spares=spares, spares_valid_until=valid_until)


def _pool_is_being_read(scaled_job: ScaledJob) -> bool:
    if scaled_job.paused or scaled_job.silent or scaled_job.in_error:
        return False
    return bool(scaled_job.triggers)


def lead_seconds(history: History, scaled_job: ScaledJob) -> int:
    """Return the time from a build taking a spare until the next spare is online.

    The next poll notices that the spare was taken, on average after half an interval. With starts of
    90 s and a polling interval of 30 s, the lead is 105 s.
    """
    lead = round(mean_start_seconds(history.starts) + scaled_job.polling_interval / 2)
    return min(_MAX_LEAD_SECONDS, max(1, lead))


def _needs_new_model(model: Model | None, history: History, lead: int, now: float) -> bool:
    """Return whether the model is missing or too old, or the lead has changed by more than 20%.

    A model lasts for an eighth of the history's length, and for a day at most. A young history changes
    quickly, so with four hours of history the model is replaced after 30 minutes.
    """
    if model is None:
        return True
    if abs(lead - model.lead) > model.lead / 5:
        return True
    max_age = min(DAY, (now - history.since) / 8)
    return now - model.fitted_at >= max_age


def _fit_for_scaled_job(history: History, scaled_job: ScaledJob, lead: int, now: float) -> Model:
    settings = scaled_job.settings
    target_wait = settings.target_wait_seconds or lead
    return fit_model(history, settings.zone, lead, target_wait, max_spares(scaled_job), now)


def max_spares(scaled_job: ScaledJob) -> int:
    """Return the most spares that `maxWarmJobs` and `maxReplicaCount` allow.

    The forecast counts one spare for each build. If a Job takes two builds, five Jobs are ten spares.
    """
    max_jobs = scaled_job.maximum
    if scaled_job.settings.max_warm_jobs is not None:
        max_jobs = min(max_jobs, scaled_job.settings.max_warm_jobs)

    builds_per_job = min(
        (triggers[0].load.items_per_job for triggers in scaled_job.triggers.values()), default=1
    )
    return min(MAX_SPARES, builds_per_job * max_jobs)

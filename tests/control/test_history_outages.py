"""Hours in which the pool was not read must not be learnt as hours without builds.

Otherwise the forecast would drop its spares after every outage, just when the builds come back. Hours
in which the pool was read and no build came must still lower the forecast.
"""

import pytest

from scaler.plan.warm.forecast import fit_model, forecast_spares
from scaler.plan.warm.history import History
from scaler.plan.warm.schedule import UTC
from tests.released import stored
from tests.simulation.clock import START
from tests.simulation.workload import Program, ScaledJob
from tests.support.histories import (
    DAY,
    HOUR,
    KEYS_WITH_TYPO,
    LEARNING_KEYS,
    MINUTE,
    SHORT_BUILDS,
    history_in_memory,
    lose_the_lease,
    queue_regularly,
    store_histories,
)

SLOW_START = Program(node_seconds=(80, 80), work_seconds=(100, 100))


def forecast_builds(sim, scaled_job):
    """Return how many builds the forecast expects within one lead."""
    return sim.decision(scaled_job).spares.builds


def stop_polling(sim, agents, seconds):
    agents.keda_fault = "silent"
    sim.run(seconds)
    agents.keda_fault = None


def pause_the_scaled_job(sim, agents, seconds):
    sim.pause(agents)
    sim.run(seconds)
    sim.edit(agents, paused=False)


def take_azure_down(sim, agents, seconds):
    sim.azure.is_down = True
    sim.run(seconds)
    sim.azure.is_down = False


def take_the_scaler_down(sim, agents, seconds):
    sim.restart()
    sim.run(0.01)
    lose_the_lease(sim, seconds)


def make_a_typo(sim, agents, seconds):
    sim.edit(agents, keys=KEYS_WITH_TYPO)
    sim.run(seconds)
    sim.edit(agents, keys=LEARNING_KEYS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "cause_outage",
    [stop_polling, pause_the_scaled_job, take_azure_down, take_the_scaler_down, make_a_typo],
)
def test_an_outage_is_not_learnt_as_time_without_builds(simulate, cause_outage):
    agents = ScaledJob("a", LEARNING_KEYS, SLOW_START)
    sim = simulate(agents).run(5)
    queue_regularly(sim, HOUR)
    before_outage = forecast_builds(sim, agents)

    cause_outage(sim, agents, 3 * HOUR)
    sim.run(2 * MINUTE)
    after_outage = forecast_builds(sim, agents)

    sim.restart()
    sim.run(2 * MINUTE)
    after_restart = forecast_builds(sim, agents)

    assert before_outage > 1
    assert after_outage == pytest.approx(before_outage, rel=0.2)
    assert after_restart == pytest.approx(before_outage, rel=0.2)


def test_a_week_of_nightly_outages_does_not_lower_the_forecast_for_the_night():
    # It is 02:00. In the first of two weeks, the pool was not read from 00:00 to 06:00.
    now = 100 * DAY + 2 * HOUR
    history = History(since=now - 14 * DAY)
    for moment in range(now - 14 * DAY, now + 1, MINUTE):
        is_down = moment % DAY < 6 * HOUR and moment < now - 7 * DAY
        if not is_down:
            history = history.with_reading(moment, polling_interval=30)
            history = history.with_builds([moment], starts=[], now=moment)

    model = fit_model(history, UTC, lead=120, target_wait=10, max_spares=10, now=now)
    spares = forecast_spares(model, history, UTC, now)

    # One build a minute is two builds within the lead of 120 s.
    assert spares.builds == pytest.approx(2, abs=0.1)


@pytest.mark.slow
def test_the_forecast_does_not_fall_during_an_outage(simulate):
    agents = ScaledJob("a", LEARNING_KEYS, SLOW_START)
    sim = simulate(agents).run(5)
    queue_regularly(sim, HOUR)
    before_outage = forecast_builds(sim, agents)

    sim.azure.is_down = True
    sim.run(3 * HOUR)

    during_outage = sim.scaler.leader.planner.records[agents.key].plan.decision.spares.builds
    assert during_outage == pytest.approx(before_outage, rel=0.2)


def test_the_spares_come_back_after_an_outage_of_two_days(simulate):
    agents = ScaledJob("a", LEARNING_KEYS, SHORT_BUILDS)
    sim = simulate(agents)
    now = int(sim.clock.now())
    arrivals = list(range(now - 3 * DAY, now - 2 * DAY, MINUTE))
    store_histories(sim, {"ci/a": stored.History(arrivals[0], arrivals[-1], [90], arrivals)})

    sim.run(2 * MINUTE)

    assert sim.decision(agents).spares.count > 0


@pytest.mark.slow
@pytest.mark.parametrize("polling_interval", [5, 30, 1200])
def test_quiet_hours_lower_the_forecast_and_are_not_mistaken_for_an_outage(
    simulate, polling_interval
):
    agents = ScaledJob("a", LEARNING_KEYS, SLOW_START, interval=polling_interval)
    sim = simulate(agents).run(5)
    queue_regularly(sim, HOUR)
    while_busy = forecast_builds(sim, agents)

    sim.run(3 * HOUR)

    assert forecast_builds(sim, agents) < while_busy / 2
    assert list(history_in_memory(sim, agents).unobserved) == []


def test_time_that_one_replica_missed_counts_as_observed_if_another_was_reading():
    missed_two_hours = History(START).with_reading(START + 2 * HOUR, polling_interval=30)
    read_the_first_hour = History(START, last_read_at=START + HOUR)

    merged = missed_two_hours.merged_with(read_the_first_hour)

    assert merged.observed_seconds(START, START + 2 * HOUR) == HOUR

"""The search for better warm settings, and the choice of the recommended and the cheapest row."""

from dataclasses import replace

import pytest

from scaler.demo.fortnight import MONDAY, office_builds
from scaler.plan.reading import Origin
from scaler.replay.builds import Build
from scaler.replay.comparison import compare
from scaler.replay.engine import replay
from scaler.replay.estimates import figures_of_fixed_counts
from scaler.replay.rows import counted_period, result_of
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup

ASSUMPTIONS = Assumptions(start_seconds=90)
HOUR = 3600


def agents(name="agents", minimum=0, price=None, **keys):
    """Return a ScaledJob that still has the built-in trigger, with the strategy `accurate`."""
    return ReplayedScaledJob(
        name,
        ({"poolID": "1", **keys},),
        minimum=minimum,
        interval=10,
        strategy="accurate",
        has_built_in_trigger=True,
        price=price,
    )


def run_comparison(builds, *scaled_jobs, tries=(), assumptions=ASSUMPTIONS):
    """Return the comparison, and every row that was replayed for it."""
    replayed = []

    def replay_in_this_process(setups, _progress):
        runs = [(setup.name, replay(builds, setup, assumptions)) for setup in setups]
        results = [result_of(name, run, builds, assumptions) for name, run in runs]
        replayed.extend(result.row for result in results)
        return results

    comparison = compare(
        builds, scaled_jobs, assumptions, tries, replay_in_this_process, lambda _: None
    )
    return comparison, replayed


def hourly_builds(demand, count=4):
    return [Build(MONDAY + hour * HOUR, 60, demands=(demand,)) for hour in range(count)]


@pytest.mark.parametrize("warm_jobs", [0, 1, 3])
def test_the_formula_for_a_fixed_count_agrees_with_a_replay(warm_jobs):
    builds = office_builds(days=1, pushes_an_hour=5)
    scaled_job = agents(warmJobs=str(warm_jobs))
    run = replay(builds, Setup("", (scaled_job,)), ASSUMPTIONS)
    row = result_of("", run, builds, ASSUMPTIONS).row

    queue_times = [build.queued for build in builds]
    period = counted_period(builds, ASSUMPTIONS)
    estimate = figures_of_fixed_counts(queue_times, scaled_job, 90, period)[warm_jobs]

    # The formula leaves out the half second by which the replay's polls are late.
    assert estimate.mean_wait == pytest.approx(row.mean_wait, abs=1)
    assert estimate.idle_hours == pytest.approx(row.idle_hours, abs=0.1)


@pytest.mark.slow
def test_the_search_finds_a_much_shorter_wait_and_a_much_lower_cost():
    builds = office_builds(days=5, pushes_an_hour=10)
    assumptions = replace(ASSUMPTIONS, learn_days=2)

    comparison, replayed = run_comparison(builds, agents(minimum=2), assumptions=assumptions)

    today = comparison.today
    assert comparison.recommended.cost <= today.cost
    assert comparison.recommended.mean_wait < today.mean_wait / 2
    assert comparison.cheapest.mean_wait <= today.mean_wait
    assert comparison.cheapest.cost < today.cost / 2
    assert all(row in replayed for row in comparison.rows), "no estimate may be shown"


def test_each_scaled_job_gets_its_own_setting():
    """The warm Jobs of `unused` have no builds at all, and `busy` has one more than it needs."""
    busy = agents("busy", minimum=2, demands="go", requireAllDemands="true")
    unused = agents("unused", minimum=2, demands="gpu", requireAllDemands="true")

    comparison, _ = run_comparison(hourly_builds("go"), busy, unused)

    assert comparison.cheapest.name == "tuned for waits"
    assert comparison.cheapest.notes == ("busy: 1 warm Job; unused: no warm Jobs",)
    assert comparison.cheapest in comparison.rows
    assert [part.keys for part in comparison.cheapest.scaled_jobs] == [
        {"minReplicaCount": "0", "warmJobs": "1"},
        {"minReplicaCount": "0"},
    ]


def test_a_search_replaces_the_warm_keys_that_a_trigger_has():
    scheduled = agents(warmSchedule="Mon 00:00-24:00 = 3", warmStrategy="absorb")
    scheduled = replace(scheduled, has_built_in_trigger=False)

    comparison, _ = run_comparison(hourly_builds("go"), scheduled)

    assert comparison.today.name == "ours"
    (part,) = comparison.cheapest.scaled_jobs
    assert part.keys == {"warmSchedule": "", "warmStrategy": "buffer", "warmJobs": "1"}


def test_without_idle_time_the_rows_show_what_shorter_waits_would_cost():
    comparison, _ = run_comparison(hourly_builds("go"), agents())

    names = [row.name for row in comparison.rows]
    assert names == ["built-in", "ours", "1 warm Job", "target wait 15 s", "target wait 45 s"]
    assert comparison.recommended.idle_hours == 0


@pytest.mark.parametrize(
    ("cpu_price", "gpu_price", "recommended"),
    [
        pytest.param(None, None, "built-in", id="hours of different ScaledJobs are not traded"),
        pytest.param(1, 10, "built-in", id="one GPU agent costs more than two CPU agents"),
        pytest.param(1, 1, "moved", id="one GPU agent costs less than two CPU agents"),
    ],
)
def test_warm_jobs_move_to_another_scaled_job_only_if_the_prices_allow_it(
    cpu_price, gpu_price, recommended
):
    cpu = agents("cpu", minimum=2, price=cpu_price, demands="go", requireAllDemands="true")
    gpu = agents("gpu", price=gpu_price, demands="gpu", requireAllDemands="true")
    moved = Setup("moved", (replace(cpu, minimum=0), replace(gpu, minimum=1)))

    comparison, _ = run_comparison(hourly_builds("gpu"), cpu, gpu, tries=[moved])

    assert comparison.recommended.name == recommended
    assert comparison.cheapest.name == recommended


@pytest.mark.slow
def test_a_row_that_leaves_a_build_without_an_agent_is_never_chosen():
    today = replace(agents(minimum=1), maximum=20)
    burst = [Build(MONDAY, 1)] * 2000
    builds = [*burst, Build(MONDAY + 3 * HOUR, 1)]
    # This row has no idle time and serves the burst sooner, but the last build is under its threshold.
    keys = {"minReplicaCount": "0", "maxReplicaCount": "100"}
    keys["activationTargetPipelinesQueueLength"] = "1"
    tried = Setup("threshold", (today.with_keys(keys),))

    comparison, replayed = run_comparison(builds, today, tries=[tried])

    assert replayed[-1].never_ran == 1
    assert replayed[-1].mean_wait < comparison.today.mean_wait
    assert "threshold" not in (comparison.recommended.name, comparison.cheapest.name)


def runs_with_six_tests(count):
    """Return hourly runs in which a build of ten minutes is followed by six tests."""
    builds = []
    for run in range(count):
        queued = MONDAY + run * HOUR
        builds.append(Build(queued, 600, waited=0, origin=Origin("ci", str(run), "build")))
        for test in range(6):
            origin = Origin("ci", str(run), f"test {test}")
            builds.append(Build(queued + 602, 60, waited=0, origin=origin))
    return builds


@pytest.mark.slow
def test_without_idle_time_a_file_with_runs_gets_rows_for_the_next_stage():
    comparison, _ = run_comparison(runs_with_six_tests(10), agents())

    rows = {row.name: row for row in comparison.rows}
    assert rows["next stage"].mean_wait < comparison.today.mean_wait / 2
    assert rows["next stage"].scaled_jobs[0].keys == {
        "prewarmNextStage": "true",
        "idleTimeoutSeconds": "300",
    }
    assert "target wait 15 s and next stage" in rows


@pytest.mark.slow
def test_the_search_recommends_the_next_stage_where_most_builds_follow_another():
    assumptions = replace(ASSUMPTIONS, learn_days=0.5)

    comparison, replayed = run_comparison(
        runs_with_six_tests(24), agents(minimum=1), assumptions=assumptions
    )

    assert comparison.recommended.scaled_jobs[0].keys["prewarmNextStage"] == "true"
    assert comparison.recommended.mean_wait < comparison.today.mean_wait / 2
    names = [row.name for row in replayed]
    assert any(name.endswith("s and next stage") for name in names)
    assert names.count("next stage") == 1


def test_a_trigger_keeps_the_next_stage_if_the_file_has_no_runs_to_judge_it_by():
    migrated = replace(agents(warmJobs="3", prewarmNextStage="true"), has_built_in_trigger=False)

    comparison, replayed = run_comparison(hourly_builds("go"), migrated)

    assert comparison.cheapest.scaled_jobs[0].keys == {"warmJobs": "1"}
    assert not any("next stage" in row.name for row in replayed)

"""Tests what `prewarmNextStage` learns, on its pure functions and with exact times in seconds.

The stories beside this file show that the parts work together. They cannot arrange that two builds
end in the same second, for example, or afford to play a thousand runs.
"""

from msgspec.structs import replace

from matchers import Needs
from scaler.plan.next_stage.followers import MAX_STEPS, StepRun, Usual, merged, usual, with_runs
from scaler.plan.next_stage.prewarm import _finished_steps
from scaler.plan.next_stage.runs import Runs, follow_runs
from scaler.plan.next_stage.steps import End, find_steps, job_key
from scaler.plan.reading import (
    FinishedBuild,
    Origin,
    PoolId,
    Reading,
    RunningBuild,
    WaitingBuild,
    group_by_needs,
)
from tests.support.next_stage_steps import AGENTS, build, runs_with


def record_of(runs, key="compile"):
    return with_runs({}, [(key, run) for run in runs])


# What is remembered


def test_the_usual_followers_are_the_median_and_the_usual_time_is_the_lower_quartile():
    seconds_and_followers = [(100, 3), (200, 4), (300, 4), (400, 4), (500, 90)]
    runs = tuple(StepRun(at, *run) for at, run in enumerate(seconds_and_followers))

    assert usual(runs) == Usual(followers=4, seconds=200, longest_seconds=500)


def test_nothing_is_usual_before_the_third_run_or_if_half_of_the_runs_had_no_followers():
    assert usual(runs_with(4, 4)) is None
    assert usual(runs_with(4, 4, 0, 0)) is None


def test_the_durations_of_runs_without_followers_do_not_count():
    runs = (*runs_with(4, 4, 4), StepRun(3, 5, 0), StepRun(4, 5, 0))

    assert usual(runs) == Usual(followers=4, seconds=600, longest_seconds=600)


def test_a_stage_that_is_removed_gets_spares_for_ten_more_runs_and_is_forgotten_after_twenty():
    old_runs = [4] * 100

    assert usual(record_of(runs_with(*old_runs, *[0] * 9))["compile"]).followers == 4
    assert usual(record_of(runs_with(*old_runs, *[0] * 10))["compile"]) is None
    assert record_of(runs_with(*old_runs, *[0] * 20)) == {}


def test_a_new_stage_is_learnt_in_three_runs_however_old_the_pipeline_is():
    record = record_of(runs_with(*[0] * 15, 4, 4, 4))

    assert usual(record["compile"]).followers == 4


def test_a_run_that_is_recorded_again_counts_once_with_its_later_followers():
    assert record_of([StepRun(7, 600, 1), StepRun(7, 600, 4)]) == {"compile": (StepRun(7, 600, 4),)}


def test_of_5000_jobs_those_that_ran_last_are_kept():
    record = with_runs({}, [(f"job {at}", StepRun(at, 60, 1)) for at in range(5000)])

    assert record.keys() == {f"job {at}" for at in range(5000 - MAX_STEPS, 5000)}


def test_merging_keeps_a_run_without_followers_that_came_first():
    stored = {"compile": runs_with(0, 4, 4)}

    assert merged({}, stored) == stored


def test_the_key_of_a_job_depends_on_its_pipeline_and_not_on_its_run():
    key = job_key(Origin("nightly", "run 1", "compile"))

    assert key == job_key(Origin("nightly", "run 2", "compile"))
    assert key != job_key(Origin("docs", "run 1", "compile"))


# Which build followed which


def followers_by_step(*builds):
    """Return the keys of the followers of each step that has any. A stage's key ends in a plus."""
    steps = [step for step in find_steps(builds) if step.followers]
    return {step.key: [follower.key for follower in step.followers] for step in steps}


def test_a_follower_is_queued_from_one_second_before_the_end_until_15_seconds_after_it():
    queue_times = {"too early": 598, "rounded": 599, "last": 615, "too late": 616}
    later_builds = [build(at, key, at) for key, at in queue_times.items()]

    followers = followers_by_step(build(1, "compile", 0, 600), *later_builds)

    assert followers == {"compile": ["rounded", "last"]}


def test_a_build_that_is_cancelled_at_once_is_not_followed_by_itself_or_by_its_own_stage():
    assert followers_by_step(build(1, "a", 0, 0.5), build(2, "b", 0)) == {}


def test_a_stage_is_followed_only_by_what_comes_after_its_last_build():
    stage = [build(1, "a", 0, 100), build(2, "b", 0, 600)]

    followers = followers_by_step(*stage, build(3, "after a", 103), build(4, "after b", 603))

    assert followers == {"a": ["after a"], "b": ["after b"], "a+": ["after b"]}


def test_a_stage_has_not_ended_while_one_of_its_builds_runs():
    *_, stage = find_steps([build(1, "a", 0, 100), build(2, "b", 0)])

    assert stage.is_stage
    assert stage.end is None


def test_the_builds_after_an_approval_are_not_one_stage_with_the_first_builds():
    steps = find_steps([build(1, "a", 0, 100), build(2, "b", 5000)])

    assert not any(step.is_stage for step in steps)


# Following a pool

ORIGIN = Origin("nightly", "run 1", "compile")
RUNNING = RunningBuild(1, Needs(), "agent", queued_at=0, assigned_at=0, origin=ORIGIN)
FINISHED = FinishedBuild(1, Needs(), queued_at=0, finished_at=110, assigned_at=0, origin=ORIGIN)


def reading(at, **builds):
    return Reading(PoolId("acme", 1), at, **builds)


def runs_after(*readings):
    """Return a pool's runs after these readings, and the runs that the last reading changed."""
    runs = Runs()
    for pool in readings:
        runs, changed_runs = follow_runs(runs, pool, lambda builds: dict.fromkeys(builds, AGENTS))
    return runs, changed_runs


def builds_after(*readings):
    """Return the builds that are remembered after these readings of a pool."""
    runs, _ = runs_after(*readings)
    return [build for run in runs.by_id.values() for build in run.builds.values()]


def test_a_build_that_has_disappeared_ended_between_two_readings_until_azure_lists_it():
    readings = [reading(100, running=(RUNNING,)), reading(130)]

    (estimated,) = builds_after(*readings)
    (exact,) = builds_after(*readings, reading(160, finished=(FINISHED,)))

    assert estimated.end == End(100, 130)
    assert exact.end == End(110, 110)


def test_a_build_that_was_queued_while_azure_answered_did_not_end_before_it_was_queued():
    late_build = replace(RUNNING, queued_at=102, assigned_at=102)

    (remembered,) = builds_after(reading(100, running=(late_build,)), reading(130))

    assert remembered.end == End(102, 130)


def test_a_build_that_got_its_agent_while_azure_answered_has_no_negative_duration():
    late_build = replace(RUNNING, assigned_at=103)
    _, changed_runs = runs_after(reading(100, running=(late_build,)), reading(130))

    [(_, step_run)] = _finished_steps(changed_runs, AGENTS)

    assert step_run.seconds == 0


def test_an_older_reading_does_not_end_a_build():
    (remembered,) = builds_after(reading(100, running=(RUNNING,)), reading(90))

    assert remembered.end is None


def test_a_run_that_waits_for_an_approval_is_forgotten_although_azure_still_lists_its_build():
    listed = [reading(at, finished=(FINISHED,)) for at in (130, 700, 730, 760)]

    assert len(builds_after(*listed[:2])) == 1
    assert builds_after(*listed) == []


def test_a_run_is_kept_for_as_long_as_one_of_its_builds_runs():
    other_build = replace(RUNNING, id=2)
    first = reading(130, running=(other_build,), finished=(FINISHED,))

    assert len(builds_after(first, reading(9000, running=(other_build,)))) == 2


def test_a_build_without_the_ids_of_its_run_is_left_out():
    running = replace(RUNNING, origin=None)
    finished = replace(FINISHED, id=2, origin=None)
    waiting = group_by_needs([(Needs(), WaitingBuild(queued_at=0, id=3))])

    assert (
        builds_after(reading(130, waiting=waiting, running=(running,), finished=(finished,))) == []
    )

"""Tests the corners of `prewarmNextStage` on its pure functions, with exact times in seconds.

The stories beside this file show that the parts work together. They cannot arrange that two builds
end in the same second, for example, or afford to play a thousand runs.
"""

import pytest
from msgspec.structs import replace

from matchers import Needs
from scaler.plan.next_stage.followers import MAX_STEPS, StepRun, Usual, merged, usual, with_runs
from scaler.plan.next_stage.runs import Runs, follow_runs
from scaler.plan.next_stage.spares import Situation, decide_spares
from scaler.plan.next_stage.state import NextStage
from scaler.plan.next_stage.steps import End, RunBuild, find_steps, job_key
from scaler.plan.reading import (
    FinishedBuild,
    Origin,
    PoolId,
    Reading,
    RunningBuild,
    WaitingBuild,
    group_by_needs,
)
from scaler.plan.scaled_job import Key

AGENTS = Key("ci", "agents")
LEAD = 100


def runs_with(*follower_counts, seconds=600):
    """Return one run of a step for each of these numbers of followers."""
    return tuple(StepRun(at, seconds, count) for at, count in enumerate(follower_counts))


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


def build(number, key, queued_at, ended_at=None, *, waits=False, scaled_job=AGENTS):
    """Return a build that got its agent at once, unless it `waits`."""
    end = None if ended_at is None else End(ended_at, ended_at)
    assigned_at = None if waits else queued_at
    return RunBuild(number, key, "nightly", queued_at, scaled_job, assigned_at, end)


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


def builds_after(*readings):
    """Return the builds that are remembered after these readings of a pool."""
    runs = Runs()
    for pool in readings:
        runs, _ = follow_runs(runs, pool, lambda builds: dict.fromkeys(builds, AGENTS))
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


# When spares are due


class Decisions:
    """Decides the spares at one moment after another. The job `compile` takes 600 s, then 4 follow."""

    def __init__(self, **changes):
        situation = Situation(
            now=0,
            scaled_job=AGENTS,
            followers={"compile": runs_with(4, 4, 4)},
            lead=LEAD,
            builds_with_starting_job=(),
            max_spares=100,
            existing_spares=100,
            is_our_turn=lambda build_id: True,
        )
        self._situation = situation._replace(**changes)
        self._last = NextStage()
        self.foreseen = []

    def at(self, now, *runs, **changes):
        """Return the decision. Each run is a list of builds."""
        self._situation = self._situation._replace(**changes)
        steps = [step for builds in runs for step in find_steps(builds)]
        self._last, foreseen = decide_spares(steps, self._situation._replace(now=now), self._last)
        self.foreseen += foreseen
        return self._last


COMPILING = [build(1, "compile", 0)]


def compiled(follower_count, ended_at=600, **details):
    followers = [build(2 + n, "test", ended_at + 3, **details) for n in range(follower_count)]
    return [build(1, "compile", 0, ended_at), *followers]


def test_spares_are_due_from_one_lead_before_the_usual_end_until_twice_the_longest_time():
    decisions = Decisions()

    spares = [decisions.at(now, COMPILING).spares for now in (499, 500, 1200, 1201)]

    assert spares == [0, 4, 4, 0]


def test_after_the_end_spares_stay_for_15_seconds_for_the_followers_that_have_not_come():
    decisions = Decisions()
    decisions.at(500, COMPILING)

    assert decisions.at(601, compiled(0)).spares == 4
    assert decisions.at(615, compiled(3)).spares == 1
    assert decisions.at(616, compiled(3)).spares == 0


def test_a_build_that_hung_gets_no_new_spares_when_it_ends():
    decisions = Decisions()
    decisions.at(500, COMPILING)
    decisions.at(1300, COMPILING)

    assert decisions.at(5001, compiled(0, ended_at=5000)).spares == 0


def test_a_waiting_set_up_job_gets_spares_only_once_a_job_is_starting_for_it():
    followers = {"set-up": runs_with(4, 4, 4, seconds=4)}
    run = [build(1, "set-up", 0, waits=True)]

    assert Decisions(followers=followers).at(10, run).spares == 0
    assert Decisions(followers=followers, builds_with_starting_job={1}).at(10, run).spares == 4


def test_a_stage_is_timed_from_the_start_of_its_last_build():
    decisions = Decisions(followers={"a+": runs_with(4, 4, 4)}, builds_with_starting_job={2})
    late_build = build(2, "b", 0, waits=True)

    assert decisions.at(550, [build(1, "a", 0), late_build]).spares == 0
    assert decisions.at(560, [build(1, "a", 0), replace(late_build, assigned_at=555)]).spares == 0


def test_a_stage_does_not_wait_for_a_build_that_ended_without_being_seen_with_an_agent():
    stage = [build(1, "a", 0), build(2, "b", 0, ended_at=20, waits=True)]

    assert Decisions(followers={"a+": runs_with(4, 4, 4)}).at(500, stage).spares == 4


def test_followers_that_both_a_stage_and_its_last_job_have_learnt_get_spares_once():
    followers = {"a+": runs_with(4, 4, 4), "b": runs_with(4, 4, 4)}

    decision = Decisions(followers=followers).at(500, [build(1, "a", 0), build(2, "b", 0)])

    assert decision.spares == 4


def test_a_job_with_more_followers_than_its_stage_keeps_all_its_spares():
    followers = {"a+": runs_with(1, 1, 1), "b": runs_with(4, 4, 4)}

    decision = Decisions(followers=followers).at(500, [build(1, "a", 0), build(2, "b", 0)])

    assert decision.spares == 4


def test_the_stage_gets_the_spares_if_the_job_that_usually_ends_last_has_ended_early():
    followers = {"a+": runs_with(4, 4, 4), "b": runs_with(4, 4, 4)}

    decision = Decisions(followers=followers).at(500, [build(1, "a", 0), build(2, "b", 0, 100)])

    assert decision.spares == 4


def test_the_limit_on_spares_holds_for_all_runs_together_and_the_notes_stay_short():
    runs = [[build(number, "compile", 0)] for number in range(200)]

    decision = Decisions(max_spares=22).at(500, *runs)

    assert decision.spares == 22
    assert len(decision.notes) == 4
    assert decision.notes[-1] == "further spares for the followers of 3 more builds"


def test_a_run_for_which_another_cluster_comes_first_gets_no_spares_here():
    assert Decisions(is_our_turn=lambda build_id: False).at(500, COMPILING).spares == 0


def test_only_spares_that_have_a_job_count_as_started_and_as_used():
    decisions = Decisions(existing_spares=3)

    assert decisions.at(500, COMPILING).newly_started == 3
    assert decisions.at(530, COMPILING).newly_started == 0
    assert decisions.at(610, compiled(4)).newly_used == 3


@pytest.mark.parametrize("spares_left", [0, 3])
def test_the_followers_of_a_build_that_hung_use_only_the_spares_that_are_left(spares_left):
    decisions = Decisions()
    decisions.at(500, COMPILING)
    decisions.at(4000, COMPILING, existing_spares=spares_left)

    decision = decisions.at(4010, compiled(4, ended_at=4005), existing_spares=0)

    assert decision.newly_used == spares_left
    assert len(decisions.foreseen) == spares_left


def test_a_job_counts_as_a_started_spare_for_only_one_run():
    two_runs = [[build(number, "compile", 0)] for number in (1, 2)]

    assert Decisions(existing_spares=5).at(500, *two_runs).newly_started == 5


def test_spares_that_are_still_wanted_count_as_used_although_other_builds_took_some():
    decisions = Decisions()
    decisions.at(500, COMPILING)
    decisions.at(530, COMPILING, existing_spares=1)

    assert decisions.at(610, compiled(4)).newly_used == 4


def test_the_count_of_used_spares_never_falls():
    decisions = Decisions()
    decisions.at(500, COMPILING)
    decisions.at(610, compiled(4))

    assert decisions.at(640, compiled(1)).newly_used == 0


def test_the_count_of_used_spares_does_not_fall_if_azure_lists_the_build_as_running_again():
    decisions = Decisions()
    decisions.at(500, COMPILING)
    decisions.at(1300, compiled(4, ended_at=1290))

    assert decisions.at(1330, COMPILING, existing_spares=0).newly_used == 0


def test_only_the_usual_number_of_followers_counts_as_foreseen():
    decisions = Decisions()
    decisions.at(500, COMPILING)

    assert decisions.at(610, compiled(9)).spares == 0
    assert decisions.foreseen == [603] * 4


def test_followers_whose_spares_came_too_late_are_left_to_the_forecast():
    decisions = Decisions()
    decisions.at(500, COMPILING)

    decisions.at(520, compiled(4, ended_at=510))

    assert decisions.foreseen == []


@pytest.mark.parametrize(
    "limit",
    [
        pytest.param({"max_spares": 3}, id="a cap"),
        pytest.param({"existing_spares": 3}, id="a budget"),
        pytest.param(
            {"max_spares": 3, "is_our_turn": lambda build_id: build_id != 1},
            id="a cap, and the spares are in another cluster",
        ),
    ],
)
def test_followers_that_a_limit_left_without_a_spare_are_left_to_the_forecast(limit):
    decisions = Decisions(**limit)
    decisions.at(500, COMPILING)

    decisions.at(610, compiled(4))

    assert decisions.foreseen == [603] * 3


def test_a_follower_counts_as_foreseen_only_in_the_cluster_whose_forecast_learns_it():
    decisions = Decisions(is_our_turn=lambda build_id: build_id <= 2)
    decisions.at(500, COMPILING)

    decisions.at(610, compiled(4))

    assert decisions.foreseen == [603]


def test_the_followers_of_another_scaled_job_use_no_spares_of_this_one():
    decisions = Decisions()
    decisions.at(500, COMPILING)

    decision = decisions.at(610, compiled(4, scaled_job=Key("ci", "gpu")))

    assert decision.newly_used == 0

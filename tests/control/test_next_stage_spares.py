"""Tests when the spares of `prewarmNextStage` are due, and how they are counted.

These tests call the pure decision, so that they can use exact times in seconds.
"""

import pytest
from msgspec.structs import replace

from scaler.plan.next_stage.spares import Situation, decide_spares
from scaler.plan.next_stage.state import NextStage
from scaler.plan.next_stage.steps import find_steps
from scaler.plan.scaled_job import Key
from tests.support.next_stage_steps import AGENTS, build, runs_with

LEAD = 100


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
            is_first_cluster=lambda build_id: True,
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


def test_a_job_that_usually_ends_at_once_keeps_its_spares_for_one_lead():
    decisions = Decisions(followers={"compile": runs_with(4, 4, 4, seconds=0)})

    spares = [decisions.at(now, COMPILING).spares for now in (1, LEAD, LEAD + 1)]

    assert spares == [4, 4, 0]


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
    assert Decisions(is_first_cluster=lambda build_id: False).at(500, COMPILING).spares == 0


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
            {"max_spares": 3, "is_first_cluster": lambda build_id: build_id != 1},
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
    decisions = Decisions(is_first_cluster=lambda build_id: build_id <= 2)
    decisions.at(500, COMPILING)

    decisions.at(610, compiled(4))

    assert decisions.foreseen == [603]


def test_the_followers_of_another_scaled_job_use_no_spares_of_this_one():
    decisions = Decisions()
    decisions.at(500, COMPILING)

    decision = decisions.at(610, compiled(4, scaled_job=Key("ci", "gpu")))

    assert decision.newly_used == 0

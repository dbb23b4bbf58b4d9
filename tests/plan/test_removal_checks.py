"""Tests each check that keeps a Job with work from being removed.

In the simulations several checks usually protect the same Job, so a broken check could go
unnoticed there. Each case here depends on a single check.
"""

import pytest
from msgspec.structs import replace

from scaler.plan.cycle import plan
from scaler.plan.job import Job
from scaler.plan.memory import Memory
from scaler.plan.policy import BackoffSettings, Policy
from scaler.plan.reading import Agent, PoolId, Reading
from scaler.plan.removal.removable import Removable, has_no_work, is_unchanged
from scaler.plan.removal.steps import NextAction, Step, next_action
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.settings import ScaledJobSettings, TriggerSettings
from scaler.plan.snapshot import Snapshot

POOL = PoolId("acme", 1)
IDLE_TIMEOUT = 60
DEFAULT_AGENT_TIMEOUT = 300

IDLE_JOB = Job("job", created_at=100, pods=("pod",), started_at=110, any_started=True)
EXITED_JOB = replace(IDLE_JOB, exited_at=120)
PENDING_JOB = Job("job", created_at=100, pods=("pod",), pending_since=100)
POD_AGENT = Agent(1, "pod")


def is_candidate(job, agents, watched_seconds=1000, **scaled_job_changes):
    """Plan twice, `watched_seconds` apart, and return whether the second plan would remove the Job.

    By its own timestamps, the Job is already far older than any timeout at the first plan.
    """
    scaled_job = ScaledJob(
        Key("ci", "agents"),
        triggers={POOL: (TriggerSettings(),)},
        jobs=(job,),
        settings=ScaledJobSettings(idle_timeout_seconds=IDLE_TIMEOUT),
        may_remove=True,
    )
    scaled_job = replace(scaled_job, **scaled_job_changes)
    policy = Policy(backoff=BackoffSettings())

    memory = Memory()
    first_plan_at = 5000
    for now in (first_plan_at, first_plan_at + watched_seconds):
        reading = Reading(POOL, now, agents=agents, agents_at=now)
        snapshot = Snapshot(now, (scaled_job,), {POOL: reading}, policy)
        group_plan, memory = plan(snapshot, memory)
    return bool(group_plan.scaled_jobs[scaled_job.key].removable)


for_each_removable_job = pytest.mark.parametrize(
    ("job", "agents"),
    [
        pytest.param(IDLE_JOB, (POD_AGENT,), id="idle"),
        pytest.param(EXITED_JOB, (), id="exited"),
        pytest.param(PENDING_JOB, (), id="pending"),
    ],
)


@for_each_removable_job
def test_a_timeout_counts_only_the_time_for_which_the_scaler_has_watched_the_job(job, agents):
    assert is_candidate(job, agents)
    assert not is_candidate(job, agents, watched_seconds=IDLE_TIMEOUT - 1)


@for_each_removable_job
@pytest.mark.parametrize(
    "change",
    [{"paused": True}, {"silent": True}, {"in_error": True}, {"may_remove": False}],
    ids=str,
)
def test_a_job_stays_if_its_scaled_job_is_not_polled_or_removal_is_off(job, agents, change):
    assert not is_candidate(job, agents, **change)


@for_each_removable_job
def test_a_suspended_job_stays(job, agents):
    assert not is_candidate(replace(job, suspended=True), agents)


def test_a_job_stays_while_one_of_its_pods_is_missing():
    assert not is_candidate(replace(IDLE_JOB, lacks_pods=True), (POD_AGENT,))


def test_a_job_stays_while_one_of_its_pods_has_no_agent():
    assert not is_candidate(replace(IDLE_JOB, pods=("pod", "second")), (POD_AGENT,))


def test_a_job_stays_if_its_agent_could_belong_to_another_pod():
    job = replace(IDLE_JOB, hosts=("shared-host",))
    agent = Agent(1, "other", host="shared-host")

    assert not is_candidate(job, (agent,))


def test_a_pending_job_stays_while_one_of_its_containers_runs():
    assert not is_candidate(replace(PENDING_JOB, any_started=True), ())


def test_a_job_with_an_exited_container_stays_while_its_agent_may_still_register():
    assert not is_candidate(EXITED_JOB, (), watched_seconds=DEFAULT_AGENT_TIMEOUT - 1)


@pytest.mark.parametrize(
    ("agents", "was_seen"),
    [
        pytest.param([], True, id="its agent was seen and is gone"),
        pytest.param([Agent(1, "pod", online=False)], False, id="its agent is offline"),
        pytest.param([Agent(1, "other", busy=True)], True, id="only another agent has a build"),
    ],
)
def test_a_job_with_an_exited_container_has_no_work_if(agents, was_seen):
    removable = Removable(EXITED_JOB, POOL, exited=True, agent_was_seen=was_seen)

    assert has_no_work(removable, agents) is True


@pytest.mark.parametrize(
    ("agents", "was_seen"),
    [
        pytest.param([], False, id="its agent was never seen"),
        pytest.param(
            [Agent(1, "pod", online=False, busy=True)], True, id="its offline agent has a build"
        ),
        pytest.param(
            [Agent(1, "linux-pod", busy=True)], True, id="an agent is named after its pod"
        ),
    ],
)
def test_a_job_with_an_exited_container_may_still_have_work_if(agents, was_seen):
    removable = Removable(EXITED_JOB, POOL, exited=True, agent_was_seen=was_seen)

    assert has_no_work(removable, agents) is False


@pytest.mark.parametrize(
    ("removable", "change"),
    [
        pytest.param(Removable(IDLE_JOB, POOL), {"pods": ("pod", "second")}, id="a new pod"),
        pytest.param(Removable(IDLE_JOB, POOL), {"lacks_pods": True}, id="a missing pod"),
        pytest.param(Removable(IDLE_JOB, POOL), {"started_at": 500}, id="a restart"),
        pytest.param(Removable(IDLE_JOB, POOL), {"suspended": True}, id="a suspension"),
        pytest.param(Removable(PENDING_JOB), {"any_started": True}, id="a container started"),
        pytest.param(Removable(PENDING_JOB), {"pending_since": None}, id="the pod started"),
    ],
)
def test_the_last_read_before_a_deletion_notices_a_change(removable, change):
    changed_job = replace(removable.job, **change)

    assert is_unchanged(removable, removable.job)
    assert not is_unchanged(removable, changed_job)


@pytest.mark.parametrize(
    ("step", "is_enabled", "within_two_minutes", "after_two_minutes"),
    [
        (Step.DISABLING, True, NextAction.WAIT, NextAction.DONE),
        (Step.DISABLING, False, NextAction.DELETE_JOB, NextAction.DELETE_JOB),
        (Step.DELETING, False, NextAction.WAIT, NextAction.ENABLE),
        (Step.ENABLING, False, NextAction.ENABLE, NextAction.ENABLE),
        (Step.ENABLING, True, NextAction.DONE, NextAction.DONE),
    ],
)
def test_a_removal_waits_until_its_last_write_shows_or_two_minutes_have_passed(
    step, is_enabled, within_two_minutes, after_two_minutes
):
    agent = replace(POD_AGENT, enabled=is_enabled)

    assert next_action(step, 119, agent, job_exists=True, removable=True) is within_two_minutes
    assert next_action(step, 120, agent, job_exists=True, removable=True) is after_two_minutes

"""Each guard of a removal by itself. In the simulations, one often stands behind another."""

import pytest
from msgspec.structs import replace

from scaler.plan.cycle import plan
from scaler.plan.job import Job
from scaler.plan.memory import Memory
from scaler.plan.policy import BackoffSettings, Policy
from scaler.plan.reading import Agent, PoolId, Reading
from scaler.plan.removal.removable import Removable, has_no_work, is_unchanged
from scaler.plan.removal.steps import Next, Step, what_next
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.settings import ScaledJobSettings, TriggerSettings
from scaler.plan.snapshot import Snapshot

POOL = PoolId("acme", 1)
IDLE = Job("j", 100, pods=("p",), started_at=110, any_started=True)
EXITED = replace(IDLE, exited_at=120)
PENDING = Job("j", 100, pods=("p",), pending_since=100)
OWN = Agent(1, "p")


def is_listed(job, agents=(), seen_for=1000, **fields):
    given = {"settings": ScaledJobSettings(idle_timeout_seconds=60), "may_remove": True} | fields
    scaled_job, memory = (
        ScaledJob(Key("ci", "a"), triggers={POOL: (TriggerSettings(),)}, jobs=(job,), **given),
        Memory(),
    )
    for now in (5000, 5000 + seen_for):
        pool = Reading(POOL, now, agents=agents, agents_at=now)
        outcomes, memory = plan(
            Snapshot(now, (scaled_job,), {POOL: pool}, Policy(backoff=BackoffSettings())), memory
        )
    return bool(outcomes.scaled_jobs[scaled_job.key].removable)


@pytest.mark.parametrize(("job", "agents"), [(IDLE, (OWN,)), (EXITED, ()), (PENDING, ())])
def test_only_what_the_server_has_seen_itself_counts_towards_a_timeout(job, agents):
    assert (is_listed(job, agents), is_listed(job, agents, seen_for=59)) == (True, False)
    for field in ("paused", "silent", "in_error"):
        assert not is_listed(job, agents, **{field: True})
    assert not is_listed(job, agents, may_remove=False)
    assert not is_listed(replace(job, suspended=True), agents)


KEPT = {
    "a pod is missing": (replace(IDLE, lacks_pods=True), (OWN,), {}),
    "a pod has no agent": (replace(IDLE, pods=("p", "q")), (OWN,), {}),
    "its agent fits several pods": (replace(IDLE, hosts=("h",)), (Agent(1, "x", "h"),), {}),
    "a container runs": (replace(PENDING, any_started=True), (), {}),
    "its agent may yet register": (EXITED, (), {"seen_for": 299}),
}


@pytest.mark.parametrize("case", KEPT)
def test_a_job_is_no_candidate_while(case):
    job, agents, fields = KEPT[case]
    assert not is_listed(job, agents, **fields)


EXITED_JOBS = {
    "its agent was seen and is gone": ([], True, True),
    "its agent was never seen": ([], False, False),
    "its agent has an offline registration": ([Agent(1, "p", online=False)], False, True),
    "its offline agent has a build": ([Agent(1, "p", online=False, busy=True)], True, False),
    "an agent is named after its pod": ([Agent(1, "linux-p", busy=True)], True, False),
    "another agent has a build": ([Agent(1, "x", busy=True)], True, True),
}


@pytest.mark.parametrize("case", EXITED_JOBS)
def test_whether_a_job_whose_container_has_exited_may_go(case):
    agents, was_seen, may_go = EXITED_JOBS[case]
    assert has_no_work(Removable(EXITED, POOL, exited=True, was_seen=was_seen), agents) is may_go


@pytest.mark.parametrize(
    ("entry", "change"),
    [
        (Removable(IDLE, POOL), {"pods": ("p", "q")}),
        (Removable(IDLE, POOL), {"lacks_pods": True}),
        (Removable(IDLE, POOL), {"started_at": 500}),
        (Removable(IDLE, POOL), {"suspended": True}),
        (Removable(PENDING), {"any_started": True}),
        (Removable(PENDING), {"pending_since": None}),
    ],
    ids=str,
)
def test_the_last_read_of_the_job_must_show_no_change(entry, change):
    assert is_unchanged(entry, entry.job)
    assert not is_unchanged(entry, replace(entry.job, **change))


@pytest.mark.parametrize(
    ("step", "enabled", "at_first", "later"),
    [
        (Step.DISABLING, True, Next.WAIT, Next.DONE),
        (Step.DISABLING, False, Next.DELETE_JOB, Next.DELETE_JOB),
        (Step.DELETING, False, Next.WAIT, Next.ENABLE),
        (Step.ENABLING, False, Next.ENABLE, Next.ENABLE),
        (Step.ENABLING, True, Next.DONE, Next.DONE),
    ],
)
def test_an_intent_stays_until_its_write_shows_or_cannot_land(step, enabled, at_first, later):
    agent = replace(OWN, enabled=enabled)
    steps = [what_next(step, age, agent, job_exists=True, removable=True) for age in (119, 120)]
    assert steps == [at_first, later]

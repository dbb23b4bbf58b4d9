"""One team's trouble, or a slow service, stops nobody else's scaling."""

import json
from dataclasses import replace

import msgspec
import pytest

from scaler.cluster.kube import KubeError
from scaler.config import keys
from scaler.control import planner
from scaler.control.tasks import events
from scaler.failure import ErrorKind, Failure
from scaler.plan.budget import fill
from tests.simulation.workload import Program, ScaledJob

FOR_LONG = Program(work_seconds=(10_000, 10_000))
BACKOFF = {"backoff": None}


def budget(resources, **more):
    return {"budgets": {"root": {"resources": resources}} | more}


def workers(name, share=None, **fields):
    stated = fields.pop("keys", {}) | ({"share": share} if share else {})
    return ScaledJob(name, stated, fields.pop("program", FOR_LONG), queue=name, **fields)


def flood(sim, count=1000):
    for each in sim.scaled_jobs:
        if each.queue:
            sim.send(each, count)
    return sim


@pytest.mark.parametrize("at_start", [False, True])
def test_a_forbidden_namespace_stops_only_itself_and_the_budgets_that_it_may_use(
    simulate, at_start
):
    own = {"resources": {"jobs": "2"}, "namespaces": ["ci"]}
    kinds = [
        workers("lost", namespace="ml"),
        workers("a", "root"),
        workers("b", "own"),
        workers("c"),
    ]
    sim = simulate(*kinds, config=budget({"jobs": "2"}, own=own), namespaces=("ci", "ml"))
    sim.run(0 if at_start else 40).api.forbid(["ml"])
    assert flood(sim, 3).run(60).counts() == [0, 0, 2, 3]
    assert "lacks that right" in sim.status().namespace_problems["ml"]
    assert sim.decision(kinds[1]).held_back_by.startswith("the namespace ml may hold a part of it")
    assert sim.scaler.why_not_ready() is None
    sim.api.forbid([])
    assert (sim.run(40).counts(), sim.status().namespace_problems) == ([3, 2, 2, 3], {})


def test_the_jobs_of_a_namespace_that_cannot_be_seen_cover_no_build(simulate):
    lost = ScaledJob("a", {"warmJobs": 1}, Program(node_seconds=(800, 800)), namespace="ml")
    sim = simulate(lost, ScaledJob("b", {"cost": 1}), namespaces=("ci", "ml")).run(40)
    sim.api.forbid(["ml"])
    build = sim.queue()
    assert sim.run(30) and build.agent.name.startswith("b-")


def test_strikes_of_a_namespace_that_cannot_be_seen_are_kept(simulate):
    crashes = workers("a", program=Program(fault="exit"), namespace="ml")
    sim = flood(
        simulate(crashes, config={"backoff": {"limitCount": "1"}}, namespaces=("ci", "ml")), 1
    )
    sim.run(60).api.forbid(["ml"])
    sim.restart()
    sim.run(60).api.forbid([])
    assert (sim.run(60).report(crashes).strikes, sim.totals()) == (1, [1])


ODD = {
    "40,000 keys": {"keys": {f"warmJob{n}": "1" for n in range(40_000)}},
    "a negative parallelism": {"parallelism": -1, "maximum": 2**31 - 1, "keys": {"warmJobs": 1}},
    "half a byte of memory": {
        "requests": {"memory": "512m"},
        "maximum": 10**6,
        "keys": {"warmJobs": 10**6},
    },
    "a negative maximum": {"maximum": -1},
    "5,000 triggers": {"more_triggers": [{"region": n} for n in range(5000)]},
}


@pytest.mark.parametrize("case", ODD)
def test_an_odd_neighbour_costs_a_bounded_number_of_steps(simulate, monkeypatch, case):
    steps = []
    for module, name in ((fill.Filling, "_charge"), (keys, "nearest")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real: steps.append(1) or real(*a))
    odd = workers("odd", "root", keda_fault="silent", **ODD[case])
    plain = workers(
        "plain", "root", requests={"cpu": "1", "memory": "1Gi"}, maximum=3, keys={"warmJobs": 1}
    )
    sim = simulate(odd, plain, config=budget({"cpu": "100", "memory": "100Gi"}))
    assert flood(sim).run(1).counts() == [0, 3]
    assert len(steps) < 10_000


def test_too_many_triggers_are_refused(simulate):
    many = workers("a", more_triggers=[{"region": n} for n in range(200)])
    assert "at most 200" in simulate(many).run(1).report(many).errors[0]


def test_triggers_past_the_first_ten_count_once_they_have_called(simulate):
    many = workers(
        "a", more_triggers=[{"region": n} for n in range(11)], program=Program(fault="hang")
    )
    assert flood(simulate(many), 1).run(40).counts() == [12]


def test_a_plan_that_fails_ends_only_its_own_group(simulate, monkeypatch, log):
    real = planner.plan
    monkeypatch.setattr(
        planner, "plan", lambda s, m: 1 / 0 if s.scaled_jobs[0].key.name == "a" else real(s, m)
    )
    sim = flood(simulate(workers("a"), workers("b")), 2)
    assert sim.run(100).counts() == [0, 2]
    assert "ZeroDivisionError" in sim.report(sim.scaled_jobs[0]).errors[0]
    assert len(log("a plan failed unexpectedly", forget=True)) == 1
    monkeypatch.undo()
    assert sim.run(30).counts() == [2, 2]


def test_a_duty_that_fails_is_started_again(simulate, monkeypatch, log):
    faults = [ValueError()]

    async def post(_kube, _scaled_job, reason, *_):
        if faults:
            raise faults.pop()
        posted.append(reason)

    posted = []
    monkeypatch.setattr(events.actions, "post_warning", post)
    sim = flood(simulate(workers("a", program=Program(fault="exit")), config=BACKOFF), 1).run(200)
    assert [line["duty"] for line in log("a duty failed unexpectedly", forget=True)] == [
        "post events"
    ]
    assert posted.count("BackOff") == sim.report(sim.scaled_jobs[0]).strikes - 1 > 0


@pytest.mark.parametrize("interval", [1, 5, 30])
@pytest.mark.parametrize("seconds_a_job", [1, 10])
def test_a_budget_holds_while_admission_is_slow(simulate, interval, seconds_a_job):
    slow = workers("a", "root", create_seconds=seconds_a_job, interval=interval)
    sim = simulate(slow, workers("b", "root", interval=interval), config=budget({"jobs": "30"}))
    sim.send(slow, 1000)
    assert flood(sim.run(1)).run(400).counts() == [30, 0]


@pytest.mark.parametrize("interval", [1, 5, 30])
def test_a_budget_holds_while_the_watch_stalls(simulate, interval):
    kinds = [workers(name, "root", interval=interval, phase=n / 2) for n, name in enumerate("ab")]
    sim = simulate(*kinds, config=budget({"jobs": "4"})).run(29.9)
    sim.api.lag = lambda: max(0, 30 + 24.9 - sim.elapsed)
    sim.send(kinds[0], 1000)
    assert flood(sim.run(0.8)).run(100).counts() == [4, 0]


@pytest.mark.parametrize(("seconds", "waits"), [(9, 100), (30, 220)])
def test_slow_replies_from_azure_still_start_jobs_and_remove_none(simulate, seconds, waits):
    sim = simulate(ScaledJob("a", {"idleTimeoutSeconds": 30}, Program(once=False)))
    sim.organization.delay = lambda _: seconds
    builds = sim.queue(count=3)
    assert sim.run_until(lambda: all(build.agent for build in builds), waits)
    assert (sim.run(1000).totals(), sim.deletions) == ([3], [])
    sim.organization.delay = lambda _: 0
    assert sim.run(200).counts() == [0]


@pytest.mark.parametrize("seconds", [9, 30])
def test_a_late_reply_is_kept_for_a_poll_that_comes_minutes_later(simulate, seconds):
    sim = simulate(ScaledJob("a", interval=300))
    sim.organization.delay = lambda _: seconds
    sim.queue(count=3, seconds=2000)
    assert sim.run(1000).totals() == [3]


def test_the_builds_count_though_their_reply_says_that_the_agents_must_wait(simulate):
    def throttle(name):
        if name in ("agents", "agent"):
            raise Failure(ErrorKind.THROTTLED, "waiting for its Retry-After")
        return 0

    sim = simulate(ScaledJob("a", {"warmJobs": 1}, replace(FOR_LONG, own_name=True))).run(100)
    sim.organization.delay = throttle
    sim.queue(count=3)
    assert sim.run(30).counts() == [4]


def test_a_late_reply_serves_its_caller_once_and_no_other(simulate):
    first, second = (
        ScaledJob("a", interval=100),
        ScaledJob("b", {"demands": "x"}, interval=1000, phase=250),
    )
    sim = simulate(first, second).run(50)
    delays = iter([9])
    sim.organization.delay = lambda name: next(delays, 1000) if name == "builds" else 0
    sim.queue(seconds=1000)
    assert (sim.run(100).totals(), sim.run(100).totals()) == ([0, 0], [1, 0])
    assert "did not answer" in sim.run(20).report(second).errors[0]
    assert "did not answer" in sim.run(50).report(first).errors[0]


def test_the_lease_is_kept_and_calls_are_answered_when_each_request_takes_3_s(simulate, log):
    sim = simulate(workers("a", interval=1, program=Program()))
    sim.api.delay = lambda *_: 3
    sim.run(30)
    assert not sim.run_until(sim.scaler.why_not_answering, 300, step=0.25)
    assert (flood(sim, 2).run(2).counts(), log("lost the Lease")) == ([2], [])


def test_only_the_holder_writes(simulate):
    sim, lost_at = simulate(ScaledJob("a", {}, Program(fault="image")), config=BACKOFF), []

    def delay(method, path):
        """The last renewal hangs while the Job is read again, just before it would be deleted."""
        if "/jobs/" in path and method == "GET":
            lost_at.append(sim.elapsed)
        is_slow = lost_at and (method == "GET" or "leases" in path)
        return (1000 if "leases" in path else 4) if is_slow else 0

    sim.api.delay = delay
    sim.queue()
    assert (sim.run(1000).deletions, len(lost_at)) == ([], 1)
    leader = sim.scaler.leader
    with pytest.raises(Failure, match="no longer holds the Lease"):
        sim.spawn(leader.store.update(lambda state: msgspec.structs.replace(state, scaled_jobs={})))
        sim.run(1)


def test_what_another_wrote_is_taken_in_and_not_overwritten(simulate, log):
    kinds = workers("a", program=Program(fault="exit")), workers("b")
    sim = simulate(*kinds, config=BACKOFF)
    sim.send(kinds[0], 1)
    stored = sim.run(20).api.objects["configmaps"]["scaler", "keda-azure-scaler"]
    theirs = json.loads(stored["data"]["state.json"])
    strikes = {"count": 7, "struckAt": 1.9e9, "trialAt": 1.9e9, "jobCreatedAt": 1.9e9}
    theirs["scaledJobs"]["ci/b"] = {"uid": "ci/b", "generation": 1, "strikes": strikes}
    intent = {
        "namespace": "x",
        "job": "j",
        "jobUid": "u",
        "organization": "o",
        "pool": 1,
        "agent": 1,
    }
    theirs["removals"] = [intent | {"since": 1.9e9, "step": "disabling"}]
    sim.api.put("configmaps", stored | {"data": {"state.json": json.dumps(theirs)}})
    now = msgspec.to_builtins(sim.run(100).stored())
    assert ["HTTP 409" in line["problem"] for line in log("stored state", forget=True)] == [True]
    assert (list(now["removals"]), now["scaledJobs"]["ci/b"]) == (
        theirs["removals"],
        theirs["scaledJobs"]["ci/b"],
    )
    assert (now["scaledJobs"]["ci/a"]["strikes"]["count"] > 1, sim.report(kinds[1]).strikes) == (
        True,
        7,
    )


def test_a_holder_that_cannot_read_its_state_says_so_and_goes_on(simulate):
    def refuse(method, path):
        if "configmaps" in path:
            raise KubeError(403, f"{method} {path}")
        return 0

    sim = simulate(workers("a"))
    sim.api.delay = refuse
    assert flood(sim, 2).run(5).counts() == [2]
    assert "the ConfigMap scaler/keda-azure-scaler cannot be read" in sim.status().state_problem
    sim.api.delay = lambda *_: 0
    assert sim.run(30).status().state_problem is None


@pytest.mark.parametrize("ahead", [1000, -1000])
@pytest.mark.parametrize("knows_it", [True, False])
def test_a_clock_that_is_off_deletes_nothing(simulate, ahead, knows_it):
    def hide_the_time(method, path):
        if path == "/version" and not knows_it:
            raise KubeError(0, path)
        return 0

    slow = Program(node_seconds=(200, 200), register_seconds=(200, 200), helper=True)
    sim = simulate(ScaledJob("a", {"idleTimeoutSeconds": 30}, slow), config=BACKOFF)
    sim.api.delay = hide_the_time
    build = sim.queue()
    sim.run(10).restart(clock_ahead=ahead)
    assert (sim.run(450).deletions, build.result) == ([], "succeeded")
    assert not knows_it or (sim.totals(), sim.events("BackOff")) == ([1], [])

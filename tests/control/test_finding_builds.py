"""`explain --build` finds a build and gives the true reason for its wait."""

import pytest

from scaler.cli import explain
from scaler.cli.status_text import render_found
from tests.simulation.workload import Program, ScaledJob

NO_NODE = Program(fault="node")
NIGHTLY = {"pipeline": "nightly", "run": "20260105.3", "run_id": 90210}
REFUSED = "refused the credential (HTTP 401)"
HOUR = 3600


@pytest.mark.parametrize("was_ever_read", [True, False])
@pytest.mark.parametrize("healthy_reader", ["another ScaledJob", "another trigger"])
def test_a_refused_token_is_named(simulate, healthy_reader, was_ever_read):
    agents = ScaledJob("agents", {"demands": "go"}, NO_NODE)
    others = [ScaledJob("other", {"demands": "zip"})]
    if healthy_reader == "another trigger":
        agents.more_triggers = [{"demands": "zip", "personalAccessTokenFromEnv": agents.token}]
        others = []
    sim = simulate(agents, *others)
    sim.queue("go", **NIGHTLY)

    sim.run(100 if was_ever_read else 0)
    agents.token = "expired"
    sim.run(200)

    assert sim.explain("nightly").startswith("ci/agents")
    assert REFUSED in sim.explain("nightly")
    assert sim.status().unmatched == ()


def test_a_scaled_object_whose_token_is_refused_shows_no_builds_of_an_old_reading(simulate):
    sim = simulate(ScaledJob("agents", {"poolName": "other"}))
    sim.queue(**NIGHTLY)
    for token in ("made-up", "expired"):
        (metadata,) = ScaledJob("", token=token).triggers(resolved=True)
        call = sim.run(10).scaler.calls.of("ci", "deployed", metadata)
        sim.clock.loop.create_task(sim.scaler.metric(call)).add_done_callback(
            lambda task: task.exception()
        )

    status = sim.run(10).status("nightly")

    assert status.builds == ()
    assert REFUSED in explain._build_not_found("nightly", status)


def test_another_cluster_is_blamed_only_for_its_own_builds(simulate):
    agents = ScaledJob("agents", {"clusters": "east,west"}, NO_NODE)
    sim = simulate(agents, cluster_name="east")
    sim.queue(count=10, **NIGHTLY)

    lines = sim.run(60).explain("nightly").splitlines()

    assert sum("left to another cluster" in line for line in lines) == 10 - sim.totals()[0] > 0


def test_every_build_of_a_run_is_found_by_the_id_in_its_url(simulate):
    sim = simulate(ScaledJob("agents", maximum=1))
    sim.queue(count=2, seconds=HOUR, **NIGHTLY)
    sim.queue(pipeline="other", run="1", run_id=90211)

    found = sim.run(100).status("90210").builds

    assert [(build.id, build.assigned_at is None) for build in found] == [(2, True), (1, False)]


def test_a_list_that_was_cut_before_one_scaled_jobs_builds_says_so(simulate):
    sim = simulate(*(ScaledJob(name, {"demands": name}, NO_NODE) for name in "ab"))
    sim.queue("a", count=25, **NIGHTLY)
    sim.run(1).queue("b", **NIGHTLY)

    status = explain._only_scaled_job(sim.run(60).status("nightly"), "ci/b")

    assert list(render_found(status)) == [
        "the list is cut short, and 6 more fit the search; give an id or a run"
    ]


@pytest.mark.parametrize(
    ("built_in", "is_served"),
    [
        ({"poolName": "Builds", "demands": "zip"}, True),
        ({"poolID": "1", "organizationURLFromEnv": "AZP_URL"}, True),
        ({"poolName": "builds", "demands": "gpu"}, False),
        ({"poolName": "other", "demands": "zip"}, False),
        ({"poolName": "builds", "demands": "zip", "paused": True}, False),
    ],
    ids=["its demands fit", "it takes any build", "other demands", "another pool", "paused"],
)
def test_a_build_that_a_built_in_trigger_serves_is_not_unmatched(simulate, built_in, is_served):
    sim = simulate(ScaledJob("migrated", {"demands": "go"}))
    sim.apply_built_in("old", **built_in)
    sim.queue("zip", **NIGHTLY)

    sim.run(300)

    assert bool(sim.status().unmatched) == bool(sim.events("BuildUnmatched")) == (not is_served)
    assert sim.explain("nightly").startswith("ci/old") == is_served


def test_a_build_is_left_to_the_built_in_trigger_while_ours_is_paused(simulate):
    ours = ScaledJob("migrated")
    sim = simulate(ours, ScaledJob("other", {"demands": "go", "demandsMatch": "all"})).run(60)
    sim.pause(ours)
    sim.apply_built_in("old", poolName="builds")
    sim.queue(**NIGHTLY)

    sim.run(60)

    assert sim.explain("nightly").startswith("ci/old")


def test_an_unmatched_build_names_the_scaled_job_whose_trigger_has_a_mistake(simulate):
    mistaken = ScaledJob("a", {"demands": "go", "targetPipelinesQueueLength": "x"})
    sim = simulate(mistaken, ScaledJob("b", {"demands": "zip"}))
    sim.queue("go", **NIGHTLY)

    sim.run(60)

    assert 'it may be meant for "ci/a"' in sim.explain("nightly")

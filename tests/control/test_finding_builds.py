"""Tests that `explain --build` finds a build and gives the true reason for its wait.

A developer knows the pipeline or the run, but not which ScaledJob should serve it. The answer must not
mislead when the scaler has only part of the picture: when a token is refused, when the list is cut
short, or when another cluster or KEDA's built-in trigger serves the build.
"""

from dataclasses import replace

import pytest

from scaler.cli import explain
from scaler.cli.not_found_text import build_not_found
from scaler.cli.status_text import render_found
from tests.simulation.azure import TOKEN
from tests.simulation.workload import Program, ScaledJob
from tests.support.explain_output import line_with

NO_NODE = Program(fault="node")
LONG_BUILDS = Program(node_seconds=(60, 60), register_seconds=(10, 10), work_seconds=(3000, 3000))
NIGHTLY = {"pipeline": "nightly", "run": "20260105.3", "run_id": 90210}
REFUSED = "refused the credential (HTTP 401)"
MAX_BUILDS_SHOWN = 20
HOUR = 3600


@pytest.mark.slow
def test_a_build_among_thousands_is_found_by_id_pipeline_or_run_in_a_short_output(simulate):
    agents = ScaledJob(
        "agents", {"demands": "go"}, replace(LONG_BUILDS, capabilities=["go"]), maximum=1
    )
    sim = simulate(agents)
    sim.queue("go", pipeline="nightly", run="20260105.3")
    # These builds get the ids 2 to 3001. Every second build matches no ScaledJob.
    for index in range(3000):
        demand = f"tool{index}" if index % 2 else "go"
        sim.queue(demand, pipeline="pr", run=f"r{index}x")

    sim.run(140)

    pod = sim.jobs[0].pods[0]
    expected = (
        f"ci/agents  build 1 (nightly #20260105.3) was assigned 1 min ago: it runs on {pod.name}"
    )
    for search in ("1", " NIGHTLY ", "20260105.3", "nightly #20260105.3", "#20260105.3", "build 1"):
        assert sim.explain(search) == expected
    assert sim.explain("r2998x").endswith("2 min: its ScaledJob is at its maxReplicaCount of 1")
    assert sim.explain("3001").endswith('it matches no ScaledJob: it demands "tool2999"')
    assert sim.explain("pr").splitlines()[MAX_BUILDS_SHOWN:] == [
        "the list is cut short, and 2980 more fit the search; give an id or a run"
    ]
    assert len(sim.explain().splitlines()) <= 15


def test_a_search_that_finds_no_build_names_the_scaled_job_whose_token_is_refused(simulate):
    healthy = ScaledJob("a", {"demands": "a"}, LONG_BUILDS)
    sim = simulate(healthy, ScaledJob("b", {"demands": "b"}, token="old"))
    sim.queue("a", **NIGHTLY)

    sim.run(40)

    status = explain._only_scaled_job(sim.status("nightly"), "ci/b")
    assert status.builds == ()
    assert status.builds_found == 0
    message = build_not_found("nightly", status)
    assert line_with(message, "ci/b is failing", "may have expired")


@pytest.mark.parametrize("was_ever_read", [True, False])
@pytest.mark.parametrize("healthy_reader", ["another ScaledJob", "another trigger"])
def test_a_build_whose_trigger_has_a_refused_token_is_not_called_unmatched(
    simulate, healthy_reader, was_ever_read
):
    """The scaler still sees the build, through a trigger that does not match it."""
    agents = ScaledJob("agents", {"demands": "go"}, NO_NODE)
    if healthy_reader == "another trigger":
        agents.more_triggers = [{"demands": "zip", "personalAccessTokenFromEnv": agents.token}]
        sim = simulate(agents)
    else:
        sim = simulate(agents, ScaledJob("other", {"demands": "zip"}))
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

    # The ScaledObject `deployed` reads the pool once with a valid token, and is then refused.
    for token in (TOKEN, "expired"):
        sim.run(10)
        (metadata,) = ScaledJob("", token=token).triggers(resolved=True)
        call = sim.scaler.calls.of("ci", "deployed", metadata)
        poll = sim.clock.loop.create_task(sim.scaler.metric(call))
        # Fetching the exception keeps the expected failure from ending the simulation.
        poll.add_done_callback(lambda task: task.exception())
    sim.run(10)

    status = sim.status("nightly")
    assert status.builds == ()
    assert REFUSED in build_not_found("nightly", status)


def test_only_builds_without_a_job_here_are_said_to_be_left_to_another_cluster(simulate):
    agents = ScaledJob("agents", {"clusters": "east,west"}, NO_NODE)
    sim = simulate(agents, cluster_name="east")
    builds = sim.queue(count=10, **NIGHTLY)

    sim.run(60)

    lines = sim.explain("nightly").splitlines()
    left_to_west = sum("left to another cluster" in line for line in lines)
    assert left_to_west == len(builds) - len(sim.created(agents))
    assert left_to_west > 0


def test_every_build_of_a_run_is_found_by_the_id_in_its_url(simulate):
    sim = simulate(ScaledJob("agents", maximum=1))
    sim.queue(count=2, seconds=HOUR, **NIGHTLY)
    sim.queue(pipeline="other", run="1", run_id=90211)

    sim.run(100)

    waiting, running = sim.status("90210").builds
    assert waiting.id == 2
    assert waiting.assigned_at is None
    assert running.id == 1
    assert running.assigned_at is not None


def test_a_list_that_is_cut_before_the_builds_of_the_chosen_scaled_job_says_so(simulate):
    sim = simulate(*(ScaledJob(name, {"demands": name}, NO_NODE) for name in "ab"))
    sim.queue("a", count=25, **NIGHTLY)
    sim.run(1)
    sim.queue("b", **NIGHTLY)

    sim.run(60)

    # The server lists 20 of the 26 builds, and all of those belong to a.
    status = explain._only_scaled_job(sim.status("nightly"), "ci/b")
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

    is_unmatched = not is_served
    assert bool(sim.status().unmatched) == is_unmatched
    assert bool(sim.events("BuildUnmatched")) == is_unmatched
    assert sim.explain("nightly").startswith("ci/old") == is_served


def test_a_build_is_left_to_the_built_in_trigger_while_the_migrated_one_is_paused(simulate):
    migrated = ScaledJob("migrated")
    sim = simulate(migrated, ScaledJob("other", {"demands": "go", "demandsMatch": "all"}))
    sim.run(60)
    sim.pause(migrated)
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

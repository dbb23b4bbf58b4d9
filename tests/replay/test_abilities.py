"""In a replay, a build runs only on an agent that could really run it."""

import pytest

from scaler.demo.fortnight import MONDAY
from scaler.replay.abilities import Abilities
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup

PARENT = {"parent": "template"}
CATCH_ALL = {}
EXACT_GPU = {"demands": "gpu", "requireAllDemands": "true"}
AT_LEAST_GPU = {"demands": "gpu", "requireAllDemandsAndIgnoreOthers": "true"}
PLAIN = 0
GPU = 1


def plain_and_gpu(plain_keys, gpu_keys):
    """The plain ScaledJob keeps two agents warm, and the GPU one keeps none."""
    return (
        ReplayedScaledJob("plain", ({"poolID": "1", **plain_keys},), minimum=2, interval=10),
        ReplayedScaledJob("gpu", ({"poolID": "1", **gpu_keys},), interval=10),
    )


@pytest.mark.parametrize("trigger", ["ours", "built-in"])
@pytest.mark.parametrize("plain_keys", [PARENT, CATCH_ALL], ids=["parent", "catch-all"])
def test_a_gpu_build_waits_for_a_gpu_agent_although_plain_agents_are_idle(plain_keys, trigger):
    builds = [Build(MONDAY, 60, demands=("gpu",)), Build(MONDAY + 600, 60)]
    setup = Setup("", plain_and_gpu(plain_keys, EXACT_GPU), trigger)

    run = replay(builds, setup, Assumptions(start_seconds=90))

    # The GPU build waits 0.5 s for a poll and 90 s for its agent.
    assert run.waits == [90.5, 0]
    assert run.ran_on == [GPU, PLAIN]


def test_the_built_in_trigger_with_a_parent_starts_no_job_for_a_gpu_build():
    setup = Setup("", plain_and_gpu(PARENT, EXACT_GPU), "built-in")

    run = replay([Build(MONDAY, 60, demands=("gpu",))] * 4, setup, Assumptions(start_seconds=90))

    assert len(run.scaled_jobs[PLAIN].created) == 2  # These are its warm Jobs.


@pytest.mark.parametrize(
    ("plain_keys", "gpu_keys", "demands", "can_run"),
    [
        pytest.param(PARENT, EXACT_GPU, (), {PLAIN, GPU}, id="any agent runs a plain build"),
        pytest.param(PARENT, EXACT_GPU, ("npm",), {PLAIN}, id="nobody else lists the demand"),
        pytest.param(PARENT, AT_LEAST_GPU, ("gpu", "npm"), {GPU}, id="another is asked for"),
        pytest.param({"demands": "go"}, EXACT_GPU, ("npm",), set(), id="nobody matches"),
        pytest.param(
            {"capabilities": "gpu", **PARENT}, EXACT_GPU, ("gpu",), {PLAIN, GPU}, id="both list it"
        ),
    ],
)
def test_which_agents_can_run_a_build(plain_keys, gpu_keys, demands, can_run):
    abilities = Abilities(plain_and_gpu(plain_keys, gpu_keys))

    assert abilities.of(demands).can_run == can_run


def test_what_the_files_do_not_show_is_stated_as_an_assumption():
    abilities = Abilities(plain_and_gpu(PARENT, EXACT_GPU))

    has, lacks = abilities.assumptions([("npm",), ("gpu",), ()])

    assert has.startswith('The agents of plain are assumed to have "npm"')
    assert lacks.startswith('The agents of plain are assumed to lack "gpu"')


def test_nothing_is_assumed_where_every_trigger_lists_its_capabilities():
    abilities = Abilities(plain_and_gpu({"demands": "npm"}, EXACT_GPU))

    assert list(abilities.assumptions([("npm",), ("gpu",), ()])) == []

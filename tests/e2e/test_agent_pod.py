"""Tests the examples in docs/tasks/agent-pod.md, which users copy: their manifests and start scripts.

A script must let a running build finish when the pod is stopped, and must remove the agent's
registration. Each test runs for the example with a personal access token and for the one with a
workload identity. How the second one signs in is tested in test_agent_identity.py.
"""

import re

import pytest

from tests.support.agent_pod import POD_NAME, WITH_IDENTITY, WITH_TOKEN, running_container
from tests.support.commands import COMMAND, run

DEFAULT_BUILD_TIMEOUT_SECONDS = 60 * 60

with_and_without_once = pytest.mark.parametrize("once", [True, False], ids=["once", "reused"])


@pytest.fixture(params=[WITH_TOKEN, WITH_IDENTITY], ids=["token", "identity"])
def example(request):
    return request.param


@pytest.fixture
def container(tmp_path, example, entra):
    with running_container(tmp_path / "azp", example, entra) as created:
        yield created


async def test_check_and_the_api_server_accept_the_manifest(api, example):
    output = await run(COMMAND, "check", "-", stdin=example.manifest.encode())
    assert "0 errors, 0 warnings" in output

    metadata = {"name": "agent", "namespace": "default"}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": example.job}
    accepted_job = await api.apply(job, dryRun="All")
    sidecars = accepted_job["spec"]["template"]["spec"].get("initContainers", [])
    expected_policies = ["Always"] if example is WITH_TOKEN else []
    assert [sidecar["restartPolicy"] for sidecar in sidecars] == expected_policies


def test_the_grace_period_is_longer_than_a_build(example):
    assert example.pod["terminationGracePeriodSeconds"] > DEFAULT_BUILD_TIMEOUT_SECONDS


def test_no_variable_is_named_docker(example):
    """The agent would overwrite it with the capability that it detects."""
    assert "docker" not in [variable["name"].lower() for variable in example.container["env"]]
    assert not re.search(r"\bdocker=", example.container["command"][-1], re.IGNORECASE)


def test_kubernetes_passes_the_script_on_unchanged(example):
    """In a command, Kubernetes replaces `$(NAME)` and `$$`. The tests below do not."""
    assert not re.search(r"\$\(\w+\)|\$\$", example.container["command"][-1])


async def test_the_agent_is_named_after_its_pod(container):
    container.start()
    await container.wait_for("registered")

    assert f"--agent {POD_NAME} " in container.read("registration")


async def test_the_token_is_not_in_the_capabilities_or_in_the_environment_of_builds(container):
    container.start()
    await container.wait_for("online")

    for name in ("capabilities", "build-environment"):
        assert "AZP_URL=" in container.read(name)
        assert not any(token in container.read(name) for token in container.tokens)


async def test_a_once_agent_runs_one_build_and_is_removed(container):
    container.start()
    await container.start_build()
    container.create("queued-build")
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events.count("build started") == 1
    assert not container.is_registered


async def test_a_failed_registration_fails_the_container(container):
    container.create("registration-fails")
    container.start()
    exit_code = await container.wait_for_exit()

    assert exit_code == 1
    assert "online" not in container.events


@with_and_without_once
async def test_an_agent_that_crashes_is_removed_and_fails_the_container(container, once):
    container.create("crash")
    container.start(once)
    exit_code = await container.wait_for_exit()

    assert exit_code == 1
    assert container.events == ["registering", "registered", "online", "removed"]


async def test_a_refused_removal_does_not_keep_or_fail_a_finished_container(container):
    """Azure can assign a second build to a `--once` agent just before the agent exits."""
    container.start()
    await container.start_build()
    container.create("assign-second-build")
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events[-2:] == ["build finished", "removal refused"]


@with_and_without_once
async def test_sigterm_lets_a_running_build_finish(container, once):
    container.start(once)
    await container.start_build()

    exit_code = await container.terminate_during_build()

    assert exit_code == 0
    assert "build finished" in container.events
    assert "cancelled by SIGTERM" not in container.events
    assert not container.is_registered


async def test_the_script_pauses_between_attempts_to_remove_the_agent(container):
    container.start()
    await container.start_build()

    container.send_sigterm()
    await container.wait_for("removal refused", times=2)

    # The stand-ins themselves only ever ask for 1 second.
    assert "5" in container.read("pauses").split()


async def test_a_second_sigterm_does_not_end_the_build(container):
    container.start()
    await container.start_build()
    container.send_sigterm()
    await container.wait_for("removal refused")

    container.send_sigterm()
    refusals = container.events.count("removal refused")
    await container.wait_for("removal refused", times=refusals + 3)
    container.create("finish-build")
    await container.wait_for_exit()

    assert "build finished" in container.events
    assert not container.is_registered


@pytest.mark.parametrize("example", [WITH_TOKEN], ids=["token"])
async def test_sigterm_lets_a_build_finish_although_the_token_has_expired(container):
    container.start()
    await container.start_build()
    container.create("valid-token", "a-newer-token")

    container.send_sigterm()
    await container.wait_for("token refused", times=3)
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert "build finished" in container.events


@with_and_without_once
async def test_sigterm_removes_an_idle_agent(container, once):
    container.start(once)
    await container.wait_for("online")

    container.send_sigterm()
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events == ["registering", "registered", "online", "removed"]


async def test_sigterm_during_registration_removes_the_agent_without_starting_it(container):
    container.create("registration-is-slow")
    container.start()
    await container.wait_for("registering")

    container.send_sigterm()
    container.delete("registration-is-slow")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events == ["registering", "registered", "removed"]


async def test_sigterm_does_not_hide_a_failed_registration(container):
    container.create("registration-is-slow")
    container.create("registration-fails")
    container.start()
    await container.wait_for("registering")

    container.send_sigterm()
    container.delete("registration-is-slow")
    exit_code = await container.wait_for_exit()

    assert exit_code == 1


@pytest.mark.parametrize("updates", [1, 2])
async def test_a_once_agent_survives_updates_and_still_runs_only_one_build(container, updates):
    container.start()
    await container.wait_for("online")
    for finished_updates in range(1, updates + 1):
        container.create("update")
        await container.wait_for("online", times=1 + finished_updates)

    await container.start_build()
    container.create("queued-build")
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events.count("build started") == 1
    assert not container.is_registered


async def test_a_reused_agent_survives_an_update_and_runs_more_builds(container):
    container.start(once=False)
    await container.wait_for("online")
    container.create("update")
    await container.wait_for("online", times=2)

    await container.start_build()
    container.create("finish-build")
    await container.start_build()

    assert container.events.count("build started") == 2
    assert container.events.count("registered") == 1


@with_and_without_once
async def test_sigterm_lets_a_build_finish_after_an_update(container, once):
    container.start(once)
    container.create("update")
    await container.wait_for("online", times=2)
    await container.start_build()

    await container.terminate_during_build()

    assert "build finished" in container.events
    assert not container.is_registered

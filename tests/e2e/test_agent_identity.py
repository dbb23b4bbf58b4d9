"""Tests how the agent's pod in docs/tasks/agent-pod.md signs in with a workload identity.

The script calls the stand-in for Entra ID with the real curl. A build can outlast both the access
token and the federated token, so the script must not depend on either to remove the agent.

docs/tasks/no-personal-access-token.md changes the same manifest for a service principal. Those
changes are applied and run here too.
"""

import re
import textwrap

import pytest
import yaml

from tests.simulation.entra import Application
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.agent_pod import DEVOPS_SCOPE, WITH_IDENTITY, Example, running_container
from tests.support.commands import ROOT

EXAMPLE_FOLDER = ROOT / "examples/workload-identity"
STEPS = (ROOT / "docs/tasks/no-personal-access-token.md").read_text()


@pytest.fixture
def container(tmp_path, entra):
    with running_container(tmp_path / "azp", WITH_IDENTITY, entra) as created:
        yield created


def expire_both_tokens(container, entra):
    """Let the access token expire, and replace the federated token as the kubelet would."""
    container.create("valid-token", "none")
    entra.trusted = {("tenant", "client", "federated-token-2")}
    container.create("federated", "federated-token-2")


def test_the_example_has_the_manifest_of_the_docs_and_no_stored_credential():
    manifest = (EXAMPLE_FOLDER / "scaledjob.yaml").read_text()
    values = yaml.safe_load((EXAMPLE_FOLDER / "values.yaml").read_text())

    assert manifest == WITH_IDENTITY.manifest
    assert not re.search("personalAccessToken|AZP_TOKEN|secret", manifest, re.IGNORECASE)
    assert "secrets" not in values
    assert "workloadIdentity" in values["config"]["connections"]["builds"]


def test_the_steps_in_azure_trust_the_service_account_of_the_pod():
    account, scaled_job = yaml.safe_load_all(WITH_IDENTITY.manifest)
    name = WITH_IDENTITY.pod["serviceAccountName"]
    namespace = scaled_job["metadata"]["namespace"]

    assert (account["metadata"]["namespace"], account["metadata"]["name"]) == (namespace, name)
    assert f"--subject system:serviceaccount:{namespace}:{name}\n" in STEPS
    labels = WITH_IDENTITY.job["template"]["metadata"]["labels"]
    assert labels["azure.workload.identity/use"] == "true"


async def test_the_token_request_has_the_fields_that_entra_requires(container, entra):
    forms = []

    async def record_form(request):
        forms.append(dict(await request.post()))

    entra.before_reply = record_form
    container.start()
    await container.wait_for("online")

    assert list(entra.requests) == ["POST /tenant/oauth2/v2.0/token"]
    assert forms[0] == {
        "grant_type": "client_credentials",
        "client_id": "client",
        "scope": DEVOPS_SCOPE,
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": "federated-token-1",
    }


async def test_the_agent_is_removed_after_a_build_that_outlasts_the_tokens(container, entra):
    container.start()
    await container.start_build()

    expire_both_tokens(container, entra)
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events[-2:] == ["build finished", "removed"]


async def test_sigterm_removes_an_agent_that_has_idled_for_longer_than_the_tokens(container, entra):
    container.start()
    await container.wait_for("online")

    expire_both_tokens(container, entra)
    container.send_sigterm()
    await container.wait_for_exit()

    assert container.events[-2:] == ["online", "removed"]


async def test_a_reused_agent_is_removed_if_the_tokens_expire_during_the_wait(container, entra):
    container.start(once=False)
    await container.start_build()
    container.send_sigterm()
    await container.wait_for("removal refused")

    expire_both_tokens(container, entra)
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert not container.is_registered


async def test_the_script_does_not_sign_in_for_every_attempt(container, entra):
    container.start()
    await container.start_build()

    container.send_sigterm()
    await container.wait_for("removal refused", times=13)

    # One request is for the registration, and one for each twelve attempts that have begun.
    requests = entra.request_count
    attempts = container.events.count("removal refused")
    assert 3 <= requests <= 2 + attempts // 12


async def test_a_refused_sign_in_fails_the_container_and_shows_the_reason(container, entra):
    entra.trusted.clear()
    container.start()
    exit_code = await container.wait_for_exit()

    assert exit_code == 1
    assert container.events == []
    assert "AADSTS700213" in container.read("log")


BROKEN_REPLIES = {
    "empty": Fault(status=503),
    "a page of a proxy": Fault(status=502, body=b"<html>Bad gateway</html>"),
    "no token": Fault(body=b"{}"),
}


@pytest.mark.parametrize("fault", BROKEN_REPLIES.values(), ids=BROKEN_REPLIES)
async def test_a_reply_without_a_token_fails_the_container(container, entra, fault):
    entra.fault = fault
    container.start()
    exit_code = await container.wait_for_exit()

    assert exit_code == 1
    assert container.events == []


async def test_while_entra_is_down_the_build_finishes_and_the_first_token_is_used(container, entra):
    container.start()
    await container.start_build()
    entra.fault = Fault(status=503)

    exit_code = await container.terminate_during_build()

    assert exit_code == 0
    assert "build finished" in container.events
    assert not container.is_registered


def example_with_service_principal():
    """Return the example after the changes that the page's `diff` blocks ask the reader to make."""
    manifest = WITH_IDENTITY.manifest
    for block in re.findall(r"```diff\n(.*?)```", STEPS, re.DOTALL):
        lines = textwrap.dedent(block).splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if not line.startswith("+"))
        after = "".join(line[1:] for line in lines if not line.startswith("-"))
        assert manifest.count(before) == 1
        manifest = manifest.replace(before, after)
    return Example(manifest)


def test_the_client_secret_is_mounted_where_the_script_reads_it():
    example = example_with_service_principal()
    variables = {entry["name"]: entry.get("value") for entry in example.container["env"]}
    (volume,) = [volume for volume in example.pod["volumes"] if "secret" in volume]
    folders = {mount["name"]: mount["mountPath"] for mount in example.container["volumeMounts"]}
    secret_name = volume["secret"]["secretName"]

    assert f"kubectl -n ci create secret generic {secret_name} --from-literal=secret=" in STEPS
    assert variables["CLIENT_SECRET_FILE"] == f"{folders[volume['name']]}/secret"


async def test_an_agent_with_a_service_principal_runs_a_build_and_is_removed(container, entra):
    client_secret = "a secret~with+signs&that=need/escaping"
    entra.applications["tenant", "client"] = Application(client_secrets={client_secret})
    container.example = example_with_service_principal()
    container.delete("federated")
    container.create("client-secret", client_secret)
    container.injected_variables["CLIENT_SECRET_FILE"] = str(container.folder / "client-secret")

    container.start()
    await container.start_build()
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert "build finished" in container.events
    assert not container.is_registered
    assert client_secret not in container.read("log")

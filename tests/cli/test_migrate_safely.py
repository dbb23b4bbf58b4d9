"""These tests show that `migrate` makes neither cost nor waits worse, and hides nothing it left."""

from pathlib import Path

import pytest
import yaml

from tests.support.commands import ROOT

BUILT_IN = (ROOT / "examples/built-in.yaml").read_text()
POOL = {"poolName": "linux", "organizationURL": "https://dev.azure.com/acme"}
TOKEN = {"personalAccessTokenFromEnv": "SECRET"}
QUEUE = {"queueName": "orders", "connectionFromEnv": "SECRET"}
REMOVED_TOKEN = POOL | {"personalAccessTokenFromEnv": "REMOVED"}
ACCURATE = {"scalingStrategy": {"strategy": "accurate"}}
KEY_VAULT = {"azureKeyVault": {"vaultUri": "https://acme.vault.azure.net"}}
IDENTITY = {"podIdentity": {"provider": "azure-workload", "identityId": "abc"}}


def manifest(*all_keys, spec=None, authentication=None):
    """Return a ScaledJob with a built-in trigger for each set of keys, and the variable SECRET."""
    triggers = [
        {"type": "azure-servicebus" if "queueName" in keys else "azure-pipelines", "metadata": keys}
        for keys in all_keys
    ]
    pod = {"containers": [{"name": "main", "env": [{"name": "SECRET"}]}]}
    own_spec = {"jobTargetRef": {"template": {"spec": pod}}, "triggers": triggers}
    objects = [{"kind": "ScaledJob", "metadata": {"name": "a"}, "spec": own_spec | (spec or {})}]
    if authentication:
        triggers[0]["authenticationRef"] = {"name": "azure"}
        metadata = {"name": "azure"}
        objects.append(
            {"kind": "TriggerAuthentication", "metadata": metadata, "spec": authentication}
        )
    return yaml.safe_dump_all(objects)


@pytest.fixture
def migrate(command):
    return lambda text, *flags: command("migrate", *flags, "a.yaml", files={"a.yaml": text})


def values_of(key, result):
    """Return the value that each migrated trigger has for the key."""
    triggers = yaml.safe_load(result.stdout)["spec"]["triggers"]
    return [trigger["metadata"].get(key) for trigger in triggers]


@pytest.mark.parametrize("minimum", [2, "${WARM}"])
def test_accurate_with_a_minimum_gets_absorb(migrate, check, minimum):
    result = migrate(manifest(POOL | TOKEN, QUEUE, spec=ACCURATE | {"minReplicaCount": minimum}))

    assert values_of("warmStrategy", result) == ["absorb", "absorb"]
    assert "warmStrategy is now absorb, because" in result.stderr
    assert check(result.stdout).exit_code == 0
    assert migrate(result.stdout).stdout == result.stdout


@pytest.mark.parametrize(
    "spec", [ACCURATE, ACCURATE | {"minReplicaCount": 0}, {"minReplicaCount": 2}]
)
def test_absorb_needs_both_accurate_and_a_minimum(migrate, spec):
    result = migrate(manifest(POOL | TOKEN, spec=spec))

    assert values_of("warmStrategy", result) == [None]


def test_a_queue_with_accurate_gets_receive_and_delete_and_the_reason(migrate):
    result = migrate(manifest(POOL | TOKEN, QUEUE, spec=ACCURATE))

    assert values_of("receiveMode", result) == [None, "receiveAndDelete"]
    assert "new messages would wait for busy workers" in result.stderr


def test_a_queue_without_accurate_keeps_peek_lock(migrate):
    assert values_of("receiveMode", migrate(manifest(QUEUE))) == [None]


def test_keys_that_the_user_has_set_are_kept(migrate):
    queue = QUEUE | {"receiveMode": "peekLock", "warmStrategy": "buffer"}

    result = migrate(manifest(POOL | TOKEN, queue, spec=ACCURATE | {"minReplicaCount": 2}))

    assert values_of("receiveMode", result) == [None, "peekLock"]
    assert values_of("warmStrategy", result) == [None, "buffer"]


WITHOUT_CREDENTIAL = {
    "no credential: give": manifest(POOL),
    "the container has no such variable": manifest(REMOVED_TOKEN),
    "uses azureKeyVault": manifest(POOL, authentication=KEY_VAULT),
    'the provider "azure"': manifest(POOL, authentication={"podIdentity": {"provider": "azure"}}),
    "needs the trigger key namespace": manifest({"queueName": "q"}, authentication=IDENTITY),
}


@pytest.mark.parametrize("reason", WITHOUT_CREDENTIAL)
@pytest.mark.parametrize("flags", [(), ("-i",)])
def test_nothing_is_written_if_a_trigger_would_have_no_credential(command, reason, flags):
    files = {"good.yaml": BUILT_IN, "bad.yaml": WITHOUT_CREDENTIAL[reason]}

    result = command("migrate", *flags, ".", files=files)

    assert result.exit_code == 1
    assert result.stdout == ""
    assert {name: Path(name).read_text() for name in files} == files
    assert reason in result.stderr
    assert "add connectionRef to its metadata" in result.stderr


WITH_CREDENTIAL = {
    "connection in place of a vault": manifest(
        POOL | {"connectionRef": "builds"}, authentication=KEY_VAULT
    ),
    "variable beside a vault": manifest(POOL | TOKEN, authentication=KEY_VAULT),
    "identity beside a left-over key": manifest(REMOVED_TOKEN, authentication=IDENTITY),
    "templated variable": manifest(POOL | {"personalAccessTokenFromEnv": "${VARIABLE}"}),
    "TriggerAuthentication that is not among the files": BUILT_IN,
}


@pytest.mark.parametrize("case", WITH_CREDENTIAL)
def test_a_credential_that_works_or_may_work_is_migrated(migrate, case):
    result = migrate(WITH_CREDENTIAL[case])

    assert result.exit_code == 0
    assert "type: external" in result.stdout


def test_chart_values_that_are_left_to_set_are_no_failure(migrate):
    result = migrate(manifest(POOL, authentication=IDENTITY))

    assert result.exit_code == 0
    assert result.stderr.endswith("workloadIdentity:\n  enabled: true\n")


def test_prepare_needs_no_credential(migrate):
    result = migrate(manifest(POOL, authentication=KEY_VAULT), "--prepare")

    assert result.exit_code == 0
    assert "gradual" in result.stdout


# The example has its trigger's type on line 19. The script's first two lines move that to line 21.
SCRIPT = f"#!/bin/sh\nkubectl apply -f - <<EOF\n{BUILT_IN}EOF\n"
UNREAD_FILES = {
    ".helmcharts/agents/templates/job.yaml": (BUILT_IN, 19, "give the file or its folder by name"),
    "ci/.agents.yaml": (BUILT_IN, 19, "give the file or its folder by name"),
    "deploy.sh": (SCRIPT, 21, "edit it by hand"),
    ".ci/deploy": (SCRIPT, 21, "edit it by hand"),
    "Deploy.ps1": (SCRIPT.encode("utf-16"), 21, "edit it by hand"),
}


@pytest.mark.parametrize("command_name", ["check", "migrate"])
@pytest.mark.parametrize("name", UNREAD_FILES)
def test_a_trigger_in_a_hidden_file_or_a_script_is_named(command, command_name, name):
    content, line, advice = UNREAD_FILES[name]

    result = command(command_name, ".", files={name: content, "agents.yaml": BUILT_IN})

    (warning,) = [message for message in result.output.splitlines() if name in message]
    assert result.exit_code == 0
    assert warning.startswith(f"warning: {name}: line {line}: has a built-in trigger")
    assert advice in warning


def test_a_hidden_folder_that_is_given_by_name_is_migrated(command):
    result = command("migrate", "-i", ".", ".helmcharts", files={".helmcharts/a.yaml": BUILT_IN})

    assert "type: external" in Path(".helmcharts/a.yaml").read_text()
    assert "not read" not in result.stderr


def test_a_script_that_is_given_by_name_is_refused_with_its_line(command):
    result = command("migrate", "deploy.sh", files={"deploy.sh": SCRIPT})

    assert result.exit_code == 1
    assert "deploy.sh: line 21: the built-in trigger azure-pipelines" in result.stderr


def test_a_line_of_a_script_can_be_marked_to_stay(command):
    script = SCRIPT.replace("azure-pipelines", "azure-pipelines  # keda-azure-scaler: ignore")
    script = script.replace("accurate", "accurate  # keda-azure-scaler: ignore")

    result = command("migrate", ".", files={"deploy.sh": script})

    assert "deploy.sh" not in result.stderr

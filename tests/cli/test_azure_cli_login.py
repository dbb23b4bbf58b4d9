"""Without AZP_TOKEN, `history` and `check --live` use the Azure CLI's login.

The commands run with a PATH that holds nothing but a stand-in for `az`, so they never find a real
one. The login goes only to Microsoft's hosts. For the tests in which it must reach the stand-in for
Azure Pipelines, the command is started with that one rule replaced.
"""

import json
import os
import shlex
import sys

import pytest

from scaler.config.access import AzureCliLogin, PipelinesAccess, organization_url
from scaler.config.credentials import access_from_azure_cli
from scaler.failure import Failure
from tests.cli.manifests import scaled_job
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.client import assert_no_secret
from tests.support.commands import COMMAND, run

AZURE_DEVOPS = "499b84ac-1321-427f-aa17-267ca6975798"
YEAR_2100 = 4_102_444_800
TRUSTING_THE_STAND_IN = (
    sys.executable,
    "-c",
    """
import os, sys
from scaler.cli.main import main
from scaler.config import credentials
credentials.is_azure_devops_services = lambda url: url == os.environ["AZP_URL"]
sys.exit(main(sys.argv[1:]))
""",
)


class AzureCli:
    """A script called `az`, which notes its arguments and then gives a fixed answer."""

    def __init__(self, folder):
        folder.mkdir()
        self.script = folder / "az"
        self._calls = folder / "calls"
        self._calls.touch()

    def answer(self, stdout="", stderr="", exit_code=0):
        self.script.write_text(
            "#!/bin/sh\n"
            f'echo "$*" >> {shlex.quote(str(self._calls))}\n'
            f"echo {shlex.quote(stdout)}\n"
            f"echo {shlex.quote(stderr)} >&2\n"
            f"exit {exit_code}\n"
        )
        self.script.chmod(0o755)

    @property
    def calls(self):
        return self._calls.read_text().splitlines()


@pytest.fixture
def az(tmp_path, entra):
    """Provide a stand-in for the Azure CLI that is logged in."""
    stand_in = AzureCli(tmp_path / "bin")
    token = entra.issue(f"{AZURE_DEVOPS}/.default")
    stand_in.answer(json.dumps({"accessToken": token, "expires_on": YEAR_2100}))
    return stand_in


@pytest.fixture
def environment(az, pipelines, pool):
    return os.environ | {"PATH": str(az.script.parent), "AZP_URL": pipelines.url, "AZP_TOKEN": ""}


@pytest.fixture
def files(tmp_path, pipelines):
    """Write three ScaledJobs that read the stand-in, and a config file that allows its host."""
    keys = {
        "poolName": "builds",
        "organizationURL": pipelines.url,
        "personalAccessTokenFromEnv": "TOKEN",
    }
    folder = tmp_path / "manifests"
    folder.mkdir()
    for name in ("a", "b", "c"):
        (folder / f"{name}.yaml").write_text(scaled_job(keys, name=name))
    (folder / "config.yaml").write_text("allowedHosts: [127.0.0.1]")
    return sorted(folder.iterdir())


@pytest.mark.slow
async def test_history_signs_in_with_the_azure_cli_and_nothing_else(environment, az, pool, entra):
    pool.finish(pool.start(pool.queue(), pool.register("vm")))

    output = await run(*TRUSTING_THE_STAND_IN, "history", "builds", env=environment)

    assert "Azure still had 1 finished build" in output
    assert_no_secret(output)
    assert az.calls == [f"account get-access-token --output json --resource {AZURE_DEVOPS}"]
    # The environment also has a workload identity, which the SDK's default chain would try first.
    assert entra.request_count == 0


@pytest.mark.slow
async def test_check_signs_in_with_the_azure_cli(environment, az, files):
    output = await run(*TRUSTING_THE_STAND_IN, "check", "--live", *files, env=environment)

    assert output.count('the pool "builds" can be read') == 3
    assert output.count("is its placeholder") == 3
    assert_no_secret(output)
    # One call tests the login. The other two are for all readings and for all lists of agents.
    assert len(az.calls) == 3


@pytest.mark.slow
async def test_a_token_wins_over_the_azure_cli(environment, az, files):
    environment["AZP_TOKEN"] = TOKENS["read"]

    await run(*TRUSTING_THE_STAND_IN, "history", "builds", env=environment)
    output = await run(*TRUSTING_THE_STAND_IN, "check", "--live", *files, env=environment)

    assert "can be read" in output
    assert az.calls == []


@pytest.mark.slow
async def test_the_login_goes_to_no_other_host_even_if_the_files_allow_it(
    environment, az, files, pipelines
):
    history_output = await run(COMMAND, "history", "builds", env=environment, expect=1)
    check_output = await run(COMMAND, "check", "--live", *files, env=environment)

    advice = f'set AZP_TOKEN for "127.0.0.1:{pipelines.port}"'
    assert advice in history_output
    assert f"not checked live: {advice}" in check_output
    assert az.calls == []
    assert pipelines.request_count == 0


@pytest.mark.slow
async def test_a_trigger_without_a_url_is_only_skipped(environment, az, tmp_path):
    keys = {
        "poolName": "builds",
        "organizationURLFromEnv": "TOKEN",
        "personalAccessTokenFromEnv": "TOKEN",
    }
    manifest = tmp_path / "agents.yaml"
    manifest.write_text(scaled_job(keys))
    del environment["AZP_URL"]

    output = await run(COMMAND, "check", "--live", manifest, env=environment)

    assert "not checked live: set AZP_URL" in output
    assert az.calls == []


@pytest.mark.parametrize("url", ["https://dev.azure.com/acme", "https://Acme.visualstudio.com:443"])
def test_the_login_may_go_to_azure_devops(url):
    normalized = organization_url(url)

    assert access_from_azure_cli(normalized) == PipelinesAccess(normalized, AzureCliLogin())


@pytest.mark.parametrize(
    "url",
    [
        "http://dev.azure.com/acme",
        "http://acme.visualstudio.com",
        "https://dev.azure.com:8443/acme",
        "https://dev.azure.com.example/acme",
        "https://dev.azure.com@other.example/acme",
        "https://notvisualstudio.com",
        "https://acme.servicebus.windows.net",
        "https://tfs.example/tfs/acme",
    ],
)
def test_the_login_may_not_go_elsewhere(url):
    with pytest.raises(Failure, match="set AZP_TOKEN"):
        access_from_azure_cli(organization_url(url))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        pytest.param(None, "is not installed; install it and run `az login`", id="not installed"),
        pytest.param(
            {"stderr": "ERROR: Please run 'az login' to setup account.", "exit_code": 1},
            "is not logged in; run `az login`",
            id="not logged in",
        ),
        pytest.param(
            {"stderr": "ERROR: AADSTS700082: entra-1 has expired. Run az login", "exit_code": 1},
            "(AADSTS700082); run `az login` again",
            id="expired login",
        ),
        pytest.param({"stdout": "entra-1"}, "gave no token; run `az account", id="other output"),
    ],
)
async def test_an_azure_cli_without_a_token_gives_advice(environment, az, files, answer, advice):
    if answer:
        az.answer(**answer)
    else:
        az.script.unlink()

    history_output = await run(
        *TRUSTING_THE_STAND_IN, "history", "builds", env=environment, expect=1
    )
    check_output = await run(*TRUSTING_THE_STAND_IN, "check", "--live", *files, env=environment)

    for output in (history_output, check_output):
        assert advice in output
        assert "or set AZP_TOKEN" in output
        assert_no_secret(output)
    assert check_output.count("not checked live") == 3

import argparse
import asyncio
import json
import os
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import grpc
import pytest

from scaler.cli import serve
from scaler.demo.calls import pool_trigger
from scaler.demo.poll import poll_like_keda
from scaler.failure import Failure
from tests.support.commands import COMMAND, run


def settings(*argv):
    parser = argparse.ArgumentParser()
    serve.add_arguments(parser)
    return serve.settings_from(parser.parse_args(argv))


async def test_it_serves_logs_json_and_stops_cleanly_on_sigterm(pipelines, pool):
    pool.queue()
    environment = os.environ | {"KEDA_AZURE_SCALER_LISTEN": "127.0.0.1:0"}
    argv = ("serve", "--alone", "--http-listen", "127.0.0.1:0")
    process = await asyncio.create_subprocess_exec(COMMAND, *argv, stderr=PIPE, env=environment)
    try:
        address = json.loads(await process.stderr.readline())["grpc"]
        async with grpc.aio.insecure_channel(address) as channel:
            assert (
                await poll_like_keda(channel, "ci", "agents", pool_trigger(pipelines, "builds"))
            ).value == 1
        if sys.platform == "linux":
            threads = [p.read_text() for p in Path(f"/proc/{process.pid}/task").glob("*/comm")]
            assert threads.count("libuv-worker\n") == 64, "a name that hangs would hold up others"
    finally:
        process.send_signal(signal.SIGTERM)
    rest = (await process.communicate())[1].splitlines()
    assert ([json.loads(line)["event"] for line in rest], process.returncode) == (
        ["decision", "stopped"],
        0,
    )


async def test_a_port_in_use_is_a_message(client):
    argv = (
        "serve",
        "--alone",
        "--listen",
        "127.0.0.1:0",
        "--http-listen",
        client.server.http_address,
    )
    output = await run(COMMAND, *argv, expect=1)
    assert output.startswith(f"cannot listen on {client.server.http_address}")


def test_a_flag_wins_over_its_environment_variable(monkeypatch):
    monkeypatch.setenv("KEDA_AZURE_SCALER_REFRESH_SECONDS", "2.5")
    monkeypatch.setenv("KEDA_AZURE_SCALER_MAX_STALE_SECONDS", "9")
    monkeypatch.setenv("KEDA_AZURE_SCALER_ALLOW_JOB_DELETION", "True")
    found = settings("--max-stale-seconds", "7", "--kubeconfig", "k", "--listen", ":1")
    assert (
        found.refresh_seconds,
        found.max_stale_seconds,
        found.allow_job_deletion,
        found.listen,
    ) == (2.5, 7, True, "[::]:1")


def test_the_networks_for_the_status_can_be_listed_repeated_or_set_in_the_environment(monkeypatch):
    def networks(*argv):
        return [str(network) for network in settings(*argv).status_from]

    assert networks() == []
    monkeypatch.setenv("KEDA_AZURE_SCALER_STATUS_FROM", "192.0.2.0/24")
    assert networks() == ["192.0.2.0/24"]
    repeated = networks("--status-from", "10.0.0.0/8,fd00::/8", "--status-from", "192.0.2.7")
    assert repeated == ["10.0.0.0/8", "fd00::/8", "192.0.2.7/32"]


def test_no_kubeconfig_is_picked_up_unasked(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    found = settings()
    assert (found.cluster_view, found.listen, found.http_listen) == (
        False,
        "127.0.0.1:9090",
        "127.0.0.1:8080",
    )


def test_a_bad_setup_stops_the_start_with_every_error(tmp_path):
    (tmp_path / "config.yaml").write_text("budgets: {root: {resources: {cpu: many}}}\nbackof:\n")
    with pytest.raises(Failure) as caught:
        settings(
            "--alone",
            "--config",
            str(tmp_path / "config.yaml"),
            "--tls-cert",
            "c",
            "--allow-job-deletion",
        )
    expected = [
        "did you mean backoff?",
        "budgets.root.resources.cpu",
        "--tls-key",
        "--allow-job-deletion needs",
    ]
    assert [
        part in line for part, line in zip(expected, caught.value.message.splitlines(), strict=True)
    ] == [True] * 4


@pytest.mark.parametrize(
    "argv",
    [
        ("--listen", "9090"),
        ("--refresh-seconds", "-1"),
        ("--alone", "perhaps"),
        ("--status-from", "10.0.0.0/33"),
    ],
)
def test_a_bad_value_is_named(argv, capsys):
    with pytest.raises(SystemExit):
        settings(*argv)
    assert f'"{argv[1]}" is not' in capsys.readouterr().err

"""Tests how the `serve` command reads its settings, starts and stops.

Every setting can come from a flag or from an environment variable. A wrong setting must stop the
scaler at its start, with a message that names the mistake.
"""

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

FREE_PORT = "127.0.0.1:0"
RESOLVER_THREADS = 64
"""The command enlarges uvloop's thread pool, so that a DNS lookup that hangs holds up no others."""


def parse_settings(*argv):
    parser = argparse.ArgumentParser()
    serve.add_arguments(parser)
    return serve.settings_from(parser.parse_args(argv))


def count_resolver_threads(pid):
    thread_names = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/comm")]
    return thread_names.count("libuv-worker\n")


@pytest.mark.slow
async def test_the_command_answers_keda_logs_json_and_stops_cleanly_on_sigterm(pipelines, pool):
    pool.queue()
    environment = os.environ | {"KEDA_AZURE_SCALER_LISTEN": FREE_PORT}
    argv = ("serve", "--alone", "--http-listen", FREE_PORT)
    process = await asyncio.create_subprocess_exec(COMMAND, *argv, stderr=PIPE, env=environment)

    try:
        first_log_line = json.loads(await process.stderr.readline())
        trigger = pool_trigger(pipelines, "builds")
        async with grpc.aio.insecure_channel(first_log_line["grpc"]) as channel:
            answer = await poll_like_keda(channel, "ci", "agents", trigger)
        assert answer.value == 1
        if sys.platform == "linux":
            assert count_resolver_threads(process.pid) == RESOLVER_THREADS
    finally:
        process.send_signal(signal.SIGTERM)
    _, remaining_log = await process.communicate()

    events = [json.loads(line)["event"] for line in remaining_log.splitlines()]
    assert events == ["decision", "stopped"]
    assert process.returncode == 0


@pytest.mark.slow
async def test_a_port_in_use_gives_an_error_message(client):
    used_address = client.server.http_address
    argv = ("serve", "--alone", "--listen", FREE_PORT, "--http-listen", used_address)

    output = await run(COMMAND, *argv, expect=1)

    assert output.startswith(f"cannot listen on {used_address}")


def test_a_flag_wins_over_its_environment_variable(monkeypatch):
    monkeypatch.setenv("KEDA_AZURE_SCALER_REFRESH_SECONDS", "2.5")
    monkeypatch.setenv("KEDA_AZURE_SCALER_MAX_STALE_SECONDS", "9")
    monkeypatch.setenv("KEDA_AZURE_SCALER_ALLOW_JOB_DELETION", "True")

    settings = parse_settings("--max-stale-seconds", "7", "--kubeconfig", "k", "--listen", ":1")

    assert settings.refresh_seconds == 2.5
    assert settings.max_stale_seconds == 7
    assert settings.allow_job_deletion is True
    assert settings.listen == "[::]:1"


def test_the_networks_for_the_status_can_be_listed_repeated_or_set_in_the_environment(monkeypatch):
    def networks(*argv):
        return [str(network) for network in parse_settings(*argv).status_from]

    assert networks() == []

    monkeypatch.setenv("KEDA_AZURE_SCALER_STATUS_FROM", "192.0.2.0/24")
    assert networks() == ["192.0.2.0/24"]

    from_flags = networks("--status-from", "10.0.0.0/8,fd00::/8", "--status-from", "192.0.2.7")
    assert from_flags == ["10.0.0.0/8", "fd00::/8", "192.0.2.7/32"]


def test_outside_a_cluster_the_defaults_ignore_kubeconfig_and_use_loopback(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    settings = parse_settings()

    assert settings.cluster_view is False
    assert settings.listen == "127.0.0.1:9090"
    assert settings.http_listen == "127.0.0.1:8080"


def test_all_mistakes_in_the_flags_and_the_config_are_reported_together(tmp_path):
    config_file = tmp_path / "config.yaml"
    config_file.write_text("budgets: {root: {resources: {cpu: many}}}\nbackof:\n")
    argv = ("--alone", "--config", str(config_file), "--tls-cert", "c", "--allow-job-deletion")

    with pytest.raises(Failure) as caught:
        parse_settings(*argv)

    expected_phrases = [
        "did you mean backoff?",
        "budgets.root.resources.cpu",
        "--tls-key",
        "--allow-job-deletion needs",
    ]
    for phrase, line in zip(expected_phrases, caught.value.message.splitlines(), strict=True):
        assert phrase in line


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--listen", "9090"),
        ("--refresh-seconds", "-1"),
        ("--alone", "perhaps"),
        ("--status-from", "10.0.0.0/33"),
    ],
)
def test_the_error_for_an_invalid_flag_quotes_its_value(flag, value, capsys):
    with pytest.raises(SystemExit):
        parse_settings(flag, value)

    assert f'"{value}" is not' in capsys.readouterr().err

"""Answer KEDA's external trigger over gRPC.

This command turns flags and environment variables into `Settings`, and runs the server of
`api/server.py` until the process is told to stop.
"""

import argparse
import math
import os
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import structlog

from scaler.api import logs
from scaler.api.status_access import parse_networks
from scaler.cli.signals import stop_event
from scaler.clock import Clock
from scaler.config.fields import entries, flag
from scaler.config.file import Config, InvalidConfig, load_config
from scaler.control.settings import Settings
from scaler.failure import ErrorKind, Failure
from scaler.text import quoted

ENV_PREFIX = "KEDA_AZURE_SCALER_"
_SERVICE_ACCOUNT_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
_FLAGS_THAT_NEED_A_CLUSTER = (
    "namespaces",
    "cluster_name",
    "allow_job_deletion",
    "trigger_authentication",
    "pod_name",
)


class _Repeatable(argparse.Action):
    """Collects the values of a repeated flag. They replace those of its environment variable."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, values if earlier is self.default else earlier + values)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"Each flag can be an environment variable: --http-listen is {ENV_PREFIX}HTTP_LISTEN."
    )
    defaults = vars(Settings()) | {"config": None, "alone": False, "log_level": "info"}

    def option(
        name: str,
        metavar: str | None,
        parse: Callable[[str], object],
        meaning: str,
        action: str | type[argparse.Action] = "store",
    ) -> None:
        """Add a flag whose default may come from the environment. A switch has no `metavar`."""

        def checked(text: str) -> object:
            try:
                return parse(text.strip())
            except ValueError as error:
                raise argparse.ArgumentTypeError(str(error)) from None

        field = name.replace("-", "_")
        default = defaults[field]
        from_environment = os.environ.get(ENV_PREFIX + field.upper(), "").strip()
        is_switch = metavar is None
        parser.add_argument(
            f"--{name}",
            action=action,
            type=checked,
            default=from_environment or default,
            help=f"{meaning} (default: {default})" if default else meaning,
            metavar=metavar or "true|false",
            nargs="?" if is_switch else None,
            const=True if is_switch else None,
        )

    option("listen", "HOST:PORT", _address, "the gRPC address")
    option(
        "http-listen", "HOST:PORT", _address, "the address of /livez, /readyz, /metrics and /status"
    )
    option(
        "status-from",
        "CIDR",
        parse_networks,
        "a network that may read /status, besides loopback; repeat it or use commas for several",
        action=_Repeatable,
    )
    option(
        "config",
        "FILE",
        Path,
        "connections, allowed hosts, budgets, priorities, backoff and parallel jobs",
    )
    option("refresh-seconds", "N", _seconds, "how long a reading from Azure is shared")
    option("max-stale-seconds", "N", _seconds, "how long the last reading serves while Azure fails")
    option("tls-cert", "FILE", Path, "the server's certificate, as PEM")
    option("tls-key", "FILE", Path, "its key")
    option("tls-client-ca", "FILE", Path, "admit only clients with a certificate from this CA")
    option("log-level", "LEVEL", _level, ", ".join(logs.LEVELS))
    option("kubeconfig", "FILE", Path, "watch this cluster; in a pod, its own is watched")
    option("alone", None, flag, "watch no cluster, even in a pod")
    option("namespaces", "A,B", lambda text: tuple(entries(text.lower())), "watch only these")
    option(
        "cluster-name", "NAME", str.casefold, "this cluster's name in the trigger key `clusters`"
    )
    option("allow-job-deletion", None, flag, "delete idle and stuck Jobs where that is configured")
    option("trigger-authentication", None, flag, "resolve authenticationRef, which reads Secrets")
    option("keda-namespace", "NAME", str, "where the Secrets of a ClusterTriggerAuthentication are")
    option(
        "state-name",
        "NAME",
        str,
        "the name of the Lease and of the ConfigMap with the stored state",
    )
    option(
        "state-namespace", "NAME", str, "their namespace; that of the pod or the context if unset"
    )
    option(
        "pod-name",
        "NAME",
        str,
        "label this pod while it holds the Lease, for the Service to select",
    )


def run(arguments: argparse.Namespace) -> int:
    # These imports take a while, and the other commands do not need them.
    import uvloop

    from scaler.api.server import running

    settings = settings_from(arguments)

    async def serve() -> None:
        stop = stop_event()
        async with running(settings, Clock()):
            await stop.wait()

    logs.configure(arguments.log_level)
    # uvloop resolves host names in half of these threads. With the default of 4, two lookups that
    # hang would stop all others.
    os.environ.setdefault("UV_THREADPOOL_SIZE", "64")
    uvloop.run(serve())
    structlog.get_logger().info("stopped")
    return 0


def settings_from(arguments: argparse.Namespace) -> Settings:
    """Return the settings, or raise a `Failure` that lists every mistake in the flags."""
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_ACCOUNT_TOKEN.exists()
    has_cluster = in_pod or arguments.kubeconfig is not None
    values: dict[str, Any] = dict(vars(arguments))
    values["cluster_view"] = has_cluster and not arguments.alone

    problems = []
    try:
        values["config"] = load_config(arguments.config) if arguments.config else Config()
    except InvalidConfig as error:
        problems += [f"{arguments.config}: {problem}" for problem in error.problems]

    wants_tls = arguments.tls_cert or arguments.tls_key or arguments.tls_client_ca
    if wants_tls and not (arguments.tls_cert and arguments.tls_key):
        problems.append("TLS needs both --tls-cert and --tls-key")

    for name in _FLAGS_THAT_NEED_A_CLUSTER:
        if values[name] and not values["cluster_view"]:
            flag_name = name.replace("_", "-")
            problems.append(
                f"--{flag_name} needs a cluster view: run in a pod or give --kubeconfig"
            )

    if problems:
        raise Failure(ErrorKind.INVALID, "\n".join(problems))
    return Settings(**{field.name: values[field.name] for field in fields(Settings)})


def _address(text: str) -> str:
    match = re.fullmatch(r"(\[[0-9A-Fa-f:]+\]|[\w.-]*):([0-9]{1,5})", text)
    if not match or int(match[2]) >= 2**16:
        raise ValueError(
            f"{quoted(text)} is not HOST:PORT, such as 127.0.0.1:9090, or :9090 for every address"
        )
    return text if match[1] else f"[::]{text}"


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or math.isinf(float(text)):
        raise ValueError(f"{quoted(text)} is not a number of seconds")
    return float(text)


def _level(text: str) -> str:
    if text.lower() not in logs.LEVELS:
        raise ValueError(f"{quoted(text)} is not one of {', '.join(logs.LEVELS)}")
    return text.lower()

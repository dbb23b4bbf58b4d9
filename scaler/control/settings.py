"""Holds the settings of one server, so that tests and the demo can start one without a command line.

Each field is a flag of `serve`, and `cli/serve.py` has its help text.
"""

from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from scaler.config.file import Config


@dataclass(frozen=True)
class Settings:
    listen: str = "127.0.0.1:9090"
    http_listen: str = "127.0.0.1:8080"
    status_from: tuple[IPv4Network | IPv6Network, ...] = ()
    """The networks that may read `/status`, besides loopback."""
    config: Config = field(default_factory=Config)
    refresh_seconds: float = 1
    max_stale_seconds: float = 30
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    cluster_view: bool = False
    """Whether the server watches a cluster. This is not a flag: it follows from `--alone`."""
    kubeconfig: Path | None = None
    """With a cluster view and no kubeconfig, the pod's service account is used."""
    namespaces: tuple[str, ...] = ()
    cluster_name: str | None = None
    allow_job_deletion: bool = False
    trigger_authentication: bool = False
    keda_namespace: str = "keda"
    state_name: str = "keda-azure-scaler"
    state_namespace: str | None = None
    pod_name: str | None = None

"""Runs a real Kubernetes control plane on loopback, without a container engine.

It starts etcd, kube-apiserver and kube-controller-manager from the PATH. There is no scheduler and
no kubelet, so a pod stays pending until a test sets its status. KEDA's real operator runs too if
the variable `KEDA_OPERATOR` names its program and `KEDA_CRDS` names the folder with its CRDs.
Each program writes its log into the folder of the control plane.
"""

import json
import os
import socket
import ssl
import subprocess
import time
from pathlib import Path

import httpx
import yaml

from tests.support.trust import AUTHORITY

OPERATOR = os.environ.get("KEDA_OPERATOR")
"""The path of KEDA's real operator, or None if `FakeKeda` takes its place."""
ADMIN_TOKEN = "admin-token"

_KEDA_CRD_FOLDER = os.environ.get("KEDA_CRDS")
_KEDA_KINDS = ("ScaledJob", "ScaledObject", "TriggerAuthentication", "ClusterTriggerAuthentication")
_GROUPS_OF_CHART_KINDS = {
    "ServiceMonitor": "monitoring.coreos.com",
    "PrometheusRule": "monitoring.coreos.com",
    "Certificate": "cert-manager.io",
}
"""The custom resources that the chart can create."""
_START_TIMEOUT_SECONDS = 120


def free_port():
    """Return a port of 127.0.0.1 on which nothing listens."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _schemaless_crd(kind, group, version):
    """Return a CustomResourceDefinition that accepts any fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster" if kind.startswith("Cluster") else "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def _keda_crds():
    if OPERATOR:
        paths = Path(_KEDA_CRD_FOLDER).glob("*keda.sh_*.yaml")
        return [yaml.load(path.read_text(), yaml.CSafeLoader) for path in paths]
    return [_schemaless_crd(kind, "keda.sh", "v1alpha1") for kind in _KEDA_KINDS]


class ControlPlane:
    """Runs the control plane while its `with` block lasts.

    With `controllers=False`, only etcd and the API server run, so a Job gets no pod.
    """

    def __init__(self, folder, controllers=True):
        self.folder = folder
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.audit_log = folder / "audit.log"
        """Holds a line of JSON for each request that a service account has made."""
        self.admin = self.write_kubeconfig("admin", ADMIN_TOKEN, "default")
        """The path of the administrator's kubeconfig."""
        self._with_controllers = controllers
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._key_pair = AUTHORITY.issue(f"apiserver-{self.port}")
        self._processes = {}

    def __enter__(self):
        try:
            self._start_etcd()
            self._start_api_server()
            self._install_crds()
            if self._with_controllers:
                self._start_controllers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for program in reversed(list(self._processes)):
            self.stop(program)

    def client_options(self):
        """Return the arguments for an httpx client that acts as the administrator."""
        return {
            "base_url": self.url,
            "verify": ssl.create_default_context(cafile=AUTHORITY.cert),
            "headers": {"Authorization": f"Bearer {ADMIN_TOKEN}"},
            "timeout": 30,
        }

    def write_kubeconfig(self, name, token, namespace, server_url=None):
        """Write a kubeconfig and return its path. `server_url` can name a proxy to go through."""
        cluster = {"server": server_url or self.url, "certificate-authority": str(AUTHORITY.cert)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    def stop(self, program):
        """Kill one of the programs, such as `kube-apiserver`."""
        process = self._processes.pop(program)
        process.kill()
        process.wait()

    def restart(self):
        """Restart everything but etcd.

        The controllers restart too, because KEDA would otherwise act on a stale list of Jobs,
        whatever the type of the trigger.
        """
        for program in list(self._processes):
            if program != "etcd":
                self.stop(program)
        self._start_api_server()
        self._start_controllers()

    def _start_etcd(self):
        peer_url = f"http://127.0.0.1:{free_port()}"
        self._start_program(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=self._etcd_url,
            advertise_client_urls=self._etcd_url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"default={peer_url}",
        )

    def _start_api_server(self):
        token_file = self.folder / "tokens"
        token_file.write_text(f"{ADMIN_TOKEN},admin,admin,system:masters\n")

        audit_rule = {
            "level": "Metadata",
            "userGroups": ["system:serviceaccounts"],
            "omitStages": ["RequestReceived"],
        }
        audit_policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [audit_rule]}
        audit_policy_file = self.folder / "audit.json"
        audit_policy_file.write_text(json.dumps(audit_policy))

        self._start_program(
            "kube-apiserver",
            etcd_servers=self._etcd_url,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            tls_cert_file=self._key_pair.cert,
            tls_private_key_file=self._key_pair.key,
            token_auth_file=token_file,
            authorization_mode="RBAC",
            service_account_issuer=self.url,
            service_account_key_file=self._key_pair.cert,
            service_account_signing_key_file=self._key_pair.key,
            service_cluster_ip_range="10.96.0.0/16",
            disable_admission_plugins="ServiceAccount",
            allow_privileged="true",
            audit_policy_file=audit_policy_file,
            audit_log_path=self.audit_log,
        )
        self._wait_until_served("/readyz")

    def _install_crds(self):
        """Create the CRDs and KEDA's namespace, and wait until the new kinds can be listed."""
        crds = [
            _schemaless_crd(kind, group, "v1") for kind, group in _GROUPS_OF_CHART_KINDS.items()
        ]
        crds += _keda_crds()
        with httpx.Client(**self.client_options()) as http:
            for crd in crds:
                reply = http.post(
                    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=crd
                )
                reply.raise_for_status()
            reply = http.post("/api/v1/namespaces", json={"metadata": {"name": "keda"}})
            reply.raise_for_status()

        for crd in crds:
            spec = crd["spec"]
            version = spec["versions"][0]["name"]
            self._wait_until_served(f"/apis/{spec['group']}/{version}/{spec['names']['plural']}")

    def _start_controllers(self):
        # The default rate limits would slow down a burst of Jobs.
        client_flags = {"kubeconfig": self.admin, "kube_api_qps": 200, "kube_api_burst": 400}
        self._start_program(
            "kube-controller-manager",
            controllers="job,garbagecollector,deployment,replicaset",
            leader_elect="false",
            secure_port=0,
            **client_flags,
        )
        if not OPERATOR:
            return

        # The operator expects tls.crt and tls.key in its certificate folder.
        AUTHORITY.issue("tls")
        environment = {
            "WATCH_NAMESPACE": "",
            "KEDA_CLUSTER_OBJECT_NAMESPACE": "keda",
            "POD_NAMESPACE": "keda",
        }
        self._start_program(
            OPERATOR,
            environment,
            enable_prometheus_metrics="false",
            health_probe_bind_address="0",
            metrics_service_bind_address="127.0.0.1:0",
            cert_dir=AUTHORITY.cert.parent,
            **client_flags,
        )

    def _start_program(self, program, extra_environment=None, **flags):
        """Start a program in the background. The keyword `data_dir=x` becomes `--data-dir=x`."""
        arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        environment = os.environ | (extra_environment or {})
        with (self.folder / f"{Path(program).name}.log").open("ab") as log:
            self._processes[program] = subprocess.Popen(
                [program, *arguments], stdout=log, stderr=log, env=environment
            )

    def _all_programs_run(self):
        return all(process.poll() is None for process in self._processes.values())

    def _wait_until_served(self, path):
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        with httpx.Client(**self.client_options()) as http:
            while time.monotonic() < deadline and self._all_programs_run():
                try:
                    if http.get(path).status_code == 200:
                        return
                except httpx.TransportError:
                    pass
                time.sleep(0.2)
        raise RuntimeError(f"{path} did not come up; see the logs in {self.folder}")

"""Lets a test call a running scaler over gRPC, as KEDA does, and over HTTP.

`Client` also writes trigger metadata that points at the stand-ins for Azure, so a test states only
the keys that it cares about. Every error that `Client.error` receives is checked for leaked secrets.
"""

import grpc
import httpx
import pytest

from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc
from scaler.demo.poll import poll_like_keda
from tests.simulation.stand_ins.pipelines import AGENT_SECRET, TOKENS
from tests.simulation.stand_ins.service_bus import KEYS

SECRETS = [
    *TOKENS.values(),
    *(key.rstrip("=") for key in KEYS.values()),
    AGENT_SECRET,
    "client-secret",
    "federated-token",
    "entra-",
]
"""Every secret that the stand-ins know. The last three are prefixes."""

_INTERNAL_DETAILS = ("Traceback", "<", "TF400813", "claims required")
"""Text that shows that an error repeats a traceback or the body of a reply from Azure."""


def assert_no_secret(text):
    leaked_secrets = [secret for secret in SECRETS if secret in str(text)]
    assert leaked_secrets == []


class Client:
    """Calls one running scaler. By default, the calls come from the ScaledJob ci/agents."""

    def __init__(self, server, bus, pipelines):
        self.server = server
        self.bus = bus
        self.pipelines = pipelines
        self.channel = grpc.aio.insecure_channel(server.address)
        self.stub = pb_grpc.ExternalScalerStub(self.channel)

    def queue(self, name="orders", **keys):
        """Return the metadata of a Service Bus trigger. Pass None to leave a default key out."""
        defaults = {
            "queueName": name,
            "connectionFromEnv": self.bus.connection_string(),
            "messageCount": "1",
        }
        return _as_metadata(defaults | keys)

    def agents(self, **keys):
        """Return the metadata of an Azure Pipelines trigger. Pass None to leave a default key out."""
        defaults = {
            "organizationURL": self.pipelines.url,
            "personalAccessTokenFromEnv": TOKENS["read"],
            "poolName": "builds",
        }
        return _as_metadata(defaults | keys)

    def ref(self, metadata, name="agents"):
        """Return the message with which KEDA identifies a trigger, for direct calls to `stub`."""
        return pb.ScaledObjectRef(name=name, namespace="ci", scalerMetadata=metadata)

    async def poll(self, metadata, name="agents", namespace="ci"):
        """Poll a trigger once, and return its value, whether it is active, and its target."""
        return await poll_like_keda(self.channel, namespace, name, metadata)

    async def metric(self, metadata, name="agents", namespace="ci"):
        """Poll a trigger once, and return only its value."""
        answer = await self.poll(metadata, name, namespace)
        return answer.value

    async def error(self, metadata, namespace="ci"):
        """Poll a trigger that must fail, and return the name of the gRPC status and the message.

        This also asserts what holds for every error. GetMetricSpec still succeeds, GetMetrics and
        IsActive fail in the same way, and the message reveals no secret and no internal details.
        """
        ref = pb.ScaledObjectRef(name="agents", namespace=namespace, scalerMetadata=metadata)
        spec_reply = await self.stub.GetMetricSpec(ref)
        assert spec_reply.metricSpecs[0].targetSize == 1

        with pytest.raises(grpc.aio.AioRpcError) as metrics_error:
            await self.stub.GetMetrics(pb.GetMetricsRequest(scaledObjectRef=ref))
        with pytest.raises(grpc.aio.AioRpcError) as is_active_error:
            await self.stub.IsActive(ref)
        code = metrics_error.value.code()
        message = metrics_error.value.details()
        assert is_active_error.value.code() == code
        assert is_active_error.value.details() == message

        assert_no_secret(message)
        for detail in _INTERNAL_DETAILS:
            assert detail not in message
        return code.name, message

    async def get(self, path):
        """Return the reply of one of the scaler's HTTP routes, such as `/metrics`."""
        async with httpx.AsyncClient() as http:
            return await http.get(f"http://{self.server.http_address}{path}")


def _as_metadata(keys):
    return {key: str(value) for key, value in keys.items() if value is not None}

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
    "federated-token",
    "entra-",
]


def assert_no_secret(text):
    assert [secret for secret in SECRETS if secret in str(text)] == []


class Client:
    """Calls a server as KEDA does."""

    def __init__(self, server, bus, pipelines):
        self.server, self.bus, self.pipelines = server, bus, pipelines
        self.channel = grpc.aio.insecure_channel(server.address)
        self.stub = pb_grpc.ExternalScalerStub(self.channel)

    def queue(self, name="orders", **keys):
        own = {
            "queueName": name,
            "connectionFromEnv": self.bus.connection_string(),
            "messageCount": "1",
        }
        return _given(own | keys)

    def agents(self, **keys):
        own = {"organizationURL": self.pipelines.url, "personalAccessTokenFromEnv": TOKENS["read"]}
        return _given(own | {"poolName": "builds"} | keys)

    def ref(self, metadata, name="agents"):
        return pb.ScaledObjectRef(name=name, namespace="ci", scalerMetadata=metadata)

    async def poll(self, metadata, name="agents", namespace="ci"):
        return await poll_like_keda(self.channel, namespace, name, metadata)

    async def metric(self, metadata, name="agents", namespace="ci"):
        return (await self.poll(metadata, name, namespace)).value

    async def error(self, metadata, namespace="ci"):
        """The status and message that both questions fail with, while the spec succeeds."""
        ref = pb.ScaledObjectRef(name="agents", namespace=namespace, scalerMetadata=metadata)
        assert (await self.stub.GetMetricSpec(ref)).metricSpecs[0].targetSize == 1
        with pytest.raises(grpc.aio.AioRpcError) as first:
            await self.stub.GetMetrics(pb.GetMetricsRequest(scaledObjectRef=ref))
        with pytest.raises(grpc.aio.AioRpcError) as second:
            await self.stub.IsActive(ref)
        message = first.value.details()
        assert (second.value.code(), second.value.details()) == (first.value.code(), message)
        assert_no_secret(message)
        assert not any(
            trace in message for trace in ("Traceback", "<", "TF400813", "claims required")
        )
        return first.value.code().name, message

    async def get(self, path):
        async with httpx.AsyncClient() as http:
            return await http.get(f"http://{self.server.http_address}{path}")


def _given(keys):
    return {key: str(value) for key, value in keys.items() if value is not None}

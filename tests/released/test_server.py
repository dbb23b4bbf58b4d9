"""What a `serve` process offers without a cluster: gRPC, the HTTP routes, metrics and the log."""

from importlib.resources import files
from pathlib import Path

import grpc
import httpx
import pytest
from cryptography import x509
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc
from tests.released import outputs
from tests.released.process import serving
from tests.rig.site import Entity
from tests.support.trust import AUTHORITY

SERVICE = "externalscaler.ExternalScaler"


@pytest.mark.slow
async def test_each_method_of_the_service_answers(client, pool):
    pool.queue()
    pool.queue()
    ref = client.ref(client.agents())

    spec = await client.stub.GetMetricSpec(ref)
    assert list(spec.metricSpecs) == [
        pb.MetricSpec(metricName="azure-jobs", targetSize=1, targetSizeFloat=1)
    ]
    request = pb.GetMetricsRequest(scaledObjectRef=ref, metricName="azure-jobs")
    assert list((await client.stub.GetMetrics(request)).metricValues) == [
        pb.MetricValue(metricName="azure-jobs", metricValue=2, metricValueFloat=2)
    ]
    assert (await client.stub.IsActive(ref)).result
    assert (await client.stub.StreamIsActive(ref).read()).result
    assert await client.stub.StreamMetricSpec(ref).read() == spec


@pytest.mark.slow
async def test_the_grpc_port_has_health_and_reflection(client):
    health = health_pb2_grpc.HealthStub(client.channel)
    for service in ("", SERVICE):
        reply = await health.Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == health_pb2.HealthCheckResponse.SERVING

    reflection = reflection_pb2_grpc.ServerReflectionStub(client.channel)
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    reply = await reflection.ServerReflectionInfo(iter([request])).read()
    assert SERVICE in [service.name for service in reply.list_services_response.service]


@pytest.mark.slow
async def test_the_http_routes_answer(client):
    routes = {
        "/livez": "text/plain",
        "/readyz": "text/plain",
        "/metrics": "text/plain",
        "/status": "application/json",
    }
    for route, content_type in routes.items():
        reply = await client.get(route)
        assert reply.status_code == 200
        assert reply.headers["Content-Type"].startswith(content_type)


@pytest.mark.slow
async def test_the_status_shows_a_call_that_is_answered_without_a_cluster(client, pool):
    build = pool.queue(pipeline="nightly", run="20260105.3")
    await client.poll(client.agents(activationTargetPipelinesQueueLength=1))
    status = (await client.get(f"/status?build={build.id}")).json()

    (report,) = status["scaledJobs"]
    assert status["clusterView"] is False
    assert report["alone"] is True
    assert report["tally"] is None
    assert report["decision"]["jobs"] is None
    assert report["decision"]["dormant"] is True
    assert status["buildsFound"] == 1
    assert status["builds"][0]["name"] == "nightly #20260105.3"


@pytest.mark.slow
async def test_errors_keep_their_codes_and_show_in_the_metrics_and_the_log(
    server, client, bus, pool
):
    await client.poll(client.agents(colour="red"))
    triggers = {
        "INVALID_ARGUMENT": client.agents(warmStategy="absorb"),
        "FAILED_PRECONDITION": client.agents(clusters="east,west"),
        "UNAUTHENTICATED": client.agents(personalAccessTokenFromEnv="wrong"),
        "NOT_FOUND": client.queue("missing"),
    }
    for expected, trigger in triggers.items():
        code, message = await client.error(trigger)
        assert code == expected, message

    # With no credits, the stand-in throttles every request.
    bus.queues["orders"] = Entity()
    bus.credits_per_second = 0
    code, message = await client.error(client.queue("orders"))
    assert code == "UNAVAILABLE", message

    metrics = (await client.get("/metrics")).text
    assert outputs.TRAFFIC_SERIES - outputs.series(metrics) == set()
    assert await server.stop() == 0
    assert outputs.missing_from_log(server.log(), outputs.LOG_WITHOUT_CLUSTER) == set()
    assert server.log("decision")[0]["scaled_job"] == "ci/agents"


@pytest.mark.slow
@pytest.mark.parametrize("given_as", ["flags", "variables"])
async def test_mutual_tls_serves_and_shows_when_the_callers_certificate_ends(tmp_path, given_as):
    ours = AUTHORITY.issue("released-server")
    theirs = AUTHORITY.issue("released-keda")
    options = {
        "alone": "true",
        "log-level": "debug",
        "tls-cert": ours.cert,
        "tls-key": ours.key,
        "tls-client-ca": AUTHORITY.cert,
    }
    credentials = grpc.ssl_channel_credentials(
        AUTHORITY.cert.read_bytes(), theirs.key.read_bytes(), theirs.cert.read_bytes()
    )

    async def call(address):
        # Each call needs a connection of its own, as the server reads its files for a new one.
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.secure_channel(address, credentials, own_connection) as channel:
            with pytest.raises(grpc.aio.AioRpcError) as caught:
                await pb_grpc.ExternalScalerStub(channel).IsActive(pb.ScaledObjectRef(name="empty"))
        return caught.value.code()

    async with serving(tmp_path, options, given_as) as server, httpx.AsyncClient() as http:
        # The trigger is empty. This error shows that the call got through to the server.
        assert await call(server.address) == grpc.StatusCode.INVALID_ARGUMENT
        metrics = (await http.get(f"http://{server.http_address}/metrics")).text
        ours.cert.write_text("half a certificate")
        assert await call(server.address) == grpc.StatusCode.INVALID_ARGUMENT

    end = x509.load_pem_x509_certificate(theirs.cert.read_bytes()).not_valid_after_utc
    assert outputs.value_of(metrics, "client_certificate_end_timestamp_seconds") == end.timestamp()
    assert outputs.missing_from_log(server.log(), outputs.LOG_OF_TLS) == set()


def test_the_log_events_that_no_test_provokes_are_still_in_the_package():
    package = "".join(path.read_text() for path in Path(files("scaler")).rglob("*.py"))
    assert [event for event in outputs.LOG_NOT_PROVOKED if event not in package] == []

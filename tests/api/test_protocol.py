"""Tests the calls of KEDA's external scaler protocol, the health checks, and what the calls log.

The tests talk to the real server over gRPC. The numbers in the answers are tested in `test_sizing.py`,
and the failures in `test_errors.py`.
"""

import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from scaler.api.server import warning_without_tls
from scaler.api.stubs import externalscaler_pb2 as pb
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.waiting import until


async def test_the_spec_has_both_target_fields_and_a_name_that_is_safe_in_a_url(client, bus):
    bus.queues["a/b"] = Entity(waiting=3)

    reply = await client.stub.GetMetricSpec(client.ref(client.queue("a/b")))

    (spec,) = reply.metricSpecs
    assert spec.metricName == "azure-jobs"
    assert spec.targetSize == 1
    assert spec.targetSizeFloat == 1


async def test_the_metric_has_both_value_fields_and_the_name_that_keda_asked_for(client, bus):
    bus.queues["a/b"] = Entity(waiting=3)
    ref = client.ref(client.queue("a/b"))

    reply = await client.stub.GetMetrics(pb.GetMetricsRequest(scaledObjectRef=ref, metricName="x"))

    (metric,) = reply.metricValues
    assert metric.metricName == "x"
    assert metric.metricValue == 3
    assert metric.metricValueFloat == 3


async def test_is_active_agrees_once_with_the_metric_just_before_it(client, bus, clock):
    queue = Entity(waiting=1)
    bus.queues["orders"] = queue
    ref = client.ref(client.queue())
    await client.stub.GetMetrics(pb.GetMetricsRequest(scaledObjectRef=ref))
    queue.waiting = 0
    await clock.advance(2)

    first_reply = await client.stub.IsActive(ref)
    second_reply = await client.stub.IsActive(ref)

    assert first_reply.result
    assert not second_reply.result


async def test_the_activity_stream_answers_at_once_and_on_change(client, bus, clock):
    queue = Entity()
    bus.queues["orders"] = queue
    stream = client.stub.StreamIsActive(client.ref(client.queue()))
    first_reply = await stream.read()
    assert not first_reply.result

    queue.waiting = 1
    next_read = asyncio.ensure_future(stream.read())

    async def advance_and_check_for_reply():
        await clock.advance(0.1)
        return next_read.done()

    await until(advance_and_check_for_reply)
    second_reply = next_read.result()
    assert second_reply.result
    stream.cancel()


async def test_the_activity_stream_reports_a_failure(client):
    stream = client.stub.StreamIsActive(client.ref(client.queue()))

    with pytest.raises(grpc.aio.AioRpcError, match="does not exist"):
        await stream.read()


async def test_the_spec_stream_answers_at_once_even_without_metadata(client):
    stream = client.stub.StreamMetricSpec(client.ref({}))

    reply = await stream.read()

    assert reply.metricSpecs[0].targetSize == 1
    stream.cancel()


async def test_the_grpc_health_check_reports_serving(client):
    health = health_pb2_grpc.HealthStub(client.channel)

    for service in ("", "externalscaler.ExternalScaler"):
        reply = await health.Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == health_pb2.HealthCheckResponse.SERVING


async def test_the_probes_succeed_and_an_unknown_path_is_not_found(client):
    for path, expected_status in {"/livez": 200, "/readyz": 200, "/other": 404}.items():
        reply = await client.get(path)
        assert reply.status_code == expected_status, path


async def test_an_unknown_key_is_logged_once_without_its_value(client, bus, log):
    bus.queues["orders"] = Entity()

    for _ in range(3):
        await client.poll(client.queue(queueLength="hunter2"))

    assert [line["keys"] for line in log("ignoring unknown keys")] == [["queueLength"]]
    assert "hunter2" not in str(log())


async def test_a_decision_is_logged_when_it_changes_and_not_on_every_poll(client, bus, clock, log):
    for waiting in (2, 2, 2, 3, 3):
        bus.queues["orders"] = Entity(waiting=waiting)
        await client.poll(client.queue())
        await clock.advance(1)

    assert [line["why"] for line in log("decision")] == [
        "wanted 2  (0 busy + 2 waiting)",
        "wanted 3  (0 busy + 3 waiting)",
    ]


async def test_an_unexpected_exception_is_reported_by_its_type_only(client, monkeypatch, log):
    async def raise_with_secret(*_):
        raise RuntimeError("hunter2")

    monkeypatch.setattr(client.server.scaler.reader, "read", raise_with_secret)

    code, message = await client.error(client.queue())

    assert code == "INTERNAL"
    assert message == "the scaler failed with RuntimeError; see its log"
    assert log()[-1]["exception"] == "RuntimeError"
    assert "hunter2" not in str(log())


@pytest.mark.parametrize(
    ("listen", "warns"),
    [("127.0.0.1:1", False), ("[::1]:1", False), ("[::]:1", True), ("0.0.0.0:1", True)],
)
def test_listening_beyond_loopback_without_tls_gives_a_warning(listen, warns):
    assert bool(warning_without_tls(listen)) is warns

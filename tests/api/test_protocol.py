import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from scaler.api.server import warning_without_tls
from scaler.api.stubs import externalscaler_pb2 as pb
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.waiting import until


async def test_both_number_fields_are_filled_and_the_name_suits_a_url(client, bus):
    bus.queues["a/b"] = Entity(waiting=3)
    ref = client.ref(client.queue("a/b"))
    (spec,) = (await client.stub.GetMetricSpec(ref)).metricSpecs
    assert (spec.metricName, spec.targetSize, spec.targetSizeFloat) == ("azure-jobs", 1, 1)
    (value,) = (
        await client.stub.GetMetrics(pb.GetMetricsRequest(scaledObjectRef=ref, metricName="x"))
    ).metricValues
    assert (value.metricName, value.metricValue, value.metricValueFloat) == ("x", 3, 3)


async def test_is_active_agrees_with_the_metric_just_before_it(client, bus, clock):
    queue = bus.queues["orders"] = Entity(waiting=1)
    ref = client.ref(client.queue())
    await client.stub.GetMetrics(pb.GetMetricsRequest(scaledObjectRef=ref))
    queue.waiting = 0
    await clock.advance(2)
    assert (await client.stub.IsActive(ref)).result
    assert not (await client.stub.IsActive(ref)).result


async def test_the_activity_stream_answers_at_once_and_on_change(client, bus, clock):
    queue = bus.queues["orders"] = Entity()
    stream = client.stub.StreamIsActive(client.ref(client.queue()))
    assert not (await stream.read()).result
    queue.waiting = 1
    reading = asyncio.ensure_future(stream.read())

    async def tick():
        await clock.advance(0.1)
        return reading.done()

    await until(tick)
    assert reading.result().result
    stream.cancel()


async def test_the_activity_stream_reports_a_failure(client):
    with pytest.raises(grpc.aio.AioRpcError, match="does not exist"):
        await client.stub.StreamIsActive(client.ref(client.queue())).read()


async def test_the_spec_stream_answers_at_once_whatever_the_metadata(client):
    stream = client.stub.StreamMetricSpec(client.ref({}))
    assert (await stream.read()).metricSpecs[0].targetSize == 1
    stream.cancel()


async def test_health_and_probes(client):
    health = health_pb2_grpc.HealthStub(client.channel)
    for service in ("", "externalscaler.ExternalScaler"):
        reply = await health.Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert [(await client.get(path)).status_code for path in ("/livez", "/readyz", "/other")] == [
        200,
        200,
        404,
    ]


async def test_a_stray_key_is_logged_once_without_its_value(client, bus, log):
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


async def test_a_bug_gives_an_error_without_its_message(client, monkeypatch, log):
    async def broken(*_):
        raise RuntimeError("hunter2")

    monkeypatch.setattr(client.server.scaler.reader, "read", broken)
    assert await client.error(client.queue()) == (
        "INTERNAL",
        "the scaler failed with RuntimeError; see its log",
    )
    assert log()[-1]["exception"] == "RuntimeError"
    assert "hunter2" not in str(log())


@pytest.mark.parametrize(
    ("listen", "warns"),
    [("127.0.0.1:1", False), ("[::1]:1", False), ("[::]:1", True), ("0.0.0.0:1", True)],
)
def test_listening_beyond_loopback_without_tls_is_warned_of(listen, warns):
    assert bool(warning_without_tls(listen)) is warns

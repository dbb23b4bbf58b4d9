"""Tests who may read `/status`, which names the pipelines and runs of every project.

The route answers only callers on loopback and in the networks that `--status-from` lists. The metrics
and the probes stay open to everybody.
"""

import contextlib

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from prometheus_client import CollectorRegistry

from scaler.api.http import http_app
from scaler.api.status_access import may_read_status, parse_networks
from tests.support.commands import COMMAND, run

ANOTHER_POD = "10.244.3.7"


@contextlib.asynccontextmanager
async def called_from(peer, client):
    """Serve the real routes on loopback as if each connection came from `peer`, and yield the URL."""

    @web.middleware
    async def set_peer(request, handler):
        return await handler(request.clone(remote=peer))

    app = http_app(client.server.scaler, CollectorRegistry())
    app.middlewares.append(set_peer)
    async with TestServer(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}"


async def get(url, **headers):
    async with httpx.AsyncClient(trust_env=False) as http:
        return await http.get(url, headers=headers)


async def test_another_pod_cannot_read_the_status_whatever_headers_it_sends(client, pool):
    pool.queue(pipeline="payroll")
    await client.poll(client.agents())
    forwarded = {"X-Forwarded-For": "127.0.0.1", "Forwarded": "for=127.0.0.1", "Host": "localhost"}

    async with called_from(ANOTHER_POD, client) as url:
        reply = await get(f"{url}/status?build=1", **forwarded)

    assert reply.status_code == 403
    assert "payroll" not in reply.text


async def test_another_pod_still_reaches_the_metrics_and_the_probes(client):
    async with called_from(ANOTHER_POD, client) as url:
        replies = [await get(url + path) for path in ("/metrics", "/livez", "/readyz")]

    assert [reply.status_code for reply in replies] == [200, 200, 200]


async def test_a_listed_network_and_loopback_can_both_read_the_status(serve):
    async with serve(status_from=parse_networks("10.244.0.0/16")) as client:
        async with called_from(ANOTHER_POD, client) as url:
            from_the_network = await get(f"{url}/status")
        from_loopback = await client.get("/status")

    assert from_the_network.status_code == 200
    assert from_loopback.status_code == 200


@pytest.mark.slow
async def test_explain_says_what_to_do_when_it_is_refused(client):
    async with called_from(ANOTHER_POD, client) as url:
        message = await run(COMMAND, "explain", "--url", url, expect=1)

    for advice in ("refused", "exec", "port-forward", "--status-from", "statusFrom"):
        assert advice in message


# Each case has the caller's address, the value of --status-from, and whether the caller is admitted.
CALLERS = {
    "IPv4 loopback": ("127.0.0.1", "", True),
    "IPv6 loopback": ("::1", "", True),
    "IPv4 loopback on an IPv6 socket": ("::ffff:127.0.0.1", "", True),
    "another pod": (ANOTHER_POD, "", False),
    "another pod on an IPv6 socket": (f"::ffff:{ANOTHER_POD}", "", False),
    "another pod through Istio's sidecar": ("127.0.0.6", "", False),
    "Istio's sidecar, where it is listed": ("127.0.0.6", "127.0.0.6", True),
    "in the second network": (ANOTHER_POD, "fd00::/8, 10.244.0.0/16", True),
    "outside the network": ("10.245.0.1", "10.244.0.0/16", False),
    "in the network, on an IPv6 socket": (f"::ffff:{ANOTHER_POD}", "10.244.0.0/16", True),
    "in a network that is written as IPv4-mapped": (ANOTHER_POD, "::ffff:10.244.0.0/112", True),
    "in an IPv6 network": ("fd00::7", "fd00::/8", True),
    "link-local, with its interface": ("fe80::7%eth0", "fe80::/10", True),
    "IPv6, where only IPv4 is open": ("fd00::7", "0.0.0.0/0", False),
    "IPv4 on an IPv6 socket, where only IPv6 is open": (f"::ffff:{ANOTHER_POD}", "::/0", False),
    "no address": (None, "0.0.0.0/0,::/0", False),
}


@pytest.mark.parametrize(("peer", "networks", "expected"), CALLERS.values(), ids=CALLERS)
def test_only_loopback_and_listed_networks_may_read_the_status(peer, networks, expected):
    assert may_read_status(peer, parse_networks(networks)) is expected

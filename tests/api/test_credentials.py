"""Tests who may use a credential, where the scaler sends it, and that the scaler never reveals it.

A connection in the scaler's config holds a credential that several teams may share. A trigger must not
be able to use it from the wrong namespace, or to have it sent to another server. `Client.error` checks
every error message for secrets.
"""

import pytest

from scaler.config.access import Identity, Secret
from scaler.config.credentials import AuthenticationValues, access_from_authentication
from scaler.config.file import parse_config
from scaler.config.trigger import parse_trigger
from scaler.failure import Failure
from tests.simulation.stand_ins.pipelines import TOKENS, Pipelines
from tests.simulation.stand_ins.service_bus import Entity
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.client import assert_no_secret

BUILDS = {"connectionRef": "builds", "poolName": "builds"}
ORDERS = {"connectionRef": "orders", "queueName": "orders", "messageCount": "1"}
BUILDS_WITH_IDENTITY = BUILDS | {"connectionRef": "builds-identity"}
ORDERS_WITH_IDENTITY = ORDERS | {"connectionRef": "orders-identity"}
WAITING_BUILDS = 1
WAITING_MESSAGES = 2


@pytest.fixture
def config(tmp_path, bus, pipelines, pool):
    """Add waiting work, and return a config with a secret and an identity for each service."""
    pool.queue()
    bus.queues["orders"] = Entity(waiting=WAITING_MESSAGES)
    # The token has a byte order mark and a line ending, as in a file that was written on Windows.
    (tmp_path / "token").write_text(f"\ufeff{TOKENS['read']}\r\n")
    (tmp_path / "connection").write_text(bus.connection_string())
    identity = {"workloadIdentity": {"clientId": "client"}, "namespaces": ["*"]}
    connections = {
        "builds": {
            "organizationURL": pipelines.url,
            "personalAccessTokenFile": str(tmp_path / "token"),
            "namespaces": ["ci"],
        },
        "orders": {"connectionStringFile": str(tmp_path / "connection"), "namespaces": ["ci"]},
        "builds-identity": identity | {"organizationURL": pipelines.url},
        "orders-identity": identity | {"serviceBusNamespace": bus.host},
    }
    return parse_config(
        {
            "connections": connections,
            "allowedHosts": ["dev.azure.com"],
            "budgets": {"root": {"resources": {"jobs": "1"}, "namespaces": ["ci"]}},
            "priorityClasses": {"high": {"namespaces": ["ci"]}},
        }
    )


@pytest.mark.parametrize(
    "metadata",
    [BUILDS, ORDERS, {"poolID": "1", "share": "root"}, {"poolID": "1", "priorityClass": "high"}],
    ids=["Pipelines connection", "Service Bus connection", "share", "priority class"],
)
async def test_a_config_entry_is_refused_to_a_namespace_that_it_does_not_list(
    serve, config, bus, pipelines, metadata
):
    async with serve(config=config) as client:
        code, message = await client.error(metadata, namespace="shop")

    assert code == "PERMISSION_DENIED"
    assert 'may not be used from the namespace "shop"' in message
    assert bus.request_count == 0
    assert pipelines.request_count == 0


async def test_a_trigger_cannot_send_a_connections_credential_to_another_server(
    serve, config, clock, bus, pipelines
):
    async with serve(config=config) as client, Pipelines(clock) as other_server:
        other_host = f"127.0.0.1:{other_server.port}"
        for metadata in (
            BUILDS | {"organizationURL": other_server.url},
            BUILDS | {"organizationURLFromEnv": other_server.url},
            ORDERS | {"namespace": other_host},
            ORDERS_WITH_IDENTITY | {"namespace": other_host},
            ORDERS | {"connectionFromEnv": bus.connection_string().replace(bus.host, other_host)},
        ):
            code, _ = await client.error(metadata)
            assert code == "PERMISSION_DENIED"

    assert other_server.request_count == 0


async def test_a_trigger_may_repeat_the_address_of_its_connection(serve, config, pipelines):
    async with serve(config=config) as client:
        metric = await client.metric(BUILDS | {"organizationURL": f"{pipelines.url}/"})

    assert metric == WAITING_BUILDS


async def test_a_credential_does_not_follow_a_redirect(serve, config, clock, bus, pipelines):
    async with serve(config=config) as client, Pipelines(clock) as other_server:
        # After one good poll the pool's id is known, so the request for its builds is redirected.
        await client.poll(BUILDS | {"organizationURL": f"{pipelines.url}/"})
        await clock.advance(1)
        bus.fault = pipelines.fault = Fault(302, headers={"Location": other_server.url})

        for metadata in (BUILDS, ORDERS):
            _, message = await client.error(metadata)
            assert "redirect" in message

    assert other_server.request_count == 0


async def test_allowed_hosts_limit_the_addresses_that_triggers_give(serve, config, bus, pipelines):
    async with serve(config=config) as client:
        for metadata in (client.queue(), client.agents()):
            code, message = await client.error(metadata)
            assert code == "PERMISSION_DENIED"
            assert message == '"127.0.0.1" is not in the server\'s allowedHosts'

    assert bus.request_count == 0
    assert pipelines.request_count == 0


@pytest.mark.parametrize(
    ("url", "allowed_hosts", "is_allowed"),
    [
        ("https://dev.azure.com/acme", None, True),
        ("https://acme.visualstudio.com", None, True),
        ("http://dev.azure.com/acme", None, False),
        ("https://dev.azure.com:8443/acme", None, False),
        ("https://dev.azure.com.example/acme", None, False),
        ("https://dev.azure.com@other.example/acme", None, False),
        ("https://notvisualstudio.com", None, False),
        ("http://tfs.example:8080/tfs/a", ("*.example",), True),
        ("http://tfs.example:8080/tfs/a", ("tfs.example:443",), False),
    ],
)
@pytest.mark.parametrize(
    "authentication",
    [
        AuthenticationValues({"personalAccessToken": Secret("t")}),
        AuthenticationValues(identity=Identity()),
    ],
    ids=["token", "identity"],
)
def test_a_trigger_authentications_credential_goes_only_to_azure_or_to_allowed_hosts(
    url, allowed_hosts, is_allowed, authentication
):
    source = parse_trigger({"poolID": "1", "organizationURL": url}).source

    if is_allowed:
        assert access_from_authentication(source, authentication, allowed_hosts).url == url
    else:
        with pytest.raises(Failure, match=r"only|allowedHosts"):
            access_from_authentication(source, authentication, allowed_hosts)


@pytest.mark.parametrize(
    ("connection", "explanation"),
    [("orders", "is a Service Bus connection"), ("bilds", "did you mean builds?")],
)
async def test_a_connection_of_the_wrong_kind_or_name_is_explained(
    serve, config, connection, explanation
):
    async with serve(config=config) as client:
        _, message = await client.error(BUILDS | {"connectionRef": connection})

    assert explanation in message


async def test_credential_files_rotate_without_a_restart(serve, config, tmp_path, clock, bus):
    async with serve(config=config) as client:
        assert await client.metric(BUILDS) == WAITING_BUILDS
        assert await client.metric(ORDERS) == WAITING_MESSAGES

        (tmp_path / "token").write_text("revoked")
        (tmp_path / "connection").write_text(bus.connection_string("listen"))
        await clock.advance(1)
        for metadata in (BUILDS, ORDERS):
            code, _ = await client.error(metadata)
            assert code == "UNAUTHENTICATED"

        (tmp_path / "token").write_text(TOKENS["manage"])
        await clock.advance(1)
        assert await client.metric(BUILDS) == WAITING_BUILDS


async def test_workload_identity_gets_one_token_for_each_service(serve, config, clock, entra):
    async with serve(config=config) as client:
        for _ in range(2):
            assert await client.metric(BUILDS_WITH_IDENTITY) == WAITING_BUILDS
            assert await client.metric(ORDERS_WITH_IDENTITY) == WAITING_MESSAGES
            await clock.advance(1)

    assert list(entra.requests) == ["POST /tenant/oauth2/v2.0/token"] * 2


async def test_a_refused_workload_identity_gives_entras_error_code(serve, config, entra):
    entra.trusted.clear()

    async with serve(config=config) as client:
        code, message = await client.error(BUILDS_WITH_IDENTITY)

    assert code == "UNAUTHENTICATED"
    assert "AADSTS700213" in message


async def test_a_pod_without_workload_identity_is_told_the_chart_value(serve, config, monkeypatch):
    monkeypatch.delenv("AZURE_FEDERATED_TOKEN_FILE")

    async with serve(config=config) as client:
        _, message = await client.error(ORDERS_WITH_IDENTITY)

    assert "workloadIdentity.enabled" in message


async def test_no_secret_appears_in_the_log_the_status_or_the_metrics(
    serve, config, client, bus, log
):
    # One scaler has the credentials in its config, and the other gets them from its triggers.
    async with serve(config=config) as client_with_config:
        for metadata in (BUILDS, ORDERS, ORDERS_WITH_IDENTITY):
            await client_with_config.metric(metadata, name=metadata["connectionRef"])
        await client.metric(client.agents(personalAccessToken=TOKENS["manage"]), name="a")
        await client.metric(client.queue(), name="b")
        await client.error(client.queue(connectionFromEnv=bus.connection_string("listen")))

        pages = []
        for scaler_client in (client_with_config, client):
            for path in ("/status", "/metrics"):
                reply = await scaler_client.get(path)
                pages.append(reply.text)

    assert all("wanted" in page for page in pages)
    assert_no_secret([pages, log()])


async def test_a_secret_pasted_in_place_of_a_path_or_a_name_is_not_repeated(serve, bus):
    connection = {"connectionStringFile": bus.connection_string(), "namespaces": ["ci"]}

    async with serve(config=parse_config({"connections": {"orders": connection}})) as client:
        _, message_about_path = await client.error(ORDERS)
        _, message_about_name = await client.error(ORDERS | {"connectionRef": TOKENS["read"]})

    assert "cannot be read" in message_about_path
    assert "valid here: orders" in message_about_name


TRIGGER_URL = "https://dev.azure.com/own"
AUTHENTICATION_URL = "https://dev.azure.com/granted"


@pytest.mark.parametrize(
    ("trigger_key", "expected_url"),
    [("organizationURL", AUTHENTICATION_URL), ("organizationURLFromEnv", TRIGGER_URL)],
)
def test_the_url_is_chosen_in_kedas_order(trigger_key, expected_url):
    source = parse_trigger({"poolID": "1", trigger_key: TRIGGER_URL}).source
    authentication = AuthenticationValues(
        {"organizationURL": Secret(AUTHENTICATION_URL), "personalAccessToken": Secret("t")}
    )

    access = access_from_authentication(source, authentication, None)

    assert access.url == expected_url

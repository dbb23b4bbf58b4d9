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


@pytest.fixture
def config(tmp_path, bus, pipelines, pool):
    pool.queue()
    bus.queues["orders"] = Entity(waiting=2)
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
    "named",
    [BUILDS, ORDERS, {"poolID": "1", "share": "root"}, {"poolID": "1", "priorityClass": "high"}],
)
async def test_an_entry_is_refused_to_another_namespace(serve, config, bus, pipelines, named):
    async with serve(config=config) as client:
        code, message = await client.error(named, namespace="shop")
    assert (code, 'does not admit the namespace "shop"' in message) == ("PERMISSION_DENIED", True)
    assert bus.request_count == pipelines.request_count == 0


async def test_a_connections_credential_goes_only_to_its_own_address(
    serve, config, clock, bus, pipelines
):
    async with serve(config=config) as client, Pipelines(clock) as other:
        elsewhere = f"127.0.0.1:{other.port}"
        for metadata in (
            BUILDS | {"organizationURL": other.url},
            BUILDS | {"organizationURLFromEnv": other.url},
            ORDERS | {"namespace": elsewhere},
            ORDERS | {"connectionRef": "orders-identity", "namespace": elsewhere},
            ORDERS | {"connectionFromEnv": bus.connection_string().replace(bus.host, elsewhere)},
        ):
            assert (await client.error(metadata))[0] == "PERMISSION_DENIED"
        assert await client.metric(BUILDS | {"organizationURL": f"{pipelines.url}/"}) == 1
        await clock.advance(1)
        bus.fault = pipelines.fault = Fault(302, headers={"Location": other.url})
        for metadata in (BUILDS, ORDERS):
            assert "redirect" in (await client.error(metadata))[1]
        assert other.request_count == 0


async def test_allowed_hosts_limit_the_addresses_that_triggers_give(serve, config, bus, pipelines):
    async with serve(config=config) as client:
        for metadata in (client.queue(), client.agents()):
            assert await client.error(metadata) == (
                "PERMISSION_DENIED",
                '"127.0.0.1" is not in the server\'s allowedHosts',
            )
    assert bus.request_count == pipelines.request_count == 0


@pytest.mark.parametrize(
    ("url", "hosts", "allowed"),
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
    "grant",
    [
        AuthenticationValues({"personalAccessToken": Secret("t")}),
        AuthenticationValues(identity=Identity()),
    ],
)
def test_where_a_trigger_authentications_credential_may_go(url, hosts, allowed, grant):
    source = parse_trigger({"poolID": "1", "organizationURL": url}).source
    if allowed:
        assert access_from_authentication(source, grant, hosts).url == url
    else:
        with pytest.raises(Failure, match=r"only|allowedHosts"):
            access_from_authentication(source, grant, hosts)


async def test_a_connection_of_the_wrong_kind_or_name(serve, config):
    async with serve(config=config) as client:
        assert (
            "is a Service Bus connection"
            in (await client.error(BUILDS | {"connectionRef": "orders"}))[1]
        )
        assert (
            "did you mean builds?" in (await client.error(BUILDS | {"connectionRef": "bilds"}))[1]
        )


async def test_credential_files_rotate_without_a_restart(serve, config, tmp_path, clock, bus):
    async with serve(config=config) as client:
        assert [await client.metric(BUILDS), await client.metric(ORDERS)] == [1, 2]
        (tmp_path / "token").write_text("revoked")
        (tmp_path / "connection").write_text(bus.connection_string("listen"))
        await clock.advance(1)
        assert [(await client.error(each))[0] for each in (BUILDS, ORDERS)] == [
            "UNAUTHENTICATED"
        ] * 2
        (tmp_path / "token").write_text(TOKENS["manage"])
        await clock.advance(1)
        assert await client.metric(BUILDS) == 1


async def test_workload_identity_gets_one_token_for_each_service(serve, config, clock, entra):
    async with serve(config=config) as client:
        for _ in range(2):
            assert await client.metric(BUILDS | {"connectionRef": "builds-identity"}) == 1
            assert await client.metric(ORDERS | {"connectionRef": "orders-identity"}) == 2
            await clock.advance(1)
    assert list(entra.requests) == ["POST /tenant/oauth2/v2.0/token"] * 2


async def test_workload_identity_that_is_refused_or_not_set_up(serve, config, entra, monkeypatch):
    entra.trusted.clear()
    async with serve(config=config) as client:
        code, message = await client.error(BUILDS | {"connectionRef": "builds-identity"})
        assert (code, "AADSTS700213" in message) == ("UNAUTHENTICATED", True)
        monkeypatch.delenv("AZURE_FEDERATED_TOKEN_FILE")
        assert (
            "workloadIdentity.enabled"
            in (await client.error(ORDERS | {"connectionRef": "orders-identity"}))[1]
        )


async def test_no_secret_appears_in_the_log_the_status_or_the_metrics(
    serve, config, client, bus, clock, log
):
    async with serve(config=config) as held:
        for metadata in (BUILDS, ORDERS, ORDERS | {"connectionRef": "orders-identity"}):
            await held.metric(metadata, metadata["connectionRef"])
        await client.metric(client.agents(personalAccessToken=TOKENS["manage"]), "a")
        await client.metric(client.queue(), "b")
        await client.error(client.queue(connectionFromEnv=bus.connection_string("listen")))
        pages = [
            (await each.get(path)).text
            for each in (held, client)
            for path in ("/status", "/metrics")
        ]
    assert all("wanted" in page for page in pages)
    assert_no_secret([pages, log()])


async def test_a_secret_pasted_in_the_wrong_place_is_not_repeated(serve, bus):
    pasted = {"connectionStringFile": bus.connection_string(), "namespaces": ["ci"]}
    async with serve(config=parse_config({"connections": {"orders": pasted}})) as client:
        assert "cannot be read" in (await client.error(ORDERS))[1]
        assert (
            "valid here: orders"
            in (await client.error(ORDERS | {"connectionRef": TOKENS["read"]}))[1]
        )


@pytest.mark.parametrize(
    ("key", "wins"), [("organizationURL", "granted"), ("organizationURLFromEnv", "own")]
)
def test_the_url_is_chosen_in_kedas_order(key, wins):
    source = parse_trigger({"poolID": "1", key: "https://dev.azure.com/own"}).source
    given = {"organizationURL": "https://dev.azure.com/granted", "personalAccessToken": "t"}
    grant = AuthenticationValues({name: Secret(value) for name, value in given.items()})
    assert access_from_authentication(source, grant, None).url == f"https://dev.azure.com/{wins}"

"""Tests for parsing a trigger's metadata, and the addresses and credentials in it.

Most tests add a few keys to one of two minimal valid triggers: POOL for Azure Pipelines, and QUEUE
for Service Bus.
"""

import pytest

from scaler.config.access import (
    SharedKey,
    canonical_organization_url,
    connection_string,
    organization_url,
)
from scaler.config.trigger import InvalidTrigger, parse_trigger
from scaler.failure import Failure

POOL = {
    "organizationURL": "https://dev.azure.com/acme",
    "personalAccessTokenFromEnv": "t0ken",
    "poolName": "builds",
}
QUEUE = {"queueName": "orders"}


def error_lines(metadata):
    """Parse metadata that has mistakes, and return the lines of the error message."""
    with pytest.raises(Failure) as caught:
        parse_trigger(metadata)
    return caught.value.message.splitlines()


def test_case_spaces_and_empty_values_do_not_change_a_trigger():
    tidy = POOL | {
        "demands": "go,helm",
        "warmStrategy": "absorb",
        "requireAllDemands": "true",
        "warmJobs": "2",
    }
    untidy = {
        "OrganizationUrl": " https://acme@Dev.Azure.com:443/Acme/ ",
        "PersonalAccessTokenFromEnv": "t0ken\r\n",
        " poolname": " builds ",
        "demands": " Helm ,, go,\n",
        "WARMSTRATEGY": "Absorb",
        "requireAllDemands": "True",
        "warmJobs": " 2.0 ",
        "parent": "",
        "capabilities": " , ",
    }

    assert parse_trigger(untidy) == parse_trigger(tidy)


@pytest.mark.parametrize(
    ("metadata", "expected_text"),
    [
        (QUEUE | {"warmStategy": "absorb"}, "warmStategy: unknown key; did you mean warmStrategy?"),
        (
            QUEUE | {"messageCount": "five"},
            'messageCount: "five" is not a whole number of 1 or more',
        ),
        (QUEUE | {"messageCount": "0"}, 'messageCount: "0" is not a whole number of 1 or more'),
        (QUEUE | {"warmJobs": "99999999999"}, "past the limit"),
        (QUEUE | {"operation": "min"}, 'operation: "min" is not one of sum, max, avg'),
        (QUEUE | {"useRegex": "maybe"}, "is not true or false"),
        (QUEUE | {"connectionfromenv": "NAME"}, "exact suffix FromEnv; write connectionFromEnv"),
        (QUEUE | {"QueueName": "other"}, "given twice"),
        (QUEUE | {"topicName": "t"}, "cannot be used together"),
        (QUEUE | {"demands": "go"}, "demands: is an Azure Pipelines key"),
        (QUEUE | {"idleTimeoutSeconds": "60"}, "let it exit by itself"),
        (QUEUE | {"cloud": "private"}, "endpointSuffix: missing"),
        ({"topicName": "t"}, "subscriptionName: missing"),
        ({"queueName": "orders-.*"}, "set useRegex"),
        ({"queueName": "a/../b"}, "is not a name"),
        ({"queueName": "a?x=1"}, "is not a name"),
        ({"queueName": r"(a)\1", "useRegex": "true"}, "RE2"),
        ({"scalerAddress": "x:9090"}, "no source"),
        (POOL | {"poolName": ""}, "give poolName or poolID"),
        (POOL | {"demands": "go helm"}, '"go helm" is not NAME'),
        (
            POOL | {"demandsMatch": "all", "requireAllDemands": "true"},
            "contradicts requireAllDemands",
        ),
        (POOL | {"clusters": "a,b", "agentNamePattern": "x"}, "cannot tell the agents"),
        (POOL | {"organizationURL": "dev.azure.com/acme"}, "is not a URL"),
        (
            POOL | {"organizationURL": "https://dev.azure.com/acme/project"},
            "the organization and nothing else",
        ),
        (POOL | {"cost": "\x1b[2J"}, r'"\x1b[2J" is not'),
    ],
)
def test_a_mistake_gives_one_line_that_describes_it(metadata, expected_text):
    (line,) = error_lines(metadata)

    assert expected_text in line


def test_all_mistakes_are_reported_together():
    lines = error_lines(QUEUE | {"warmStategy": "x", "messageCount": "five", "operation": "min"})

    reported_keys = [line.split(":")[0] for line in lines]
    assert reported_keys == ["warmStategy", "messageCount", "operation"]


@pytest.mark.parametrize(
    "metadata",
    [
        QUEUE | {"connectionFromEnv": "hunter2"},
        QUEUE | {"conectionFromEnv": "hunter2"},
        {"queueName": "Endpoint=sb://x/;SharedAccessKey=hunter2"},
        POOL | {"personalAccessTokenFromEnv": "hunter2\nX-Injected: 1"},
        POOL | {"organizationURLFromEnv": "hunter2"},
        POOL | {"organizationURL": "https://me:hunter2@dev.azure.com/acme"},
    ],
)
def test_an_error_never_repeats_a_secret(metadata):
    assert "hunter2" not in str(error_lines(metadata))


def test_the_repr_of_a_trigger_hides_its_token():
    assert "t0ken" not in repr(parse_trigger(POOL))


def test_keys_that_keda_reads_or_that_have_no_effect_are_not_reported_as_unknown():
    read_by_keda = {"scalerAddress": "1", "enableTLS": "1", "tlsCertFile": "1"}
    without_effect = {"jobsToFetch": "1", "scaleOnInFlight": "1"}

    trigger = parse_trigger(POOL | read_by_keda | without_effect | {"queueLength": "1"})

    assert trigger.unknown_keys == ("queueLength",)


@pytest.mark.parametrize("key", ["host", "port", "shard", "agent", "region", "triggerLabels"])
def test_an_unrelated_key_is_not_taken_for_a_typo(key):
    assert parse_trigger({"poolID": "1", key: "a"}).unknown_keys == (key,)


@pytest.mark.parametrize("key", ["cots", "costs", "shar", "parnet", "demends", "warmStrutegi"])
def test_a_typo_is_recognized_even_in_a_short_key(key):
    with pytest.raises(InvalidTrigger, match="did you mean"):
        parse_trigger({"poolID": "1", key: "a"})


def test_the_default_message_count_is_five_as_in_the_built_in_trigger():
    assert parse_trigger(QUEUE).source.settings.load.items_per_job == 5


@pytest.mark.parametrize("pool_id", ["7", "not a number"])
def test_pool_name_wins_over_pool_id(pool_id):
    assert parse_trigger(POOL | {"poolID": pool_id}).source.pool == "builds"


def test_require_all_demands_wins_if_both_flags_are_set():
    both_flags = {"requireAllDemands": "true", "requireAllDemandsAndIgnoreOthers": "true"}

    trigger = parse_trigger(POOL | {"demands": "a"} | both_flags)

    assert trigger.source.settings.matcher.mode == "exact"


def test_the_default_cost_is_the_number_of_demands():
    assert parse_trigger(POOL | {"demands": "a"}).source.settings.cost == 1


@pytest.mark.parametrize(
    ("keys", "host"),
    [
        ({"namespace": "Shop"}, "shop.servicebus.windows.net"),
        ({"namespace": "sb://shop.servicebus.windows.net/"}, "shop.servicebus.windows.net"),
        ({"namespace": "shop", "cloud": "azurechinacloud"}, "shop.servicebus.chinacloudapi.cn"),
        (
            {"namespace": "shop", "cloud": "Private", "endpointSuffix": "bus.example"},
            "shop.bus.example",
        ),
    ],
)
def test_a_namespace_gets_the_domain_of_its_cloud(keys, host):
    assert parse_trigger(QUEUE | keys).source.host == host


def test_case_order_spaces_and_quotes_do_not_matter_in_a_connection_string():
    access = connection_string(
        ' "sharedaccesskey=a=b=; ENDPOINT = sb://Shop.example/ ;'
        'SharedAccessKeyName=n;TransportType=Amqp;"\n'
    )

    assert access.host == "shop.example"
    assert isinstance(access.credential, SharedKey)
    assert access.credential.name == "n"
    assert access.credential.key.value == "a=b="


def test_the_host_of_the_emulator_does_not_get_the_domain_of_azure():
    access = connection_string(
        "Endpoint=sb://localhost;SharedAccessKeyName=a;SharedAccessKey=b;"
        "UseDevelopmentEmulator=true"
    )

    assert access.host == "localhost"


def test_a_visualstudio_com_address_names_the_same_organization_as_dev_azure_com():
    url = organization_url("https://Acme.visualstudio.com/")

    assert canonical_organization_url(url) == "https://dev.azure.com/acme"


def test_the_url_of_a_collection_keeps_its_port_and_is_percent_encoded():
    url = organization_url("http://tfs:8080/tfs/My Collection/")

    assert url == "http://tfs:8080/tfs/my%20collection"

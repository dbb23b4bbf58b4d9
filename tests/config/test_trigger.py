import pytest

from scaler.config.access import SharedKey, connection_string, organization_of, organization_url
from scaler.config.trigger import InvalidTrigger, parse_trigger
from scaler.failure import Failure

POOL = {
    "organizationURL": "https://dev.azure.com/acme",
    "personalAccessTokenFromEnv": "t0ken",
    "poolName": "builds",
}
QUEUE = {"queueName": "orders"}


def problems(metadata):
    with pytest.raises(Failure) as caught:
        parse_trigger(metadata)
    return caught.value.message.splitlines()


def test_metadata_as_people_type_it_gives_the_clean_result():
    clean = POOL | {
        "demands": "go,helm",
        "warmStrategy": "absorb",
        "requireAllDemands": "true",
        "warmJobs": "2",
    }
    typed = {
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
    assert parse_trigger(typed) == parse_trigger(clean)


@pytest.mark.parametrize(
    ("metadata", "expected"),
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
def test_a_mistake_is_named(metadata, expected):
    (problem,) = problems(metadata)
    assert expected in problem


def test_every_mistake_is_named_at_once():
    found = problems(QUEUE | {"warmStategy": "x", "messageCount": "five", "operation": "min"})
    assert [problem.split(":")[0] for problem in found] == [
        "warmStategy",
        "messageCount",
        "operation",
    ]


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
def test_no_message_repeats_a_secret(metadata):
    assert "hunter2" not in str(problems(metadata))


def test_a_parsed_trigger_does_not_show_its_secret():
    assert "t0ken" not in repr(parse_trigger(POOL))


def test_kedas_own_keys_and_those_without_effect_are_accepted_and_strays_are_noted():
    extra = dict.fromkeys(
        [
            "scalerAddress",
            "enableTLS",
            "tlsCertFile",
            "jobsToFetch",
            "scaleOnInFlight",
            "queueLength",
        ],
        "1",
    )
    assert parse_trigger(POOL | extra).unknown_keys == ("queueLength",)


def test_built_in_defaults_and_precedence_hold():
    assert parse_trigger(QUEUE).source.settings.load.items_per_job == 5
    both = parse_trigger(
        POOL
        | {
            "poolID": "7",
            "demands": "a",
            "requireAllDemands": "true",
            "requireAllDemandsAndIgnoreOthers": "true",
        }
    )
    assert (both.source.pool, both.source.settings.matcher.mode, both.source.settings.cost) == (
        "builds",
        "exact",
        1,
    )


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
def test_a_namespace_is_completed_by_its_cloud(keys, host):
    assert parse_trigger(QUEUE | keys).source.host == host


def test_a_connection_string_is_read_in_any_case_order_and_wrapping():
    access = connection_string(
        ' "sharedaccesskey=a=b=; ENDPOINT = sb://Shop.example/ ;SharedAccessKeyName=n;TransportType=Amqp;"\n'
    )
    assert access.host == "shop.example"
    assert isinstance(access.credential, SharedKey)
    assert (access.credential.name, access.credential.key.value) == ("n", "a=b=")


def test_every_address_of_an_organization_is_understood():
    assert (
        organization_of(organization_url("https://Acme.visualstudio.com/"))
        == "https://dev.azure.com/acme"
    )
    assert (
        organization_url("http://tfs:8080/tfs/My Collection/")
        == "http://tfs:8080/tfs/my%20collection"
    )


@pytest.mark.parametrize("key", ["host", "port", "shard", "agent", "region", "triggerLabels"])
def test_an_unrelated_key_is_not_taken_for_a_misspelling(key):
    assert parse_trigger({"poolID": "1", key: "a"}).unknown_keys == (key,)


@pytest.mark.parametrize("key", ["cots", "costs", "shar", "parnet", "demends", "warmStrutegi"])
def test_a_short_key_can_be_misspelt_too(key):
    with pytest.raises(InvalidTrigger, match="did you mean"):
        parse_trigger({"poolID": "1", key: "a"})


def test_the_emulators_host_is_not_taken_for_a_namespace_of_azure():
    text = "Endpoint=sb://localhost;SharedAccessKeyName=a;SharedAccessKey=b;UseDevelopmentEmulator=true"
    assert connection_string(text).host == "localhost"

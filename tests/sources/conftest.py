"""This module gives the tests of the sources a client for the Azure Pipelines stand-in.

Most tests call the server as KEDA does. The client here shows the values that a metric does not.
"""

import pytest
from prometheus_client import CollectorRegistry

from scaler.config.access import PipelinesAccess, Secret
from scaler.sources.clients import AzureClients
from scaler.sources.upstream import RequestMetrics
from tests.simulation.stand_ins.pipelines import TOKENS


@pytest.fixture
def token_scope():
    """The scope of the token of `pools_client`. A test module can override this fixture."""
    return "manage"


@pytest.fixture
async def pools_client(clock, pipelines, token_scope):
    """The server's real client for Azure Pipelines."""
    network = AzureClients(clock, RequestMetrics(CollectorRegistry()))
    client = network.pools(PipelinesAccess(pipelines.url, Secret(TOKENS[token_scope])))
    yield client
    await client.close()

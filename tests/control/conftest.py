import contextlib

import pytest

from scaler.config.file import parse_config
from scaler.control.settings import Settings
from tests.support.simulations import BuiltIn, Observed


@pytest.fixture
def simulate(log):
    with contextlib.ExitStack() as stack:

        def start(*scaled_jobs, config=None, seed=0, lag=0, built_in=False, **flags):
            flags = {"cluster_view": True, "allow_job_deletion": True} | flags
            settings = Settings(config=parse_config(config), **flags)
            sim = (BuiltIn if built_in else Observed)(scaled_jobs, settings, seed)
            sim.api.lag = lambda: sim.random.uniform(0, lag)
            return stack.enter_context(sim)

        yield start
    assert [line for line in log() if line["level"] == "error"] == []


@pytest.fixture(params=[None, {"backoff": None}], ids=["backoff off", "backoff on"])
def config(request):
    return request.param

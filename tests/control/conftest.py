"""Fixtures for the tests that run the control layer against a simulated cluster, KEDA and Azure.

Simulated time passes only while a test calls `sim.run`, so an hour takes about a second. The methods
of `sim` are in tests/simulation/simulation.py and tests/support/simulations.py.
"""

import contextlib

import pytest

from scaler.config.file import parse_config
from scaler.control.settings import Settings
from tests.support.simulations import BuiltInSimulation, ScalerSimulation


@pytest.fixture
def simulate(log):
    """Provide a function that starts a simulation, and fail the test if the scaler logs an error."""
    with contextlib.ExitStack() as stack:

        def start(*scaled_jobs, config=None, seed=0, lag=0, built_in=False, **flags):
            """Return a simulation of these ScaledJobs, in which no time has passed yet.

            `config` is the content of the config file, and `flags` are fields of `Settings`. Each
            watch event arrives up to `lag` seconds late. With `built_in`, KEDA uses its built-in
            triggers instead of the scaler.
            """
            flags = {"cluster_view": True, "allow_job_deletion": True} | flags
            settings = Settings(config=parse_config(config), **flags)
            simulation_class = BuiltInSimulation if built_in else ScalerSimulation
            sim = simulation_class(scaled_jobs, settings, seed)
            sim.api.lag = lambda: sim.random.uniform(0, lag)
            return stack.enter_context(sim)

        yield start

    errors = [line for line in log() if line["level"] == "error"]
    assert errors == []


@pytest.fixture(params=[None, {"backoff": None}], ids=["backoff off", "backoff on"])
def config(request):
    """Run a test twice: without a config file, and with an empty `backoff` section."""
    return request.param

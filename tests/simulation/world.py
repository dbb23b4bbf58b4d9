"""Bundles what every simulated Job and pod needs: the clock, the API server, Azure and randomness.

All random numbers of a simulation come from one seeded generator, so a run can be repeated exactly.
Adding a draw, or changing the order of draws, changes what happens in every seeded test.
"""

from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

from tests.simulation.api_server import ApiServer
from tests.simulation.azure import Azure
from tests.simulation.clock import SimClock
from tests.simulation.workload import Seconds

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class World(NamedTuple):
    clock: SimClock
    random: Random
    api: ApiServer
    azure: Azure

    def generate_name(self, prefix: str) -> str:
        """Return a name such as `agents-x7k2p`, as Kubernetes makes for `generateName`."""
        suffix = "".join(self.random.choices(_SUFFIX_LETTERS, k=5))
        return f"{prefix}-{suffix}"

    def timestamp(self) -> datetime:
        """Return the current time in whole seconds, as Kubernetes stores it."""
        return datetime.fromtimestamp(int(self.clock.now()), UTC)

    async def sleep(self, seconds: Seconds) -> None:
        """Sleep for a random time within the range."""
        await self.clock.sleep(self.random.uniform(*seconds))

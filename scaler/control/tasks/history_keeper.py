"""Keeps the learnt histories across restarts and losses of the Lease.

The leader forgets everything else when it loses the Lease. The keeper lives as long as the process,
so the builds that are not saved yet, and the time of the next save, carry over. Another replica may
have led in between, so the stored histories are merged into those in memory before each save.
"""

from collections.abc import Mapping

from scaler.clock import Clock
from scaler.cluster.histories import HistoryStore
from scaler.control.planner import Planner
from scaler.plan.warm.history import History

SAVE_SECONDS = 600
RETRY_SECONDS = 30


class HistoryKeeper:
    def __init__(self, clock: Clock, stored: HistoryStore) -> None:
        self._clock = clock
        self._stored = stored
        self._carried_over: Mapping[str, History] = {}
        self._last_saved: Mapping[str, History] = {}
        self._save_at = clock.now() + SAVE_SECONDS

    def carry_over_from(self, planner: Planner) -> None:
        """Call this when the Lease is lost."""
        self._carried_over = planner.histories()

    def carry_over_to(self, planner: Planner) -> None:
        """Call this when the Lease is taken."""
        planner.merge_histories(self._carried_over)
        self._carried_over = {}

    async def run(self, planner: Planner) -> None:
        # Where nothing learns, the ConfigMap is neither read nor created.
        while not planner.histories() and not _any_learns(planner):
            await planner.wait_for_plan_after(planner.plans_made, at_most=SAVE_SECONDS)
            await self._clock.sleep(1)

        while not await self._merge_stored(planner):
            await self._clock.sleep(RETRY_SECONDS)

        while True:
            await self._clock.sleep(self._save_at - self._clock.now())
            is_saved = await self.save(planner)
            self._save_at = self._clock.now() + (SAVE_SECONDS if is_saved else RETRY_SECONDS)

    async def save(self, planner: Planner) -> bool:
        """Return whether the stored histories are now up to date."""
        if planner.histories() == self._last_saved:
            return True
        if not await self._merge_stored(planner):
            return False
        histories = planner.histories()
        if not await self._stored.write(histories):
            return False
        self._last_saved = histories
        return True

    async def _merge_stored(self, planner: Planner) -> bool:
        changes = await self._stored.read_changes()
        if changes:
            planner.merge_histories(changes)
        return changes is not None


def _any_learns(planner: Planner) -> bool:
    return any(record.learns for record in planner.records.values())

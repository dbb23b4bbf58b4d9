"""The watches that keep a view current, for all namespaces or for some."""

import asyncio
from collections.abc import Sequence
from typing import Any

from scaler.clock import Clock
from scaler.cluster import wire
from scaler.cluster.kube import JOBS, PODS, SCALED_JOBS, Kube
from scaler.cluster.view import View
from scaler.cluster.watch import Watch


class Watched:
    def __init__(self, kube: Kube, clock: Clock, namespaces: Sequence[str]) -> None:
        self.view = view = View(clock)
        self._namespaces = frozenset(namespaces)
        self._watches: list[Watch[Any]] = []
        kedas = {"labelSelector": wire.SCALED_JOB_LABEL}
        for namespace in self._namespaces or [None]:
            self._watches += [
                Watch(
                    kube, clock, SCALED_JOBS.path(namespace), {}, wire.Scaled, view.put_scaled_job
                ),
                Watch(kube, clock, JOBS.path(namespace), kedas, wire.Job, view.put_job),
                Watch(kube, clock, PODS.path(namespace), kedas, wire.Pod, view.put_pod),
            ]

    def covers(self, namespace: str) -> bool:
        return not self._namespaces or namespace in self._namespaces

    @property
    def problem(self) -> str | None:
        """Why the view cannot be trusted now."""
        for watch in self._watches:
            if watch.problem:
                return f"the cluster view is not current: {watch.problem}"
        return None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watch in self._watches:
                group.create_task(watch.run())

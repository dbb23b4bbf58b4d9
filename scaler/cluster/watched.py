"""The watches that keep a view current, for all namespaces or for some."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scaler.clock import Clock
from scaler.cluster import wire
from scaler.cluster.kube import JOBS, PODS, SCALED_JOBS, Kube
from scaler.cluster.view import View
from scaler.cluster.watch import Watch


class Watched:
    def __init__(self, kube: Kube, clock: Clock, namespaces: Sequence[str]) -> None:
        self.view = view = View(clock)
        self.problems: dict[str, str] = {}
        """By namespace, why its part of the view cannot be trusted. The empty name stands for all."""
        self.on_problem: Callable[[], None] = lambda: None
        self._namespaces = frozenset(namespaces)
        self._watches: dict[str, list[Watch[Any]]] = {}
        kedas = {"labelSelector": wire.SCALED_JOB_LABEL}
        for namespace in self._namespaces or [""]:
            watch = partial(Watch, clock=clock, on_problem=partial(self._review, namespace))
            self._watches[namespace] = [
                watch(
                    kube.apart(), SCALED_JOBS.path(namespace), {}, wire.Scaled, view.put_scaled_job
                ),
                watch(kube.apart(), JOBS.path(namespace), kedas, wire.Job, view.put_job),
                watch(kube.apart(), PODS.path(namespace), kedas, wire.Pod, view.put_pod),
            ]
        self._untried = set(self._watches)
        for namespace in self._watches:
            self._review(namespace)

    def covers(self, namespace: str) -> bool:
        return not self._namespaces or namespace in self._namespaces

    @property
    def problem(self) -> str | None:
        """Why nothing can be answered: some namespace has not been tried yet, or none can be seen."""
        if self._untried:
            return self.problems[min(self._untried)]
        if len(self.problems) == len(self._watches):
            return self.problems[min(self.problems)]
        return None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watches in self._watches.values():
                for watch in watches:
                    group.create_task(watch.run())

    def _review(self, namespace: str) -> None:
        watches = self._watches[namespace]
        if all(watch.tried for watch in watches):
            self._untried.discard(namespace)
        if problem := next((watch.problem for watch in watches if watch.problem), None):
            self.problems[namespace] = f"the cluster view is not current: {problem}"
        else:
            self.problems.pop(namespace, None)
        self.on_problem()

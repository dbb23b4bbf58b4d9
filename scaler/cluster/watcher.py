"""Runs the watches that keep the view of the cluster current.

Each namespace has three watches: for ScaledJobs, Jobs and pods. If no namespaces are given, one set
of three covers the whole cluster. Problems are tracked for each namespace, so that a namespace that
the scaler may not read does not stop the scaling in the others.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scaler.clock import Clock
from scaler.cluster import wire
from scaler.cluster.kube import JOBS, PODS, SCALED_JOBS, Kind, KubeClient
from scaler.cluster.view import ClusterView
from scaler.cluster.watch import ChangeHandler, Watch

_ALL_NAMESPACES = ""


class ClusterWatcher:
    """A view of the cluster, together with the watches that feed it."""

    def __init__(self, kube: KubeClient, clock: Clock, namespaces: Sequence[str]) -> None:
        self.view = ClusterView(clock)
        self.problems: dict[str, str] = {}
        """Why the view of a namespace cannot be trusted. The key "" stands for all namespaces."""
        self.on_problem_change: Callable[[], None] = lambda: None
        """Called whenever a watch gets a problem or recovers."""
        self._kube = kube
        self._clock = clock
        self._namespaces = frozenset(namespaces)

        self._watches: dict[str, list[Watch[Any]]] = {}
        for namespace in self._namespaces or [_ALL_NAMESPACES]:
            self._watches[namespace] = self._create_watches(namespace)
        self._namespaces_not_tried = set(self._watches)
        for namespace in self._watches:
            self._update_problems(namespace)

    def covers(self, namespace: str) -> bool:
        """Return whether the scaler is set up to watch this namespace."""
        return not self._namespaces or namespace in self._namespaces

    @property
    def problem(self) -> str | None:
        """Why the scaler cannot answer for any namespace, or None if it can answer for some.

        The scaler cannot answer until it has tried to list each namespace once, or while every
        namespace has a problem.
        """
        if self._namespaces_not_tried:
            return self.problems[min(self._namespaces_not_tried)]
        if len(self.problems) == len(self._watches):
            return self.problems[min(self.problems)]
        return None

    async def run(self) -> None:
        """Run all watches until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for watches in self._watches.values():
                for watch in watches:
                    tasks.create_task(watch.run())

    def _create_watches(self, namespace: str) -> list[Watch[Any]]:
        def create(
            kind: Kind, params: dict[str, str], shape: type[Any], on_change: ChangeHandler[Any]
        ) -> Watch[Any]:
            return Watch(
                self._kube.with_own_connections(),
                kind.path(namespace),
                params,
                shape,
                on_change,
                clock=self._clock,
                on_problem_change=partial(self._update_problems, namespace),
            )

        created_by_keda = {"labelSelector": wire.SCALED_JOB_LABEL}
        return [
            create(SCALED_JOBS, {}, wire.ScaledResource, self.view.put_scaled_job),
            create(JOBS, created_by_keda, wire.Job, self.view.put_job),
            create(PODS, created_by_keda, wire.Pod, self.view.put_pod),
        ]

    def _update_problems(self, namespace: str) -> None:
        watches = self._watches[namespace]
        if all(watch.has_tried_listing for watch in watches):
            self._namespaces_not_tried.discard(namespace)

        problems = [watch.problem for watch in watches if watch.problem]
        if problems:
            self.problems[namespace] = f"the cluster view is not current: {problems[0]}"
        else:
            self.problems.pop(namespace, None)
        self.on_problem_change()

"""Replays several setups side by side, one on each core.

A replay of a month of builds keeps a core busy for about half a minute, so each setup runs in a
worker process. The workers get the builds once, and report their progress through shared memory.
"""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from multiprocessing.sharedctypes import Synchronized
from typing import NamedTuple, TypeAlias

from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.rows import Result, result_of
from scaler.replay.setups import Assumptions, Setup

Progress: TypeAlias = Callable[[float], None]
"""Is told the fraction of some work that is done, from 0 to 1."""

Replayer: TypeAlias = Callable[[Sequence[Setup], Progress], list[Result]]
"""Replays some setups on the same builds, and returns their results in the same order."""


class _WorkerState(NamedTuple):
    builds: Sequence[Build]
    assumptions: Assumptions
    setups_done: "Synchronized[float]"
    """Shared by all workers. A setup that is half done counts as 0.5."""


_state: _WorkerState
"""Set in each worker when it starts, which is the only time that shared memory can be passed."""


@contextmanager
def worker_processes(builds: Sequence[Build], assumptions: Assumptions) -> Iterator[Replayer]:
    context = multiprocessing.get_context("spawn")
    setups_done = context.Value("d", 0)
    executor = ProcessPoolExecutor(
        max_workers=os.cpu_count(),
        mp_context=context,
        initializer=_start_worker,
        initargs=(_WorkerState(builds, assumptions, setups_done),),
    )

    def replay_side_by_side(setups: Sequence[Setup], progress: Progress) -> list[Result]:
        setups_done.value = 0
        futures = [executor.submit(_replay_in_worker, setup) for setup in setups]
        while wait(futures, timeout=0.5).not_done:
            progress(setups_done.value / len(setups))
        progress(1)
        return [future.result() for future in futures]

    try:
        yield replay_side_by_side
    finally:
        # After Ctrl-C, the setups that have not begun must not be started.
        executor.shutdown(cancel_futures=True)


def replay_setups(
    builds: Sequence[Build], setups: Sequence[Setup], assumptions: Assumptions, progress: Progress
) -> list[Result]:
    with worker_processes(builds, assumptions) as replayer:
        return replayer(setups, progress)


def _start_worker(state: _WorkerState) -> None:
    global _state
    _state = state


def _replay_in_worker(setup: Setup) -> Result:
    reported = 0.0

    def report_progress(fraction: float) -> None:
        nonlocal reported
        with _state.setups_done.get_lock():
            _state.setups_done.value += fraction - reported
        reported = fraction

    run = replay(_state.builds, setup, _state.assumptions, report_progress)
    report_progress(1)
    return result_of(setup.name, run, _state.builds, _state.assumptions)

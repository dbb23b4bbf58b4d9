"""This benchmark compares this scaler with KEDA's built-in trigger when something goes wrong.

Each story of tests/simulation/fault_stories.py runs in the simulator, once with each trigger. The
simulator has its own clock and a fixed seed, so the figures do not depend on the machine.
"""

import asyncio
import contextlib
import io
import math
from collections.abc import Callable
from functools import partial
from statistics import mean

from benchmarks.figures import markdown_table
from scaler.config.file import parse_config
from scaler.control.settings import Settings
from tests.simulation import fault_stories as stories
from tests.support.simulations import (
    AccurateBuiltInSimulation,
    BuiltInSimulation,
    ScalerSimulation,
    message_waits,
    waits,
)

STORIES = {
    "A pod exits, the next one hangs, and then Azure is down for 5 minutes": stories.a_retry_hangs,
    "Every pod hangs for 3 hours, with `maxReplicaCount: 10`": stories.pods_hang_for_hours,
    "4 warm agents fail to register for 6 hours": stories.warm_agents_never_register,
    "For an hour, every agent exits 7 s after it comes online": (
        stories.agents_exit_after_seven_seconds
    ),
    "10 builds come soon after failed pods and a cancelled build": (
        stories.builds_come_after_a_fault
    ),
    "10 builds come while an old pod is still pending, after a restart of the scaler": (
        stories.an_old_pod_stays_pending
    ),
    "6 builds come for reused agents that are not named after their pods": (
        stories.agents_cannot_be_matched_to_pods
    ),
    "20 messages come behind one that crashes its worker": stories.a_message_crashes_its_worker,
    "Builds of 8 s begin and end between polls, with `maxReplicaCount: 10`": (
        stories.builds_end_between_polls
    ),
    "The preferred of two ScaledJobs has nodes for only 3 pods": (
        stories.the_first_choice_has_few_nodes
    ),
    "The preferred of two ScaledJobs polls once an hour": partial(
        stories.the_first_choice_is_slow, interval=stories.HOUR
    ),
    "Azure runs only 5 builds at a time, and `parallelJobs` is not set": partial(
        stories.parallel_jobs_are_scarce, is_configured=False
    ),
    "The same, with `parallelJobs: 5`": partial(
        stories.parallel_jobs_are_scarce, is_configured=True
    ),
}
"""The stories, by their title in the table."""
TRIGGERS = {
    "Ours": ScalerSimulation,
    "Built-in, `default`": BuiltInSimulation,
    "Built-in, `accurate`": AccurateBuiltInSimulation,
}
"""The kinds of simulation, by the heading of their column."""


async def measure() -> str:
    # The simulator runs its own event loop, which cannot start in a thread that already has one.
    return await asyncio.to_thread(_run_all_stories)


def _run_all_stories() -> str:
    rows = []
    for title, story in STORIES.items():
        cells = [_run_story(story, simulation_class) for simulation_class in TRIGGERS.values()]
        rows.append([title, *cells])
    return markdown_table(["Story", *TRIGGERS], rows)


def _run_story(story: Callable, simulation_class: type[ScalerSimulation]) -> str:
    """Run the story with one trigger, and return its cell of the table."""
    with contextlib.ExitStack() as stack:
        # The scaler logs to stdout, where the tables are printed.
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))

        def simulate(*scaled_jobs, config=None):
            if simulation_class is not ScalerSimulation:
                # With the built-in trigger, only `minReplicaCount` can keep agents warm.
                for scaled_job in scaled_jobs:
                    scaled_job.minimum = scaled_job.keys.get("warmJobs", 0)
            settings = Settings(config=parse_config(config), cluster_view=True)
            return stack.enter_context(simulation_class(scaled_jobs, settings, 0))

        sim, items = story(simulate)

    has_workers = sim.scaled_jobs[0].queue is not None
    all_waits = message_waits(items) if has_workers else waits(items)
    return _describe_outcome(all_waits, jobs_created=len(sim.jobs))


def _describe_outcome(all_waits: list[float], jobs_created: int) -> str:
    """Return a text such as `12 of 13 served, wait 80 s (300 s), 15 Jobs`."""
    served_waits = [wait for wait in all_waits if wait != math.inf]
    figures = []
    if all_waits:
        figures.append(f"{len(served_waits)} of {len(all_waits)} served")
    if served_waits:
        figures.append(f"wait {mean(served_waits):,.0f} s ({max(served_waits):,.0f} s)")
    figures.append(f"{jobs_created:,} Jobs")
    return ", ".join(figures)

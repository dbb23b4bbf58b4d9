"""Example budgets whose fair division is known, for the tests of several layers.

A share is written as its path, in which any step may carry a weight: `root/dev/big=100` is the share
`root/dev/big` with the weight 100. The default weight is 1.
"""

from collections.abc import Mapping
from typing import NamedTuple

ONE_CPU = {"cpu": "1"}
ONE_GPU = {"nvidia.com/gpu": "1"}
ONE_GIGABYTE = {"memory": "1G"}


class Example(NamedTuple):
    resources: Mapping[str, str]
    """The size of the budget."""
    scaled_jobs: list[tuple[str, Mapping[str, str]]]
    """For each ScaledJob, its share and what one of its Jobs requests."""
    targets: list[int]
    """The Jobs that each ScaledJob should get if all have endless work."""


_CPU_AND_MEMORY_USERS = [
    ("root/p1", ONE_CPU),
    ("root/p2", ONE_CPU),
    ("root/p3/a", ONE_CPU),
    ("root/p3/b", ONE_GIGABYTE),
    ("root/p4", ONE_GIGABYTE),
]

ROWS = {
    # `alt` and `dev` get 6 CPU each. Within `dev`, `little` gets one Job despite its low weight.
    "weights": Example(
        resources={"cpu": "12"},
        scaled_jobs=[
            ("root/alt/side", ONE_CPU),
            ("root/dev/big=100", ONE_CPU),
            ("root/dev/little", ONE_CPU),
        ],
        targets=[6, 5, 1],
    ),
    # Every share gets one Job before a sibling gets two, so the 6 CPU of `dev` go to six shares.
    "five siblings with a low weight": Example(
        resources={"cpu": "12"},
        scaled_jobs=[
            ("root/alt/side", ONE_CPU),
            ("root/dev/big=100", ONE_CPU),
            *[(f"root/dev/little{index}", ONE_CPU) for index in range(5)],
        ],
        targets=[6, 1, 1, 1, 1, 1, 1],
    ),
    # `a` gets two thirds of the memory, and `b` gets two thirds of the CPU.
    "two dominant resources": Example(
        resources={"cpu": "9", "memory": "18G"},
        scaled_jobs=[
            ("root/a", {"cpu": "1", "memory": "4G"}),
            ("root/b", {"cpu": "3", "memory": "1G"}),
        ],
        targets=[3, 2],
    ),
    # `n2/a` gets all the CPU, which nobody else wants. That must not cost `n2/b` its half of the GPUs.
    "a sibling with another resource": Example(
        resources={"cpu": "10", "nvidia.com/gpu": "10"},
        scaled_jobs=[("root/n1", ONE_GPU), ("root/n2/a", ONE_CPU), ("root/n2/b", ONE_GPU)],
        targets=[5, 10, 5],
    ),
    # Three ScaledJobs divide the CPU. When it has run out, the other two go on to divide the memory.
    "one resource runs out": Example(
        resources={"cpu": "30", "memory": "30G"},
        scaled_jobs=_CPU_AND_MEMORY_USERS,
        targets=[10, 10, 10, 15, 15],
    ),
    # A remainder of CPU that is too small for any Job changes nothing.
    "one resource nearly runs out": Example(
        resources={"cpu": "30001m", "memory": "30G"},
        scaled_jobs=_CPU_AND_MEMORY_USERS,
        targets=[10, 10, 10, 15, 15],
    ),
    # Each share gets 4 CPU.
    "a sibling with large Jobs": Example(
        resources={"cpu": "8"},
        scaled_jobs=[("root/small", ONE_CPU), ("root/large", {"cpu": "4"})],
        targets=[4, 1],
    ),
    # `c1` and `c2` get 150 GPUs each, and those of `c1` are divided 1 : 1 : 3.
    "nested weights": Example(
        resources={"nvidia.com/gpu": "300"},
        scaled_jobs=[
            ("root/c1/a", ONE_GPU),
            ("root/c1/b", ONE_GPU),
            ("root/c1/c=3", ONE_GPU),
            ("root/c2", ONE_GPU),
        ],
        targets=[30, 30, 90, 150],
    ),
}


def path_of(weighted_path):
    """Return the path without its weights: `root/dev/big=100` becomes `root/dev/big`."""
    names = [step.partition("=")[0] for step in weighted_path.split("/")]
    return "/".join(names)


def config_of(resources, scaled_jobs):
    """Return a config with a budget `root` of this size, which has the shares of these ScaledJobs."""
    root = {"resources": resources}
    for weighted_path, _ in scaled_jobs:
        share = root
        for step in weighted_path.split("/")[1:]:
            name, _, weight = step.partition("=")
            children = share.setdefault("shares", {})
            share = children.setdefault(name, {"weight": weight or "1"})
    return {"budgets": {"root": root}}

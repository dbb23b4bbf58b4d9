"""Budgets with known targets. A step of a share's path may carry a weight, as in `big=100`."""

CPU, GPU, MEMORY = {"cpu": "1"}, {"nvidia.com/gpu": "1"}, {"memory": "1G"}
_MIXED = [
    ("root/p1", CPU),
    ("root/p2", CPU),
    ("root/p3/a", CPU),
    ("root/p3/b", MEMORY),
    ("root/p4", MEMORY),
]
_TOP = [("root/alt/side", CPU), ("root/dev/big=100", CPU)]
ROWS = {
    "weights": ({"cpu": "12"}, [*_TOP, ("root/dev/little", CPU)], [6, 5, 1]),
    "five littles": (
        {"cpu": "12"},
        _TOP + [(f"root/dev/little{n}", CPU) for n in range(5)],
        [6, 1, 1, 1, 1, 1, 1],
    ),
    "two dominant resources": (
        {"cpu": "9", "memory": "18G"},
        [("root/a", {"cpu": "1", "memory": "4G"}), ("root/b", {"cpu": "3", "memory": "1G"})],
        [3, 2],
    ),
    "a sibling with another resource": (
        {"cpu": "10", "nvidia.com/gpu": "10"},
        [("root/n1", GPU), ("root/n2/a", CPU), ("root/n2/b", GPU)],
        [5, 10, 5],
    ),
    "one resource runs out": ({"cpu": "30", "memory": "30G"}, _MIXED, [10, 10, 10, 15, 15]),
    "one resource nearly runs out": (
        {"cpu": "30001m", "memory": "30G"},
        _MIXED,
        [10, 10, 10, 15, 15],
    ),
    "a large rival": ({"cpu": "8"}, [("root/small", CPU), ("root/large", {"cpu": "4"})], [4, 1]),
    "nested weights": (
        {"nvidia.com/gpu": "300"},
        [("root/c1/a", GPU), ("root/c1/b", GPU), ("root/c1/c=3", GPU), ("root/c2", GPU)],
        [30, 30, 90, 150],
    ),
}


def path_of(weighted):
    return "/".join(step.partition("=")[0] for step in weighted.split("/"))


def config_of(resources, leaves):
    root = {"resources": resources}
    for weighted, _ in leaves:
        node = root
        for step in weighted.split("/")[1:]:
            name, _, weight = step.partition("=")
            node = node.setdefault("shares", {}).setdefault(name, {"weight": weight or "1"})
    return {"budgets": {"root": root}}

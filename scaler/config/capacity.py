"""The config file's sections on scarce capacity: budgets, priorityClasses, backoff and organizations."""

import re
from collections.abc import Collection
from typing import TypeAlias

from scaler.config.access import organization_of, organization_url
from scaler.config.fields import LARGEST_NUMBER
from scaler.config.quantity import quantity
from scaler.config.section import Section
from scaler.plan.policy import (
    JOBS,
    ONE,
    BackoffSettings,
    ParallelJobs,
    PriorityClass,
    Resources,
    Share,
)
from scaler.text import printable, quoted

Namespaces: TypeAlias = frozenset[str] | None
"""Who may use an entry; None means everybody."""

_NAMESPACE = re.compile(r"\*|[a-z0-9]([a-z0-9-]*[a-z0-9])?")
_BUILT_IN_RESOURCES = ("cpu", "memory", "ephemeral-storage", JOBS)
_SHARE_KEYS = ("weight", "max", "namespaces", "shares")
_CLASS_NUMBERS = ("base", "step", "everySeconds", "max")
_PARALLEL_KEYS = ("parallelJobs", "startAhead")
_BACKOFF_KEYS = (
    "podsReadyTimeoutSeconds",
    "baseSeconds",
    "maxSeconds",
    "limitCount",
    "requeuingTimestamp",
)


def read_namespaces(entry: Section, inherited: Namespaces = None) -> Namespaces:
    listed = entry.strings("namespaces")
    for name in listed or ():
        if not _NAMESPACE.fullmatch(name):
            entry.reject("namespaces", f'{quoted(name)} is not a namespace\'s name, or "*" for all')
    if listed is None or "*" in listed:
        return inherited
    return frozenset(listed) if inherited is None else inherited & frozenset(listed)


def read_budgets(top: Section, users: dict[str, Namespaces]) -> dict[str, Share]:
    """The budgets by name. `users` gains an entry for each share that a trigger can name."""

    def share(
        entry: Section, path: str, limit: Resources, budget: Resources, above: Namespaces
    ) -> Share:
        namespaces = read_namespaces(entry, above)
        children = tuple(
            share(child, f"{path}/{name}", _resources(child, "max", budget), budget, namespaces)
            for name, child in entry.named("shares", _SHARE_KEYS)
        )
        if not children:
            users[path] = namespaces
        entry.scalars("weight")
        return Share(path, entry.whole("weight", 1, least=1), limit, children)

    budgets = {}
    for name, entry in top.named("budgets", ("resources", "namespaces", "shares")):
        if not entry.trees.get("resources"):
            entry.reject(
                "resources", 'missing; give at least one, such as {cpu: "12"} or {jobs: 20}'
            )
        resources = _resources(entry, "resources", None)
        budgets[name] = share(entry, name, resources, resources, None)
    return budgets


def _resources(entry: Section, key: str, budget: Collection[str] | None) -> Resources:
    listed = entry.section(key, None)
    amounts = {}
    for name in listed.trees:
        amounts[name] = listed.parsed(name, quantity) or 0
        if name not in listed:
            listed.reject(printable(name), "must be a quantity such as 2, 500m or 8Gi")
        elif budget is not None and name not in budget:
            listed.reject(printable(name), f"is not a resource of the budget: {', '.join(budget)}")
        elif (
            name not in _BUILT_IN_RESOURCES
            and "/" not in name
            and not name.startswith("hugepages-")
        ):
            valid = ", ".join(_BUILT_IN_RESOURCES)
            listed.reject(printable(name), f"is not {valid} or a name such as nvidia.com/gpu")
        elif name == JOBS and amounts[name] % ONE:
            listed.reject(name, "must be a whole number")
    return amounts


def read_classes(top: Section, users: dict[str, Namespaces]) -> dict[str, PriorityClass]:
    classes = {}
    for name, entry in top.named("priorityClasses", (*_CLASS_NUMBERS, "namespaces")):
        entry.scalars(*_CLASS_NUMBERS)
        base = entry.whole("base", 0, least=-LARGEST_NUMBER)
        classes[name] = PriorityClass(
            base=base,
            step=entry.whole("step", 0),
            every_seconds=entry.whole("everySeconds", 3600, least=1),
            maximum=entry.optional_whole("max", least=base),
        )
        users[name] = read_namespaces(entry)
    return classes


def read_backoff(top: Section) -> BackoffSettings | None:
    if "backoff" not in top.trees:
        return None
    entry, default = top.section("backoff", _BACKOFF_KEYS), BackoffSettings()
    entry.scalars(*_BACKOFF_KEYS)
    base = entry.whole("baseSeconds", default.base_seconds, least=1)
    return BackoffSettings(
        pods_ready_timeout_seconds=entry.whole(
            "podsReadyTimeoutSeconds", default.pods_ready_timeout_seconds, least=1
        ),
        base_seconds=base,
        max_seconds=entry.whole("maxSeconds", max(default.max_seconds, base), least=base),
        limit_count=entry.optional_whole("limitCount", least=1),
        restarts_wait=entry.choice("requeuingTimestamp", ("Eviction", "Creation")) != "Creation",
    )


def read_organizations(top: Section) -> dict[str, ParallelJobs]:
    listed = top.section("organizations", None)
    limits: dict[str, ParallelJobs] = {}
    for number, url in enumerate(listed.trees, 1):
        try:
            name = organization_of(organization_url(url))
        except ValueError as error:
            # Not the key itself, which may hold a token.
            top.reject("organizations", f"key {number} {error}")
            continue
        entry = Section(listed.trees[url], f"organizations.{name}", top.problems, _PARALLEL_KEYS)
        entry.scalars(*_PARALLEL_KEYS)
        if entry.trees.get("parallelJobs") in (None, ""):
            entry.reject("parallelJobs", "missing; give the organization's self-hosted ones")
        if name in limits:
            listed.reject(name, "is given twice, in two spellings")
        count = entry.whole("parallelJobs", 1, least=1)
        limits[name] = ParallelJobs(count, entry.optional_whole("startAhead"))
    return limits

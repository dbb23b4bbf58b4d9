"""Parses the sections of the config file that deal with limited capacity.

These are `budgets`, `priorityClasses`, `backoff` and `organizations`, whose keys are listed in
docs/reference/config-file.md. Each `read_` function records mistakes in the section that it is given
and carries on, so that the administrator sees all of them at once.
"""

import re
from collections.abc import Collection
from typing import TypeAlias

from scaler.config.access import canonical_organization_url, organization_url
from scaler.config.fields import NO_MINIMUM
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

AllowedNamespaces: TypeAlias = frozenset[str] | None
"""The Kubernetes namespaces that may use an entry of the config file. None allows all of them."""

_NAMESPACE_OR_STAR = re.compile(r"\*|[a-z0-9]([a-z0-9-]*[a-z0-9])?")
_BUILT_IN_RESOURCES = ("cpu", "memory", "ephemeral-storage", JOBS)
_BUDGET_KEYS = ("resources", "namespaces", "shares")
_SHARE_KEYS = ("weight", "max", "namespaces", "shares")
_PRIORITY_NUMBER_KEYS = ("base", "step", "everySeconds", "max")
_ORGANIZATION_KEYS = ("parallelJobs", "startAhead")
_BACKOFF_KEYS = (
    "podsReadyTimeoutSeconds",
    "baseSeconds",
    "maxSeconds",
    "limitCount",
    "requeuingTimestamp",
)


def read_namespaces(entry: Section, inherited: AllowedNamespaces = None) -> AllowedNamespaces:
    """Return the namespaces that may use the entry.

    `inherited` holds the namespaces that the entry's parent allows. The entry's own `namespaces` key
    can narrow them, but never widen them.
    """
    names = entry.lowercase_list("namespaces")
    if names is None:
        return inherited
    for name in names:
        if not _NAMESPACE_OR_STAR.fullmatch(name):
            entry.reject("namespaces", f'{quoted(name)} is not a namespace\'s name, or "*" for all')
    if "*" in names:
        return inherited
    if inherited is None:
        return frozenset(names)
    return inherited & frozenset(names)


def read_budgets(root: Section) -> tuple[dict[str, Share], dict[str, AllowedNamespaces]]:
    """Return the budgets by name, and the allowed namespaces of each share that triggers can name.

    A budget is a tree of shares. A trigger can name only a leaf, by a path such as `root/dev`.
    """
    budgets = {}
    namespaces_by_share: dict[str, AllowedNamespaces] = {}
    for name, entry in root.named_sections("budgets", _BUDGET_KEYS):
        if not entry.raw_values.get("resources"):
            entry.reject(
                "resources", 'missing; give at least one, such as {cpu: "12"} or {jobs: 20}'
            )
        resources = _read_resources(entry, "resources", budget_resources=None)
        budgets[name] = _read_share(
            entry,
            path=name,
            limit=resources,
            budget_resources=resources,
            parent_namespaces=None,
            namespaces_by_share=namespaces_by_share,
        )
    return budgets, namespaces_by_share


def _read_share(
    entry: Section,
    *,
    path: str,
    limit: Resources,
    budget_resources: Resources,
    parent_namespaces: AllowedNamespaces,
    namespaces_by_share: dict[str, AllowedNamespaces],
) -> Share:
    """Return a share with all the shares below it, and add the leaves to `namespaces_by_share`."""
    namespaces = read_namespaces(entry, parent_namespaces)

    children = []
    for name, child_entry in entry.named_sections("shares", _SHARE_KEYS):
        child = _read_share(
            child_entry,
            path=f"{path}/{name}",
            limit=_read_resources(child_entry, "max", budget_resources),
            budget_resources=budget_resources,
            parent_namespaces=namespaces,
            namespaces_by_share=namespaces_by_share,
        )
        children.append(child)
    if not children:
        namespaces_by_share[path] = namespaces

    entry.require_single_values("weight")
    weight = entry.whole_number("weight", 1, least=1)
    return Share(path, weight, limit, tuple(children))


def _read_resources(
    entry: Section, key: str, budget_resources: Collection[str] | None
) -> Resources:
    """Return a mapping such as `{cpu: "12", memory: 8Gi}`, with the amounts in thousandths.

    A share may limit only the resources of its budget, which `budget_resources` lists. That argument
    is None when the budget's own resources are read.
    """
    section = entry.section(key, known_keys=None)
    amounts = {}
    for name in section.raw_values:
        amounts[name] = section.parsed(name, quantity) or 0
        shown_name = printable(name)
        if name not in section:
            section.reject(shown_name, "must be a quantity such as 2, 500m or 8Gi")
        elif budget_resources is not None and name not in budget_resources:
            valid_names = ", ".join(budget_resources)
            section.reject(shown_name, f"is not a resource of the budget: {valid_names}")
        elif not _is_resource_name(name):
            valid_names = ", ".join(_BUILT_IN_RESOURCES)
            section.reject(shown_name, f"is not {valid_names} or a name such as nvidia.com/gpu")
        elif name == JOBS and amounts[name] % ONE != 0:
            section.reject(name, "must be a whole number")
    return amounts


def _is_resource_name(name: str) -> bool:
    is_extended_resource = "/" in name
    return name in _BUILT_IN_RESOURCES or is_extended_resource or name.startswith("hugepages-")


def read_priority_classes(
    root: Section,
) -> tuple[dict[str, PriorityClass], dict[str, AllowedNamespaces]]:
    """Return the priority classes by name, and the allowed namespaces of each class."""
    classes = {}
    namespaces_by_class = {}
    known_keys = (*_PRIORITY_NUMBER_KEYS, "namespaces")
    for name, entry in root.named_sections("priorityClasses", known_keys):
        entry.require_single_values(*_PRIORITY_NUMBER_KEYS)
        base = entry.whole_number("base", 0, least=NO_MINIMUM)
        classes[name] = PriorityClass(
            base=base,
            step=entry.whole_number("step", 0),
            every_seconds=entry.whole_number("everySeconds", 3600, least=1),
            maximum=entry.optional_whole_number("max", least=base),
        )
        namespaces_by_class[name] = read_namespaces(entry)
    return classes, namespaces_by_class


def read_backoff(root: Section) -> BackoffSettings | None:
    """Return the backoff settings, or None without the section. An empty one gives the defaults."""
    if "backoff" not in root.raw_values:
        return None
    section = root.section("backoff", _BACKOFF_KEYS)
    section.require_single_values(*_BACKOFF_KEYS)

    defaults = BackoffSettings()
    base_seconds = section.whole_number("baseSeconds", defaults.base_seconds, least=1)
    pods_ready_timeout_seconds = section.whole_number(
        "podsReadyTimeoutSeconds", defaults.pods_ready_timeout_seconds, least=1
    )
    default_max_seconds = max(defaults.max_seconds, base_seconds)
    max_seconds = section.whole_number("maxSeconds", default_max_seconds, least=base_seconds)
    limit_count = section.optional_whole_number("limitCount", least=1)
    requeuing_timestamp = section.choice("requeuingTimestamp", ("Eviction", "Creation"))
    return BackoffSettings(
        pods_ready_timeout_seconds=pods_ready_timeout_seconds,
        base_seconds=base_seconds,
        max_seconds=max_seconds,
        limit_count=limit_count,
        restarts_wait=requeuing_timestamp != "Creation",
    )


def read_organizations(root: Section) -> dict[str, ParallelJobs]:
    """Return the parallel jobs of each Azure DevOps organization, by its normalized URL."""
    section = root.section("organizations", known_keys=None)
    limits: dict[str, ParallelJobs] = {}
    for position, (typed_url, raw_entry) in enumerate(section.raw_values.items(), start=1):
        try:
            url = canonical_organization_url(organization_url(typed_url))
        except ValueError as error:
            # The message gives the key's position, because the URL itself may contain a token.
            root.reject("organizations", f"key {position} {error}")
            continue

        entry = Section(raw_entry, f"organizations.{url}", root.problems, _ORGANIZATION_KEYS)
        entry.require_single_values(*_ORGANIZATION_KEYS)
        if entry.raw_values.get("parallelJobs") in (None, ""):
            entry.reject(
                "parallelJobs",
                "missing; give the organization's number of self-hosted parallel jobs",
            )
        if url in limits:
            section.reject(url, "is given twice, in two spellings; remove one of them")
        count = entry.whole_number("parallelJobs", 1, least=1)
        limits[url] = ParallelJobs(count, entry.optional_whole_number("startAhead"))
    return limits

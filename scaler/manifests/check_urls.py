"""This module finds a project in the URL of an organization.

People copy the URL from their browser, where it ends with a project. Agent pools belong to the
organization, so neither the server nor an agent finds them below a project. The URL is often in an
environment variable, whose value the trigger's own parser sees only once KEDA calls.
"""

from collections.abc import Iterator
from urllib.parse import urlsplit

import yaml

from scaler.config.access import organization_url
from scaler.config.keys import read_keys
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.manifests.objects import (
    env_source_container,
    is_built_in,
    items_at,
    trigger_metadata,
)
from scaler.manifests.pods import stated_values
from scaler.manifests.template_variables import has_template_variable
from scaler.text import quoted

_AGENT_URL_VARIABLE = "AZP_URL"


def check_urls(parsed: ParsedTrigger, pod: yaml.Node | None) -> Iterator[Finding]:
    """Yield a finding for each wrong URL in the trigger, or in the variables of the scaled pod."""
    if not isinstance(parsed.trigger.source, PipelinesSource):
        return
    fields, _ = read_keys(trigger_metadata(parsed.node))
    yield from _check_url(parsed.where, "organizationURL:", fields.text("organizationURL"))

    variable = fields.text("organizationURLFromEnv") or ""
    source_container = env_source_container(pod, parsed.owner.env_source_name)
    yield from _check_url(
        parsed.where,
        f"organizationURLFromEnv: the value of {quoted(variable)}",
        stated_values(source_container).get(variable),
        is_sent_to_server=not is_built_in(parsed.node),
    )

    for container in items_at(pod, "containers"):
        is_checked = container is source_container and variable == _AGENT_URL_VARIABLE
        if not is_checked:
            url = stated_values(container).get(_AGENT_URL_VARIABLE)
            yield from _check_url(parsed.where, f"{_AGENT_URL_VARIABLE}:", url)


def _check_url(
    where: str, subject: str, text: str | None, *, is_sent_to_server: bool = False
) -> Iterator[Finding]:
    """Yield an error only for a URL that the server is sure to get, and to refuse."""
    if not text or has_template_variable(text):
        return
    try:
        url = organization_url(text)
    except ValueError as error:
        yield Finding("error" if is_sent_to_server else "warning", where, f"{subject} {error}")
        return

    expected = _without_project(url)
    if expected != url:
        message = f"{subject} seems to include a project, which has no agent pools; use {expected}"
        yield Finding.warning(where, message)


def _without_project(url: str) -> str:
    """Return a normalized URL up to its collection, or all of it if its form is not a usual one.

    A server may be installed under any path, so the server itself accepts all of these URLs.
    """
    parts = urlsplit(url)
    segments = parts.path.split("/")[1:]
    if parts.netloc.endswith(".visualstudio.com"):
        length = 1 if segments[:1] == ["defaultcollection"] else 0
    elif "defaultcollection" in segments:
        length = segments.index("defaultcollection") + 1
    elif segments[:1] == ["tfs"]:
        length = 2
    else:
        return url
    return "/".join([f"{parts.scheme}://{parts.netloc}", *segments[:length]])

"""This module warns of agents that run in a Deployment or a StatefulSet, under a ScaledObject.

When such a workload scales in, Kubernetes chooses the pod to remove and may choose a busy one. No
setting prevents that, so the warning names the way out. Halfway along that way, the old ScaledObject
and the new ScaledJob both start an agent for the same build, which gets a warning too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from matchers import Fit
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.manifests.check_costs import match_same_work
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.manifests.objects import KedaObject, child, text_at


def check_scale_in(
    scaled_object: KedaObject, parsed_triggers: Sequence[ParsedTrigger]
) -> Iterator[Finding]:
    """Yield a warning if the ScaledObject scales agents."""
    types = [text_at(node, "type") for node in scaled_object.triggers]
    sources = [parsed.trigger.source for parsed in parsed_triggers]
    if "azure-pipelines" in types or any(isinstance(source, PipelinesSource) for source in sources):
        yield Finding.warning(
            scaled_object.where,
            "scaling in can end a busy agent, because Kubernetes chooses the pod to remove; "
            "use `keda-azure-scaler convert` to turn the ScaledObject and its target into a ScaledJob",
        )


def check_builds_counted_twice(parsed_triggers: Sequence[ParsedTrigger]) -> Iterator[Finding]:
    """Yield a warning for each trigger of a ScaledObject that counts a ScaledJob's builds too."""
    of_scaled_jobs = defaultdict(list)
    of_scaled_objects = []
    for parsed in parsed_triggers:
        source = parsed.trigger.source
        if not isinstance(source, PipelinesSource) or _is_paused(parsed.owner):
            continue
        if parsed.owner.is_scaled_job:
            of_scaled_jobs[source.pool].append(parsed)
        else:
            of_scaled_objects.append((source.pool, parsed))

    for pool, parsed in of_scaled_objects:
        for other in of_scaled_jobs[pool]:
            if match_same_work(parsed, other, Fit.GUESS):
                yield Finding.warning(
                    parsed.where,
                    f"counts the same builds as {other.owner}, so each build starts two agents; "
                    'pause the ScaledObject (autoscaling.keda.sh/paused: "true"), or give the two '
                    "different demands with demandsMatch: exact",
                )
                break


def _is_paused(scaled: KedaObject) -> bool:
    annotations = child(scaled.node, "metadata", "annotations")
    has_fixed_replicas = bool(text_at(annotations, "autoscaling.keda.sh/paused-replicas"))
    return (
        has_fixed_replicas or text_at(annotations, "autoscaling.keda.sh/paused").lower() == "true"
    )

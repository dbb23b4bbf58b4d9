"""The ScaledJobs of some manifests, as `replay` needs them."""

from collections.abc import Sequence

from scaler.config.fields import Fields
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import parse_trigger
from scaler.failure import ErrorKind, Failure
from scaler.manifests.files import read_files
from scaler.manifests.objects import Object, is_ours, text_at, trigger_metadata
from scaler.replay.setups import Kind
from scaler.text import printable


def read_kinds(files: Sequence[str]) -> tuple[tuple[Kind, ...], list[str]]:
    """Also says what of the manifests the replay leaves out."""
    kinds: dict[str, Kind] = {}
    remarks: list[str] = []
    pools: set[str | int] = set()
    for file in read_files(files):
        try:
            if file.problem and file.matters:
                raise Failure(ErrorKind.INVALID, file.problem)
            for scaled in file.scaled:
                kind = _kind(scaled, pools, remarks)
                if kind and kinds.setdefault(kind.name, kind) != kind:
                    raise Failure(
                        ErrorKind.INVALID, f"{scaled} is there twice, with different settings"
                    )
        except Failure as error:
            raise Failure(ErrorKind.INVALID, f"{file.label}: {error}") from None
    if not kinds:
        raise Failure(
            ErrorKind.INVALID, "the manifests have no ScaledJob with an Azure Pipelines trigger"
        )
    if max(sum(isinstance(pool, kind) for pool in pools) for kind in (str, int)) > 1:
        named = printable(", ".join(sorted(map(str, pools))))
        raise Failure(
            ErrorKind.INVALID, f"the builds are those of one pool, but the manifests read {named}"
        )
    return tuple(kinds.values()), list(dict.fromkeys(remarks))


def _kind(scaled: Object, pools: set[str | int], remarks: list[str]) -> Kind | None:
    triggers = []
    for node in scaled.triggers if scaled.is_job else ():
        if is_ours(node) or text_at(node, "type") == "azure-pipelines":
            metadata = trigger_metadata(node)
            trigger = parse_trigger(metadata, resolved=False)
            if isinstance(trigger.source, PipelinesSource):
                pools.add(trigger.source.pool)
                triggers.append(metadata)
                left_out = sorted(trigger.keys & {"share", "clusters"})
                remarks += [f"The key {key} is left out." for key in left_out]
    if not triggers:
        remarks.append(f"{scaled} is left out, as it is no ScaledJob of agents.")
        return None
    if len(triggers) < len(scaled.triggers):
        remarks.append(f"The other triggers of {scaled} are left out.")
    if text_at(scaled.node, "spec", "jobTargetRef", "parallelism") not in ("", "1"):
        remarks.append(f"A Job of {scaled} is taken to have one agent, whatever its parallelism.")
    strategy = scaled.strategy or "default"
    if strategy not in ("default", "accurate"):
        remarks.append(f"The built-in trigger has the default strategy in place of {strategy}.")
    names = ("minReplicaCount", "maxReplicaCount", "pollingInterval")
    spec = Fields(
        {name: text for name in names if (text := text_at(scaled.node, "spec", name))}, []
    )
    kind = Kind(
        name=f"{scaled.name} {scaled.namespace or ''}",
        triggers=tuple(triggers),
        minimum=spec.whole("minReplicaCount", 0),
        maximum=spec.optional_whole("maxReplicaCount"),
        interval=spec.whole("pollingInterval", 30, least=1),
        strategy=strategy,
    )
    if spec.problems:
        raise Failure(ErrorKind.INVALID, f"{scaled}: {spec.problems[0]}")
    return kind

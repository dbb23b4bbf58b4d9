"""What `migrate` changes in one file, and what it says of that."""

from collections import Counter
from collections.abc import Iterator

import yaml

from scaler.config.keys import LABEL, signature
from scaler.config.scaled_job import ADDING_STRATEGIES, conflicts
from scaler.failure import ErrorKind, Failure
from scaler.manifests.blanks import parse_around_blanks
from scaler.manifests.edits import Edits
from scaler.manifests.files import File
from scaler.manifests.objects import (
    Object,
    child,
    is_built_in,
    is_ours,
    shows_it_is_ours,
    text_at,
    trigger_metadata,
)
from scaler.text import counted


def to_migrate(file: File) -> list[Object]:
    return [
        scaled
        for scaled in file.scaled
        if any(map(is_built_in, scaled.triggers))
        or (scaled.strategy in ADDING_STRATEGIES and any(map(is_ours, scaled.triggers)))
    ]


def unprepared(file: File) -> list[Object]:
    """Those whose running Jobs would be deleted if the migration were reverted."""
    return [scaled for scaled in to_migrate(file) if scaled.is_job and scaled.rollout != "gradual"]


def prepare(file: File) -> tuple[File, list[str]]:
    edits = Edits(file)
    said = [_make_gradual(scaled, edits) for scaled in unprepared(file)]
    return edits.result(), said


def migrate(file: File, address: str) -> tuple[File, list[str]]:
    """The new file, and what a user should know of the change."""
    edits, objects = Edits(file), to_migrate(file)
    if problems := [f"{scaled}: {each}" for scaled in objects for each in _problems(scaled)]:
        raise Failure(ErrorKind.INVALID, "\n".join(problems))
    said = [_make_gradual(scaled, edits) for scaled in unprepared(file)]
    for scaled in objects:
        changes = [*_make_external(scaled, address, edits), *_remove_strategy(scaled, edits)]
        said += [f"{scaled}: {each}" for each in (*changes, *_differences(scaled))]
    return edits.result(), said


def _problems(scaled: Object) -> Iterator[str]:
    triggers = []
    for number, node in enumerate(scaled.triggers):
        try:
            if is_built_in(node):
                triggers.append(parse_around_blanks(trigger_metadata(node)))
        except Failure as failure:
            lines = failure.message.splitlines()
            yield from (f"triggers[{number}].metadata: {line}" for line in lines)
    if scaled.is_job:
        yield from conflicts(triggers, [], strategy="")


def _make_gradual(scaled: Object, edits: Edits) -> str:
    is_old = text_at(scaled.node, "spec", "rolloutStrategy")
    path = ["rolloutStrategy"] if is_old else ["rollout", "strategy"]
    edits.set((*scaled.place, "spec"), path, "gradual")
    was = f" in place of {scaled.rollout}" if scaled.rollout else ""
    return f"{scaled}: {'.'.join(path)} is now gradual{was}, so that an edit keeps the running Jobs"


def _make_external(scaled: Object, address: str, edits: Edits) -> Iterator[str]:
    signatures = {
        number: signature(trigger_metadata(node) | ({"scalerAddress": address} if is_new else {}))
        for number, node in enumerate(scaled.triggers)
        if (is_new := is_built_in(node)) or is_ours(node)
    }
    alike = Counter(signatures.values())
    for number, node in enumerate(scaled.triggers):
        if not is_built_in(node):
            continue
        place = (*scaled.place, "spec", "triggers", number)
        edits.set(place, ["type"], "external")
        edits.set(place, ["metadata", "scalerAddress"], address)
        yield f"triggers[{number}]: {text_at(node, 'type')} is now external, at {address}"
        is_plain = shows_it_is_ours(trigger_metadata(node) | {"scalerAddress": address})
        if alike[signatures[number]] > 1 or not is_plain:
            edits.set(place, ["metadata", LABEL], f"trigger-{number}")
            yield f"triggers[{number}]: has a {LABEL} now, to tell it from others"


def _remove_strategy(scaled: Object, edits: Edits) -> Iterator[str]:
    """It is not set to `default`, which KEDA 2.20.0 and 2.20.1 refuse."""
    if scaled.strategy not in ADDING_STRATEGIES:
        return
    block = child(scaled.node, "spec", "scalingStrategy")
    if isinstance(block, yaml.MappingNode) and [k.value for k, _ in block.value] == ["strategy"]:
        edits.remove((*scaled.place, "spec"), "scalingStrategy")
    else:
        edits.remove((*scaled.place, "spec", "scalingStrategy"), "strategy")
    yield f"scalingStrategy.strategy is removed, as {scaled.strategy} would add Jobs on every poll"


def _differences(scaled: Object) -> Iterator[str]:
    ours = [node for node in scaled.triggers if is_built_in(node) or is_ours(node)]
    if scaled.is_job:
        rule = text_at(scaled.node, "spec", "scalingStrategy", "multipleScalersCalculation")
        if len(ours) > 1 and rule != "sum":
            yield (
                f"KEDA took the {rule or 'max'} of its {counted(len(ours), 'Azure trigger')}; now it "
                "gets Jobs for the sum of their work, which can be more"
            )
    elif child(scaled.node, "spec", "advanced", "scalingModifiers") or any(
        text_at(node, "metricType") == "Value" for node in ours
    ):
        yield "its metric now counts replicas, not items: review metricType and scalingModifiers"

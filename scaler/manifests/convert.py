"""This module decides what `convert` prints for a set of files, or why it refuses them.

Each ScaledObject and its target become one ScaledJob. The result then goes through the same checks
as a manifest that is given to `check`, so `convert` never prints what `check` would reject.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import yaml

from scaler.config.yaml_nodes import ESCAPED_SURROGATE, YamlError
from scaler.config.yaml_text import plain
from scaler.failure import ErrorKind, Failure
from scaler.manifests import convert_advice, convert_pod
from scaler.manifests.authentication_refs import authentications_by_name
from scaler.manifests.convert_targets import KubernetesObject, ObjectIndex, find_target, objects_in
from scaler.manifests.convert_triggers import ConvertedScaling, ConvertedTrigger, convert_scaling
from scaler.manifests.convert_yaml import Manifest, copy_of, scalars_in, to_yaml
from scaler.manifests.files import File, parse_file
from scaler.manifests.migration_env import variables_to_move
from scaler.manifests.objects import KedaObject, child, items_at, misspellings, text_at
from scaler.manifests.review import Review, review_objects
from scaler.manifests.template_variables import has_template_variable, protect_hash_variables
from scaler.manifests.text_search import RENDER_ADVICE
from scaler.manifests.values import Installation
from scaler.text import printable

# KEDA puts the ScaledJob's name into a label, and the value of a label can be no longer than this.
_MAX_NAME_LENGTH = 63
_HELM_VALUE = re.compile(r"\{\{-?\s*(\.Values|\.Release|\.Chart|include )")
_FIX_THE_INPUT = "check would reject the result, so fix this in the input"
_FIELDS_SET_BY_THE_API_SERVER = (
    "creationTimestamp",
    "finalizers",
    "generation",
    "managedFields",
    "resourceVersion",
    "uid",
)


@dataclass
class Conversion:
    """The outcome of converting all ScaledObjects in some files."""

    manifests: dict[tuple[str, str, str], Manifest] = field(default_factory=dict)
    """These are the objects to print, by their kind, namespace and name."""
    messages: list[str] = field(default_factory=list)
    switch_over_steps: list[str] = field(default_factory=list)
    review: Review = field(default_factory=Review)
    """This is what `check` finds in the printed objects."""
    text: str = ""

    def say(self, level: str, where: str, message: str) -> None:
        self.messages.append(printable(f"{level}: {where}: {message}"))


def convert(files: Sequence[File], scaler_address: str) -> Conversion:
    """Convert every ScaledObject. If any cannot be converted, raise a Failure with all reasons."""
    _refuse([problem for file in files for problem in _file_problems(file)])
    scaled_objects = _scaled_objects(files)
    if not scaled_objects:
        _refuse(["there is no ScaledObject in the input; give its file beside that of its target"])

    index = ObjectIndex(files)
    authentications = authentications_by_name(files)
    conversion = Conversion()
    problems = []
    for scaled_object in scaled_objects:
        try:
            _convert_one(scaled_object, index, authentications, scaler_address, conversion)
        except Failure as failure:
            problems += [f"{scaled_object.where}: {line}" for line in failure.message.splitlines()]
    _refuse(problems)

    conversion.text = to_yaml(list(conversion.manifests.values()))
    conversion.review = _review(conversion.text, files)
    return conversion


def _refuse(problems: Sequence[str]) -> None:
    """Raise a Failure with one line for each problem, if there are any."""
    if problems:
        raise Failure(ErrorKind.INVALID, "\n".join(printable(problem) for problem in problems))


def _file_problems(file: File) -> Iterator[str]:
    """Yield why a file cannot be used. It might have held a ScaledObject or a target."""
    problem = file.problem
    try:
        # Reading each object in full raises any YamlError here, and not in the middle of the work.
        for found in objects_in(file):
            plain(found.node)
    except YamlError as error:
        problem = str(error)

    if problem and replace(file, problem=problem).is_template:
        yield f"{file.label}: is a template; {RENDER_ADVICE}"
    elif problem:
        yield f"{file.label}: {problem}"
    elif protect_hash_variables(file.text) != file.text:
        yield f"{file.label}: has template variables such as #{{NAME}}#; fill them in first"


def _scaled_objects(files: Sequence[File]) -> list[KedaObject]:
    """Return the ScaledObjects, whatever the case of their kind. Exact copies count once."""
    by_content = {
        repr(plain(found.node)): replace(found, kind="ScaledObject")
        for file in files
        for found in file.objects
        if found.kind.casefold() == "scaledobject"
    }
    return list(by_content.values())


def _convert_one(
    scaled_object: KedaObject,
    index: ObjectIndex,
    authentications: Mapping[str, list[KedaObject]],
    scaler_address: str,
    conversion: Conversion,
) -> None:
    """Add one ScaledJob and its messages to the conversion, or raise a Failure."""
    _refuse(list(misspellings(scaled_object)))
    _refuse_unrendered_scaled_object(scaled_object)
    scaling = convert_scaling(scaled_object, scaler_address)
    target = find_target(scaled_object, index)
    _refuse_unrendered_target(target)
    _refuse_unreadable_escapes(target)
    agent = convert_pod.find_agent(scaled_object, target)

    namespace = scaled_object.stated_namespace or target.namespace
    problems = list(convert_pod.pod_problems(target, agent))
    problems += _name_problems(target.name, namespace, index, conversion)
    _refuse([f"{target}: {problem}" for problem in problems])

    with_target = replace(scaled_object, target_pod_spec=target.pod_spec)
    for note in _move_variables(with_target, authentications, scaling):
        conversion.say("note", scaled_object.where, note)

    scaled_job = _scaled_job(target, namespace, agent, scaling)
    _add_authentications(scaling, namespace, index, conversion)
    conversion.manifests["ScaledJob", namespace, target.name] = scaled_job

    warnings = [
        *scaling.warnings,
        *convert_advice.scaled_object_warnings(scaled_object, target),
        *convert_advice.trigger_warnings(scaling),
    ]
    for warning in warnings:
        conversion.say("warning", scaled_object.where, warning)
    for warning in convert_advice.pod_warnings(target, agent):
        conversion.say("warning", target.where, warning)
    for other, note in convert_advice.reference_notes(target, namespace, index):
        conversion.say("note", other.where, note)
    for note in convert_advice.pod_notes(target, agent):
        conversion.say("note", target.where, note)
    steps = convert_advice.switch_over_steps(scaled_object, target, namespace)
    conversion.switch_over_steps.append(steps)


def _refuse_template_variables(file_label: str, values: Sequence[yaml.Node]) -> None:
    """Raise a Failure that names the line but not the value, which may hold a secret."""
    for value in values:
        if has_template_variable(value.value):
            line = value.start_mark.line + 1
            _refuse([f"line {line} of {file_label} holds a template variable; {RENDER_ADVICE}"])


def _refuse_unrendered_scaled_object(scaled_object: KedaObject) -> None:
    values = list(scalars_in(child(scaled_object.node, "metadata", "namespace")))
    values += scalars_in(child(scaled_object.node, "spec"))
    _refuse_template_variables(scaled_object.file_label, values)


def _refuse_unrendered_target(target: KubernetesObject) -> None:
    """Raise a Failure if the target is still a template.

    In a script or an environment variable, `${NAME}` and `$(NAME)` are meant for the shell or for
    Kubernetes. So only Helm's own syntax counts in those places.
    """
    values = list(scalars_in(child(target.node, "metadata", "namespace")))
    for key in ("initContainers", "containers"):
        for container in items_at(target.pod_spec, key):
            values += scalars_in(child(container, "image"))
    _refuse_template_variables(target.file.label, values)

    if any(_HELM_VALUE.search(value.value) for value in scalars_in(child(target.node, "spec"))):
        _refuse([f"{target} is a template; {RENDER_ADVICE}"])


def _refuse_unreadable_escapes(target: KubernetesObject) -> None:
    """Raise a Failure if the pod has an escape that parsing replaces, so that a copy would differ."""
    for value in scalars_in(child(target.node, "spec", "template")):
        as_written = target.file.text[value.start_mark.index : value.end_mark.index]
        if ESCAPED_SURROGATE.search(as_written):
            line = value.start_mark.line + 1
            message = (
                f"line {line} of {target.file.label} has an escape such as \\ud83d, which cannot be "
                "copied; write the character itself"
            )
            _refuse([message])


def _name_problems(
    name: str, namespace: str, index: ObjectIndex, conversion: Conversion
) -> Iterator[str]:
    """Yield why the ScaledJob cannot have the target's name."""
    if len(name) > _MAX_NAME_LENGTH:
        yield (
            f"its name is too long for a ScaledJob; shorten it to {_MAX_NAME_LENGTH} characters, "
            "here and in scaleTargetRef"
        )
    if ("ScaledJob", namespace, name) in conversion.manifests:
        yield "another ScaledObject already gives a ScaledJob of this name; convert one at a time"
    elif index.named("ScaledJob", namespace, name):
        yield (
            "the files already have a ScaledJob of this name, which the result would replace; "
            "leave it out if you want that"
        )


def _move_variables(
    scaled_object: KedaObject,
    authentications: Mapping[str, list[KedaObject]],
    scaling: ConvertedScaling,
) -> list[str]:
    """Give the triggers `FromEnv` keys in place of `env` entries, and return a note for each key."""
    notes = []
    for moved in variables_to_move(scaled_object, authentications):
        original = scaled_object.triggers[moved.trigger_index]
        # A Service Bus trigger is left out of the ScaledJob, so it matches none of these.
        for trigger in scaling.triggers:
            if trigger.original is original:
                trigger.metadata[moved.key] = moved.variable_name
                notes.append(moved.message)
    return notes


def _scaled_job(
    target: KubernetesObject, namespace: str, agent: yaml.Node, scaling: ConvertedScaling
) -> Manifest:
    metadata = {"name": target.name}
    if namespace:
        metadata["namespace"] = namespace

    spec: Manifest = {}
    if scaling.polling_interval is not None:
        spec["pollingInterval"] = scaling.polling_interval
    if scaling.max_replica_count is not None:
        spec["maxReplicaCount"] = scaling.max_replica_count
    # Without a gradual rollout, KEDA deletes the running Jobs on any edit.
    spec["rollout"] = {"strategy": "gradual"}
    # The scaler retries by itself, and can then turn to another ScaledJob.
    spec["jobTargetRef"] = {"backoffLimit": 0, "template": convert_pod.job_template(target, agent)}
    spec["triggers"] = [_trigger(trigger) for trigger in scaling.triggers]
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledJob",
        "metadata": metadata,
        "spec": spec,
    }


def _trigger(trigger: ConvertedTrigger) -> Manifest:
    """Return a trigger without `metricType` and `useCachedMetrics`, which only an HPA can use."""
    manifest: Manifest = {"type": "external", "metadata": trigger.metadata}
    for key in ("name", "authenticationRef"):
        node = child(trigger.original, key)
        if node is not None:
            manifest[key] = copy_of(node)
    return manifest


def _add_authentications(
    scaling: ConvertedScaling, namespace: str, index: ObjectIndex, conversion: Conversion
) -> None:
    """Add the TriggerAuthentications that the triggers use, so that the output can replace the input.

    A ClusterTriggerAuthentication is left out, as applying it takes rights that a team may lack.
    """
    kind = "TriggerAuthentication"
    for trigger in scaling.triggers:
        reference = child(trigger.original, "authenticationRef")
        versions = index.named(kind, namespace, text_at(reference, "name"))
        if text_at(reference, "kind") not in ("", kind) or len(versions) != 1:
            continue
        [authentication] = versions
        if not authentication.name:
            continue

        # The input may come from `kubectl get`, and these fields would make `kubectl apply` fail.
        manifest = copy_of(authentication.node)
        manifest.pop("status", None)
        for key in _FIELDS_SET_BY_THE_API_SERVER:
            manifest["metadata"].pop(key, None)
        conversion.manifests[kind, authentication.namespace, authentication.name] = manifest


def _review(text: str, files: Sequence[File]) -> Review:
    """Check the result as `check` would, and raise a Failure if it has errors."""
    result = parse_file(File("the result", data=text.encode()))
    _refuse([f"{result.label}: {result.problem}"] if result.problem else [])

    # The input may have a ClusterTriggerAuthentication. Its other objects are being replaced.
    cluster_wide = [
        found
        for file in files
        for found in file.objects
        if found.kind == "ClusterTriggerAuthentication"
    ]
    all_files = [result, File("the input", objects=cluster_wide)]
    review = review_objects(result.scaled_jobs_and_objects, all_files, Installation())
    errors = [finding for finding in review.findings if finding.level == "error"]
    if errors:
        _refuse([*(f"{error.where}: {error.message}" for error in errors), _FIX_THE_INPUT])
    return review

"""This module migrates the `env` entries of a TriggerAuthentication to `FromEnv` keys.

Such an entry names an environment variable of the workload. KEDA does not forward its value to an
external scaler, and the server does not read the workload's variables. KEDA does forward the value
for a trigger key such as `personalAccessTokenFromEnv`, so the variable's name moves there. The
TriggerAuthentication itself is not edited, because other triggers may use it. Both `migrate` and
`convert` do this.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from scaler.config.authentication import Authentication, VariableRef
from scaler.config.bus_trigger import BusSource
from scaler.config.keys import FROM_ENV, canonical_key
from scaler.failure import ErrorKind, Failure
from scaler.manifests.authentication_refs import authentications_by_name, resolve_authentication_ref
from scaler.manifests.check_object import parse_built_in_triggers
from scaler.manifests.edits import Edits
from scaler.manifests.files import File
from scaler.manifests.findings import ParsedTrigger
from scaler.manifests.objects import KedaObject, env_source_container, text_at, trigger_metadata
from scaler.manifests.pods import Workloads, find_workloads, pod_spec_of
from scaler.text import printable, quoted


class RelatedObjects(NamedTuple):
    """The objects that a ScaledJob or ScaledObject may refer to, from all of the files."""

    authentications: Mapping[str, list[KedaObject]]
    workloads: Workloads

    @classmethod
    def find(cls, files: Sequence[File]) -> Self:
        return cls(authentications_by_name(files), find_workloads(files))


class MovedVariable(NamedTuple):
    """A `FromEnv` key that a trigger needs in place of an `env` entry."""

    trigger_index: int
    key: str
    variable_name: str
    authentication_label: str

    @property
    def message(self) -> str:
        return (
            f"triggers[{self.trigger_index}]: {self.key} is now {self.variable_name}, because KEDA "
            f"does not forward the env of {self.authentication_label} to an external scaler"
        )


def move_variables_to_triggers(
    scaled: KedaObject, related: RelatedObjects, edits: Edits
) -> list[str]:
    """Give the built-in triggers their `FromEnv` keys, and return a message for each key."""
    scaled = replace(scaled, target_pod_spec=pod_spec_of(scaled, related.workloads))
    messages = []
    for moved in variables_to_move(scaled, related.authentications):
        location = (*scaled.location, "spec", "triggers", moved.trigger_index)
        edits.set(location, ["metadata", moved.key], moved.variable_name)
        messages.append(moved.message)
    return messages


def variables_to_move(
    scaled: KedaObject, authentications: Mapping[str, list[KedaObject]]
) -> Iterator[MovedVariable]:
    """Yield the `FromEnv` keys that the object's built-in triggers need.

    Raise a Failure if KEDA would look for a variable in another container than before.
    """
    parsed_triggers, _ = parse_built_in_triggers(scaled)
    parsed_by_place = {parsed.where: parsed for parsed in parsed_triggers}

    for index in range(len(scaled.triggers)):
        parsed = parsed_by_place.get(scaled.where_trigger(index))
        if parsed is None or parsed.trigger.connection:
            continue
        ref = resolve_authentication_ref(parsed, authentications)
        if ref is None or ref.authentication is None:
            continue

        for variable in _variables_in_use(parsed, ref.authentication):
            key = _key_as_typed(parsed, variable.parameter + FROM_ENV)
            current_name = text_at(parsed.node, "metadata", key)
            if current_name == variable.name:
                continue
            if not _is_in_env_source_container(variable, scaled):
                problem = _other_container_problem(variable, ref.label)
                raise Failure(ErrorKind.INVALID, f"{scaled}: triggers[{index}]: {problem}")
            # The built-in trigger falls back to its own key if the variable does not exist.
            if current_name and _is_missing(variable, scaled):
                continue
            yield MovedVariable(index, key, variable.name, ref.label)


def _variables_in_use(
    parsed: ParsedTrigger, authentication: Authentication
) -> Iterator[VariableRef]:
    """Yield the `env` entries that the built-in trigger uses, by KEDA's order of preference."""
    if isinstance(parsed.trigger.source, BusSource):
        parameters = [] if authentication.identity else ["connection"]
    elif "organizationURLFromEnv" in parsed.trigger.keys:
        parameters = ["personalAccessToken"]
    else:
        parameters = ["personalAccessToken", "organizationURL"]

    for parameter in parameters:
        # A Secret or a ConfigMap wins over a variable.
        if parameter in authentication.in_env and not authentication.gives(parameter):
            yield authentication.in_env[parameter]


def _key_as_typed(parsed: ParsedTrigger, key: str) -> str:
    """Return the trigger's own spelling of the key, so that the key is not added a second time."""
    for typed_key in trigger_metadata(parsed.node):
        if canonical_key(typed_key) == key:
            return typed_key
    return key


def _is_in_env_source_container(variable: VariableRef, scaled: KedaObject) -> bool:
    """Return whether the entry is sure to name the container in which KEDA resolves `FromEnv` keys."""
    if scaled.env_source_name == variable.container_name:
        return True
    # An empty name means the first container, so two different names may mean the same container.
    source = env_source_container(scaled.pod_spec, scaled.env_source_name)
    named = env_source_container(scaled.pod_spec, variable.container_name)
    return source is not None and source is named


def _is_missing(variable: VariableRef, scaled: KedaObject) -> bool:
    environment = scaled.environment
    return environment is not None and variable.name not in environment


def _other_container_problem(variable: VariableRef, label: str) -> str:
    container = "the first container"
    if variable.container_name:
        container = f"the container {quoted(variable.container_name)}"
    return printable(
        f"{label} takes {variable.name} from {container}, but KEDA reads FromEnv keys from the "
        "container in envSourceContainerName; set envSourceContainerName and the entry's "
        "containerName to the same name, and run this command again"
    )

"""The public Python names: `matchers`, `scaler.cli.main.main`, `python -m scaler` and the stubs."""

import dataclasses
import inspect
import re
import sys

import pytest

import matchers
from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc
from scaler.cli.main import main
from tests.support.commands import COMMAND, ROOT, run


@pytest.mark.slow
@pytest.mark.parametrize(
    "program", [[COMMAND], [sys.executable, "-m", "scaler"]], ids=["command", "module"]
)
async def test_the_command_and_the_module_print_the_version(program):
    assert re.fullmatch(r"\d+\.\d+\S*\n", await run(*program, "--version"))


def test_main_returns_the_exit_code():
    assert main(argv=["check", str(ROOT / "examples/shared-budget")]) == 0


MESSAGES = {
    "ScaledObjectRef": "name namespace scalerMetadata",
    "IsActiveResponse": "result",
    "GetMetricSpecResponse": "metricSpecs",
    "MetricSpec": "metricName targetSize targetSizeFloat",
    "GetMetricsRequest": "scaledObjectRef metricName",
    "GetMetricsResponse": "metricValues",
    "MetricValue": "metricName metricValue metricValueFloat",
}


@pytest.mark.parametrize("message", MESSAGES)
def test_a_message_keeps_the_names_and_numbers_of_its_fields(message):
    numbered = {(field.number, field.name) for field in getattr(pb, message).DESCRIPTOR.fields}
    assert set(enumerate(MESSAGES[message].split(), start=1)) <= numbered


@pytest.mark.parametrize(
    "method", ["IsActive", "StreamIsActive", "GetMetricSpec", "GetMetrics", "StreamMetricSpec"]
)
def test_the_stubs_can_serve_each_method(method):
    assert method in pb.DESCRIPTOR.services_by_name["ExternalScaler"].methods_by_name
    assert hasattr(pb_grpc.ExternalScalerServicer, method)
    assert hasattr(pb_grpc, "add_ExternalScalerServicer_to_server")


MATCHERS = {
    "Capability": "name value",
    "Capability.covers": "self other",
    "Capability.satisfies": "self demand",
    "Demand": "name operator value",
    "EntryError": "entry",
    "Matcher": "mode demands capabilities parent",
    "Matcher.could_match_running": "self job",
    "Matcher.fit": "self job",
    "Matcher.refusal": "self job",
    "Matcher.unmet": "self job",
    "MatcherIndex": "matchers",
    "MatcherIndex.fits": "self job",
    "Needs": "demands agents any_agent",
    "parse_capabilities": "entries",
    "parse_demands": "lines",
}


@pytest.mark.parametrize("name", MATCHERS)
def test_matchers_takes_the_same_arguments_and_needs_no_more(name):
    found, released = matchers, MATCHERS[name].split()
    for step in name.split("."):
        found = getattr(found, step)
    parameters = list(inspect.signature(found).parameters.values())
    assert [parameter.name for parameter in parameters[: len(released)]] == released
    assert all(added.default is not added.empty for added in parameters[len(released) :])


def test_the_values_of_matchers():
    assert {"subset", "all", "exact", "parent", "any"} <= set(matchers.Mode)
    assert [matchers.Fit[name] for name in ("NONE", "GUESS", "KNOWN")] == [0, 1, 2]
    go = dataclasses.replace(matchers.Matcher(), demands=matchers.parse_capabilities(["Go=1"]))
    assert go.has == {"go": [("go", "1")]}


def test_an_index_finds_the_matchers_that_fit_a_build():
    go = matchers.Matcher(matchers.Mode.SUBSET, matchers.parse_capabilities(["go"]))
    index = matchers.MatcherIndex([(go, "go"), (matchers.Matcher(), "any")])
    go_build = matchers.Needs(matchers.parse_demands(["Go"]))
    zip_build = matchers.Needs(matchers.parse_demands(["zip"]))
    assert index.fits(go_build) == {"go": matchers.Fit.KNOWN, "any": matchers.Fit.GUESS}
    assert index.fits(zip_build) == {"any": matchers.Fit.GUESS}
    assert go.unmet(zip_build) == [matchers.Demand("zip")]


def test_a_malformed_capability_raises_a_value_error_that_names_it():
    with pytest.raises(matchers.EntryError) as caught:
        matchers.parse_capabilities(["go;helm"])
    assert isinstance(caught.value, ValueError)
    assert caught.value.entry == "go;helm"

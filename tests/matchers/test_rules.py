"""Tests for the rules that match builds to agents.

The first tests give examples of Azure's rules for demands. The last three use Hypothesis to check
properties that must hold for any demands.
"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matchers import (
    EntryError,
    Fit,
    Matcher,
    MatcherIndex,
    Mode,
    Needs,
    parse_capabilities,
    parse_demands,
)

NAMES = st.sampled_from(["go", "helm", "java", "sdk", "Agent.Version"])
CONDITIONS = st.sampled_from(
    ["", " -equals 8.0", " -equals 21", " -equals a b", " -gtVersion 8", " -gtVersion 9.1"]
)
# Lists such as ["go", "sdk -gtVersion 8"], which are valid both as demands and as capabilities.
DEMAND_LISTS = st.lists(st.builds(str.__add__, NAMES, CONDITIONS), max_size=4)


def make_matcher(mode, demands=(), capabilities=(), parent=""):
    return Matcher(mode, parse_capabilities(demands), parse_capabilities(capabilities), parent)


def build_demanding(*demands):
    return Needs(parse_demands(demands))


@pytest.mark.parametrize(
    ("capability", "demand", "satisfied"),
    [
        ("java", "java -equals 21", False),
        ("java=21", "JAVA -EQUALS 21", True),
        ("java = 21", "java -equals 21.0", False),
        ("os -equals Windows NT", "os -equals windows nt", True),
        ("flags -equals a=b", "flags -equals a=b", True),
        ("sdk -gtVersion 8.0", "sdk -gtVersion 8", True),
        ("sdk=8", "sdk -gtVersion 8.0.0", True),
        ("sdk=10.0", "sdk -gtVersion 9.9", True),
        ("sdk=9.0-preview", "sdk -gtVersion 9.0", True),
        ("sdk=7.9", "sdk -gtVersion 8.0", False),
        ("sdk=latest", "sdk -gtVersion 1", False),
        ("sdk", "sdk -gtVersion 1", False),
        ("sdk=1", "sdk -like 1", False),
        ("go", "agent.version -gtVersion 999", True),
    ],
)
def test_a_capability_satisfies_a_demand_as_it_does_in_azure(capability, demand, satisfied):
    matcher = make_matcher(Mode.SUBSET, [capability])

    fit = matcher.fit(build_demanding(demand))

    assert bool(fit) is satisfied


@pytest.mark.parametrize(
    "entry",
    [
        "go helm",
        "go;helm",
        "[go",
        '"go"',
        "java -equals",
        "=21",
        "java=",
        "java == 21",
        "sdk -gtVersion new",
    ],
)
def test_a_malformed_capability_is_refused(entry):
    with pytest.raises(EntryError):
        parse_capabilities([entry])


def test_a_refusal_names_the_demand_that_the_agent_lacks():
    matcher = make_matcher(Mode.SUBSET, ["go"])

    assert matcher.refusal(build_demanding("go", "zip")) == 'it demands "zip"'


def test_a_refusal_names_the_entry_that_the_build_does_not_demand():
    matcher = make_matcher(Mode.ALL, ["go", "helm"])

    assert matcher.refusal(build_demanding("go", "zip")) == 'it does not demand "helm"'


def test_a_refusal_names_the_parent():
    matcher = make_matcher(Mode.PARENT, parent="template")

    assert "template" in matcher.refusal(build_demanding("go"))


def test_a_build_that_matches_has_no_refusal():
    matcher = make_matcher(Mode.SUBSET, ["go"])

    assert matcher.refusal(build_demanding("go")) is None


def test_a_match_is_a_guess_unless_the_agent_satisfies_every_demand():
    matches_any_build = make_matcher(Mode.ANY)
    assert matches_any_build.fit(build_demanding()) is Fit.KNOWN
    assert matches_any_build.fit(build_demanding("gpu")) is Fit.GUESS

    matches_go_builds = make_matcher(Mode.ALL, ["go"])
    assert matches_go_builds.fit(build_demanding("go")) is Fit.KNOWN
    assert matches_go_builds.fit(build_demanding("go", "zip")) is Fit.GUESS


@given(DEMAND_LISTS, DEMAND_LISTS, DEMAND_LISTS)
def test_exact_matches_when_both_subset_and_all_match(demands, capabilities, build_demands):
    build = build_demanding(*build_demands)

    def matches(mode):
        return bool(make_matcher(mode, demands, capabilities).fit(build))

    assert matches(Mode.EXACT) == (matches(Mode.SUBSET) and matches(Mode.ALL))


@given(st.sampled_from(Mode), DEMAND_LISTS, DEMAND_LISTS, DEMAND_LISTS, st.randoms())
def test_order_case_and_duplicates_do_not_change_a_match(
    mode, demands, capabilities, build_demands, random
):
    def scramble(entries):
        """Return every entry twice, in a random order and a random case."""
        doubled = entries * 2
        shuffled = random.sample(doubled, len(doubled))
        return [random.choice([entry.upper(), entry.lower(), entry.title()]) for entry in shuffled]

    matcher = make_matcher(mode, demands, capabilities)
    build = build_demanding(*build_demands)
    scrambled_matcher = make_matcher(mode, scramble(demands), scramble(capabilities))
    scrambled_build = build_demanding(*scramble(build_demands))

    assert scrambled_matcher.fit(scrambled_build) is matcher.fit(build)


MATCHERS = st.builds(
    make_matcher,
    mode=st.sampled_from(Mode),
    demands=DEMAND_LISTS,
    capabilities=DEMAND_LISTS,
    parent=st.sampled_from("ab"),
)
BUILDS = st.builds(
    Needs,
    demands=DEMAND_LISTS.map(parse_demands),
    agents=st.frozensets(st.sampled_from("abc")),
    any_agent=st.booleans(),
)


@pytest.mark.slow
@given(st.lists(MATCHERS, max_size=8), BUILDS)
def test_the_index_gives_the_same_result_as_trying_every_matcher(matchers, build):
    expected_fits = {}
    for position, matcher in enumerate(matchers):
        fit = matcher.fit(build)
        if fit is not Fit.NONE:
            expected_fits[position] = fit

    index = MatcherIndex((matcher, position) for position, matcher in enumerate(matchers))

    assert index.fits(build) == expected_fits

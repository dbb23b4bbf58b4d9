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
VALUES = st.sampled_from(
    ["", " -equals 8.0", " -equals 21", " -equals a b", " -gtVersion 8", " -gtVersion 9.1"]
)
LINES = st.lists(st.builds(str.__add__, NAMES, VALUES), max_size=4)


def matcher(mode, demands=(), capabilities=(), parent=""):
    return Matcher(mode, parse_capabilities(demands), parse_capabilities(capabilities), parent)


def job(*demands):
    return Needs(parse_demands(demands))


@pytest.mark.parametrize(
    ("has", "demand", "satisfied"),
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
def test_a_capability_satisfies_a_demand_by_azures_rules(has, demand, satisfied):
    assert bool(matcher(Mode.SUBSET, [has]).fit(job(demand))) is satisfied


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
def test_an_entry_outside_the_grammar_is_refused(entry):
    with pytest.raises(EntryError):
        parse_capabilities([entry])


def test_a_refusal_names_the_demand_that_failed():
    assert matcher(Mode.SUBSET, ["go"]).refusal(job("go", "zip")) == 'it demands "zip"'
    assert (
        matcher(Mode.ALL, ["go", "helm"]).refusal(job("go", "zip")) == 'it does not demand "helm"'
    )
    assert "template" in matcher(Mode.PARENT, parent="template").refusal(job("go"))
    assert matcher(Mode.SUBSET, ["go"]).refusal(job("go")) is None


def test_a_match_is_a_guess_unless_the_agent_is_known_to_be_able():
    assert matcher(Mode.ANY).fit(job()) is Fit.KNOWN
    assert matcher(Mode.ANY).fit(job("gpu")) is Fit.GUESS
    assert matcher(Mode.ALL, ["go"]).fit(job("go")) is Fit.KNOWN
    assert matcher(Mode.ALL, ["go"]).fit(job("go", "zip")) is Fit.GUESS


@given(LINES, LINES, LINES)
def test_exact_is_subset_and_all_together(demands, capabilities, asked):
    subset, every, exact = (
        bool(matcher(mode, demands, capabilities).fit(job(*asked)))
        for mode in (Mode.SUBSET, Mode.ALL, Mode.EXACT)
    )
    assert exact == (subset and every)


@given(st.sampled_from(Mode), LINES, LINES, LINES, st.randoms())
def test_order_case_and_repeats_change_nothing(mode, demands, capabilities, asked, random):
    def retyped(lines):
        return [
            random.choice([str.upper, str.lower, str.title])(line)
            for line in random.sample(lines * 2, len(lines) * 2)
        ]

    plain = matcher(mode, demands, capabilities).fit(job(*asked))
    assert matcher(mode, retyped(demands), retyped(capabilities)).fit(job(*retyped(asked))) is plain


@given(
    st.lists(
        st.builds(matcher, st.sampled_from(Mode), LINES, LINES, st.sampled_from("ab")), max_size=8
    ),
    st.builds(
        Needs, LINES.map(parse_demands), st.frozensets(st.sampled_from("abc")), st.booleans()
    ),
)
def test_the_index_finds_what_trying_every_matcher_finds(matchers, needs):
    index = MatcherIndex((each, number) for number, each in enumerate(matchers))
    assert index.fits(needs) == {
        number: m.fit(needs) for number, m in enumerate(matchers) if m.fit(needs)
    }

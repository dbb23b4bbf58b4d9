"""Works out which ScaledJobs' agents can run each recorded build.

Azure decides that from the agents' real capabilities, which neither a file of builds nor a manifest
shows in full. A trigger's `demands` and `capabilities` say what its agent has, so that agent can run
the builds that need no more. A trigger with `parent`, or with no demands at all, says nothing. If its
agent were taken to run everything, a plain agent would run the GPU builds. So a build goes only to
the triggers that describe it best, and the report lists what was assumed.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from matchers import Fit, Matcher, Mode, Needs, parse_demands
from scaler.config.trigger import parse_trigger
from scaler.replay.setups import ReplayedScaledJob
from scaler.text import listed


class _Evidence(IntEnum):
    """How strongly a trigger suggests that its agent can run a build."""

    NONE = 0
    SAYS_NOTHING = 1
    """The trigger has a `parent`, or takes every build."""
    IS_ASKED_FOR = 2
    """The build demands all that the trigger lists, and more that the trigger does not mention."""
    HAS_ALL = 3
    """The trigger lists everything that the build demands."""


class BuildKind(NamedTuple):
    """What follows from one list of demands."""

    needs: Needs
    """The build as Azure would show it, with the `parent` agents that can run it."""
    can_run: frozenset[int]
    """The indexes of the ScaledJobs whose agents can run the build."""
    matched_by: tuple[int, ...]
    """The indexes of the ScaledJobs that would start a Job for the build."""
    assumed: frozenset[int]
    """Those of `can_run` whose triggers do not list all that the build demands."""


class Abilities:
    def __init__(self, scaled_jobs: Sequence[ReplayedScaledJob]) -> None:
        self._scaled_jobs = scaled_jobs
        self._matchers = [
            (index, parse_trigger(metadata, resolved=False).source.settings.matcher)
            for index, scaled_job in enumerate(scaled_jobs)
            for metadata in scaled_job.triggers
        ]
        self._kinds: dict[tuple[str, ...], BuildKind] = {}

    def of(self, demands: tuple[str, ...]) -> BuildKind:
        if demands not in self._kinds:
            self._kinds[demands] = self._work_out(Needs(parse_demands(demands)))
        return self._kinds[demands]

    def assumptions(self, all_demands: Iterable[tuple[str, ...]]) -> Iterator[str]:
        """Yield a sentence for each ScaledJob whose agents had to be guessed at."""
        kinds = [self.of(demands) for demands in set(all_demands)]
        for index, scaled_job in enumerate(self._scaled_jobs):
            matchers = [matcher for owner, matcher in self._matchers if owner == index]
            taken = [kind for kind in kinds if index in kind.assumed]
            if names := _unlisted_demands(taken, matchers):
                yield (
                    f"The agents of {scaled_job.name} are assumed to have {listed(names)}, although "
                    "its trigger does not say so."
                )

            if any(matcher.mode in (Mode.PARENT, Mode.ANY) for matcher in matchers):
                refused = [kind for kind in kinds if index not in kind.can_run]
                if names := _unlisted_demands(refused, matchers):
                    yield (
                        f"The agents of {scaled_job.name} are assumed to lack {listed(names)}, "
                        "because another trigger asks for those builds. If they can run them, "
                        "list that in the trigger key capabilities."
                    )

    def _work_out(self, needs: Needs) -> BuildKind:
        evidence = [_evidence(matcher, needs) for _, matcher in self._matchers]

        # An agent that has everything can run the build even if its trigger does not want it. That
        # does not keep the build from a trigger that does want it.
        of_triggers_that_match = [
            level
            for level, (_, matcher) in zip(evidence, self._matchers, strict=True)
            if matcher.mode is Mode.PARENT or matcher.fit(needs)
        ]
        best = max(of_triggers_that_match, default=_Evidence.HAS_ALL)

        can_run = set()
        certain = set()
        parents = set()
        for level, (index, matcher) in zip(evidence, self._matchers, strict=True):
            if level >= best:
                can_run.add(index)
                parents.add(matcher.parent)
            if level is _Evidence.HAS_ALL:
                certain.add(index)

        shown = needs._replace(agents=frozenset(parents - {""}), any_agent=not needs.demands)
        matched_by = [index for index, matcher in self._matchers if matcher.fit(shown)]
        return BuildKind(
            needs=shown,
            can_run=frozenset(can_run),
            matched_by=tuple(dict.fromkeys(matched_by)),
            assumed=frozenset(can_run - certain),
        )


def _evidence(matcher: Matcher, needs: Needs) -> _Evidence:
    if not matcher.unmet(needs):
        return _Evidence.HAS_ALL
    if matcher.mode in (Mode.PARENT, Mode.ANY):
        return _Evidence.SAYS_NOTHING
    if matcher.fit(needs) is Fit.GUESS:
        return _Evidence.IS_ASKED_FOR
    return _Evidence.NONE


def _unlisted_demands(kinds: Sequence[BuildKind], matchers: Sequence[Matcher]) -> list[str]:
    """Return the demands of these builds that none of the triggers lists."""
    unlisted = set()
    for kind in kinds:
        unmet = [set(matcher.unmet(kind.needs)) for matcher in matchers]
        unlisted |= set.intersection(*unmet)
    return [str(demand) for demand in sorted(unlisted)]

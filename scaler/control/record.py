"""Holds everything that the leader knows about one ScaledJob, in one record.

The record starts from the spec in the cluster. KEDA's calls then add the triggers' resolved metadata
and their readings, and each plan adds its result. When the ScaledJob is deleted the record is
dropped, and no other table needs to be cleaned up.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from scaler.cluster.scaled_jobs import ScaledJobSpec
from scaler.config.keys import FROM_ENV, MAX_TRIGGERS, Signature
from scaler.config.scaled_job import (
    conflicts,
    merged_settings,
    removal_warning,
    shared_source_warnings,
    source_key,
)
from scaler.config.trigger import Trigger, charged_share
from scaler.control.calls import Call, parse_and_authorize
from scaler.control.last_plan import LastPlan
from scaler.control.settings import Settings
from scaler.control.trigger_record import TriggerRecord
from scaler.plan.conditions.condition import Condition
from scaler.plan.conditions.event_filter import EventFilter
from scaler.plan.conditions.lost_builds import LostBuilds
from scaler.plan.counters import Counters
from scaler.plan.cycle import ScaledJobPlan
from scaler.plan.decision import Decision
from scaler.plan.memory import ScaledJobMemory
from scaler.plan.reading import PoolId, Reading
from scaler.plan.scaled_job import Key, polling_stopped_at
from scaler.plan.settings import ScaledJobSettings

_TRIGGERS_PARSED_IN_ADVANCE = 10
"""Further triggers are parsed only when they call, because a large pattern takes a while."""


class ScaledJobRecord:
    def __init__(self, spec: ScaledJobSpec, server: Settings, now: float) -> None:
        self._server = server
        self.first_seen_at = now

        # What the spec and the triggers say.
        self.spec = spec
        self.triggers: list[TriggerRecord] = []
        self.settings = ScaledJobSettings()
        self.conflicts: list[str] = []
        """Mistakes that involve several triggers. While there are any, all triggers fail."""
        self.warnings: tuple[str, ...] = ()
        """Settings that can have no effect."""
        self.registration_warnings: dict[PoolId, str | None] = {}
        self.may_remove_jobs = False
        self._trigger_by_signature: dict[Signature, TriggerRecord] = {}

        # What KEDA's calls have shown.
        self.has_called = False
        self.last_call_at = now
        self._environment: dict[str, str] = {}
        """The values of the pod's environment variables that KEDA has sent for `FromEnv` keys."""

        # What the plans have produced.
        self.plan: ScaledJobPlan | None = None
        """This ScaledJob's part of its group's last plan. None before the first, or if it failed."""
        self.last_plan: LastPlan | None = None
        """The age and the inputs of that plan. The whole group shares this object."""
        self.memory = ScaledJobMemory()
        self.counters = Counters(counting_since=now, updated_at=now)
        self.lost_builds = LostBuilds()
        self.failed_start: Condition | None = None

        # What users have been told already.
        self.logged_decision: Decision | None = None
        self.event_filter = EventFilter(leading_since=now)

        self.update_spec(spec)

    @property
    def key(self) -> Key:
        return self.spec.key

    @property
    def learns(self) -> bool:
        """Whether its spares are learnt from the history of its builds."""
        return self.settings.learns

    @property
    def is_ours(self) -> bool:
        """Whether its external triggers are meant for this scaler, and not for another one."""
        has_valid_trigger = any(trigger.parsed for trigger in self.triggers)
        return self.has_called or has_valid_trigger or self.settings.share is not None

    @property
    def all_triggers_fail(self) -> bool:
        if self.conflicts:
            return True
        return all(trigger.failure for trigger in self.triggers if trigger.parsed)

    @property
    def is_waiting_for_azure(self) -> bool:
        """Whether all its triggers fail for a reason that may pass, such as an outage."""
        failures = [trigger.failure for trigger in self.triggers if trigger.parsed]
        if self.conflicts or not failures:
            return False
        return all(failure is not None and failure.kind.is_transient for failure in failures)

    def is_silent(self, now: float) -> bool:
        """Return whether KEDA has missed several polls, although the ScaledJob is not paused."""
        return not self.spec.paused and self._has_missed_polls(self.last_call_at, now)

    def find_trigger(self, signature: Signature) -> TriggerRecord | None:
        return self._trigger_by_signature.get(signature)

    def current_readings(self, now: float) -> list[Reading]:
        """Return the readings that polls keep fresh. Others would show builds that are long over."""
        if self.spec.paused or self.is_silent(now):
            return []
        return [
            trigger.reading for trigger in self.triggers if trigger.reading and not trigger.failure
        ]

    def reads(self, reading: Reading) -> bool:
        """Return whether any of its triggers reads this pool or queue."""
        return any(trigger.reads(reading, self._server.config) for trigger in self.triggers)

    def reporting_trigger_is(self, caller: TriggerRecord, now: float) -> bool:
        """Return whether the caller is the first trigger that works.

        The level is one number for the whole ScaledJob, but KEDA asks every trigger, and may add
        the answers up. So only the first working trigger reports the level, and the others say 0.
        """
        for trigger in self.triggers[: self.triggers.index(caller)]:
            answered_at = trigger.answered_at
            if answered_at is not None and not self._has_missed_polls(answered_at, now):
                return False
        return True

    def keeps_warm_jobs_through(self, failing: TriggerRecord) -> bool:
        """Return whether this trigger may still ask for warm Jobs while Azure is unavailable.

        Only the first trigger may, because KEDA may add the answers of several triggers up.
        """
        callers = [trigger for trigger in self.triggers if trigger.parsed and trigger.has_called]
        return self.is_waiting_for_azure and bool(callers) and failing is callers[0]

    def other_triggers(
        self, caller: TriggerRecord
    ) -> Iterator[tuple[TriggerRecord, dict[str, str]]]:
        """Yield our other triggers, each with the metadata that KEDA will send for it.

        A trigger is left out until the values of all its `FromEnv` keys are known.
        """
        for trigger in self.triggers:
            is_ours = trigger.has_called or trigger.address == caller.address
            if trigger is caller or trigger.parsed is None or not is_ours:
                continue
            metadata = trigger.declared.metadata
            variables = {key: name for key, name in metadata.items() if key.endswith(FROM_ENV)}
            if all(name in self._environment for name in variables.values()):
                values = {key: self._environment[name] for key, name in variables.items()}
                yield trigger, {**metadata, **values}

    def update_spec(self, spec: ScaledJobSpec) -> None:
        """Take in a new spec. A trigger that has not changed keeps its reading."""
        if spec.generation != self.spec.generation:
            # The edit may have fixed whatever made the pod fail.
            self.failed_start = None
        previous_triggers = self._trigger_by_signature
        self.spec = spec
        self.triggers = []
        self.registration_warnings = {}

        # One trigger beyond the limit is enough to report that there are too many.
        for position, declared in enumerate(spec.triggers[: MAX_TRIGGERS + 1]):
            trigger = previous_triggers.pop(declared.signature, None)
            if trigger is None or trigger.declared != declared:
                trigger = TriggerRecord(declared)
                if position < _TRIGGERS_PARSED_IN_ADVANCE:
                    self._parse_in_advance(trigger)
            self.triggers.append(trigger)

        self._trigger_by_signature = {}
        for trigger in self.triggers:
            self._trigger_by_signature.setdefault(trigger.declared.signature, trigger)
        self._merge_triggers()

    def note_call(self, trigger: TriggerRecord, call: Call, now: float) -> None:
        self.has_called = True
        self.last_call_at = now
        if isinstance(call.parsed, Trigger):
            trigger.parsed = call.parsed
        if not trigger.has_called:
            trigger.has_called = True
            self._merge_triggers()

        # `other_triggers` needs these values, to read for triggers that have not called yet.
        if len(self.triggers) > 1:
            for key, variable in trigger.declared.metadata.items():
                if key.endswith(FROM_ENV) and key in call.metadata:
                    self._environment[variable] = call.metadata[key]

    def update_warnings(self) -> None:
        """Work out the warnings again. They depend on which triggers have called and read."""
        valid = [(trigger.parsed, trigger.reading) for trigger in self.triggers if trigger.parsed]
        parsed_triggers = [parsed for parsed, _ in valid]
        sources = [reading.id if reading else source_key(parsed) for parsed, reading in valid]

        # A Job may have been started for another scaler's trigger, whose work we cannot see.
        our_addresses = {trigger.address for trigger in self.triggers if trigger.has_called}
        has_foreign_trigger = self.spec.has_built_in_trigger or any(
            trigger.address not in our_addresses for trigger in self.triggers
        )
        self.may_remove_jobs = self._server.allow_job_deletion and not has_foreign_trigger

        # Two triggers may name one pool in two ways, which only their readings show.
        have_all_read = all(reading for _, reading in valid)
        about_removal = removal_warning(
            self.settings,
            sources if have_all_read else [],
            may_delete=self._server.allow_job_deletion,
            has_foreign_trigger=has_foreign_trigger,
        )

        warnings = [about_removal, *shared_source_warnings(parsed_triggers, sources)]
        for parsed in parsed_triggers:
            warnings += parsed.optional_key_problems
        warnings += self.registration_warnings.values()

        # Until a trigger has called, the ScaledJob may belong to another scaler.
        self.warnings = tuple(warning for warning in warnings if warning) if our_addresses else ()

    def _parse_in_advance(self, trigger: TriggerRecord) -> None:
        """Parse the metadata in the spec, so that the plan can allow for it before KEDA calls."""
        parsed = parse_and_authorize(
            trigger.declared.metadata, self.key.namespace, self._server.config, resolved=False
        )
        if isinstance(parsed, Trigger):
            trigger.parsed = parsed

    def _merge_triggers(self) -> None:
        """Work out the settings of the whole ScaledJob from those of its triggers."""
        valid = [trigger.parsed for trigger in self.triggers if trigger.parsed]
        has_too_many = len(self.triggers) > MAX_TRIGGERS
        signatures = [
            trigger.declared.signature
            for trigger in self.triggers
            if trigger.parsed or has_too_many
        ]
        self.conflicts = conflicts(valid, signatures, self.spec.strategy)
        self.settings = merged_settings(valid)

        # The Jobs of a trigger with a mistake still use their budget, so its share still counts.
        for trigger in self.triggers:
            if self.settings.share is None and trigger.parsed is None:
                metadata = trigger.declared.metadata
                share = charged_share(metadata, self.key.namespace, self._server.config)
                self.settings = replace(self.settings, share=share)
        self.update_warnings()

    def _has_missed_polls(self, last_poll_at: float, now: float) -> bool:
        return now > polling_stopped_at(last_poll_at, self.spec.polling_interval)

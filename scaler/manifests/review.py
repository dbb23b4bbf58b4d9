"""Judges a set of files as a whole."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scaler.config.authentication import KINDS
from scaler.manifests.files import File
from scaler.manifests.findings import Checked, Finding, skipped
from scaler.manifests.fit import misfits, unmet
from scaler.manifests.judge import judge
from scaler.manifests.leftovers import RENDER, unfit_leftovers
from scaler.manifests.needs import Need, needs, reference
from scaler.manifests.objects import Object, misspellings
from scaler.manifests.rivals import cost_ties
from scaler.manifests.scaled_objects import taken_for_scaled_jobs, unrecognised_agents
from scaler.manifests.values import Installation
from scaler.text import listed


@dataclass
class Review:
    checked: list[Checked] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)
    """Those that could not be held against the chart's values, as these are not known."""


def obstacles(file: File) -> list[Finding]:
    """What keeps either command from seeing all of the file's triggers."""
    found = [Finding(file.label, str(each)) for each in unfit_leftovers(file)]
    found += [Finding(each.where, why) for each in file.objects for why in misspellings(each)]
    if not file.problem or not (file.matters or found):
        return found
    if not file.is_template:
        # A slip in a plain manifest hides its triggers too, and is the thing to mend.
        return [Finding(file.label, file.problem)]
    template = Finding(file.label, f"is a template; {RENDER}", "error" if file.named else "skipped")
    return found or [template]


def kustomizations(files: Sequence[File]) -> list[Finding]:
    """What these change is seen only in the rendered result."""
    changing = [
        file.label
        for file in files
        if Path(file.name).stem.lower() == "kustomization"
        and re.search(r"(?m)^(namespace|patches|replacements|components|transformers)", file.text)
    ]
    why = f"Kustomize may change the manifests; to judge that, {RENDER}"
    return [skipped(listed(changing), why)] if changing else []


def review(objects: Sequence[Object], files: Sequence[File], installation: Installation) -> Review:
    """`objects` may refer to TriggerAuthentications in `files`."""
    config, values = installation
    result = Review()
    authentications: dict[str, list[Object]] = {}
    for each in (each for file in files for each in file.objects if each.kind in KINDS):
        authentications.setdefault(each.name, []).append(each)
    for scaled in objects:
        checked, findings = judge(scaled, config)
        result.checked += checked
        result.findings += findings
        for entry in checked:
            ref = reference(entry, authentications)
            for need in needs(entry, ref, config):
                if isinstance(need, Finding):
                    result.findings.append(need)
                elif values is None:
                    result.needs.append(need)
                elif finding := unmet(need, values):
                    result.findings.append(finding)
            if values:
                result.findings += misfits(entry, ref, values)
            else:
                # Without the chart's values, nothing says that the server watches this namespace.
                result.findings += unrecognised_agents(entry)
    result.findings += cost_ties(result.checked)
    result.findings += taken_for_scaled_jobs(result.checked)
    return result

"""Checking a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edgeq.agent.config_loader import load_config
from edgeq.agent.setup.doctor import BROKEN, OK, Finding, check_runtime, examine
from edgeq.files import PathName, require_output


@dataclass(frozen=True)
class Checkup:
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return all(finding.verdict != BROKEN for finding in self.findings)


def doctor(
    *,
    config: PathName | None = None,
    profile: PathName | None = None,
    state_dir: PathName | None = None,
    sysroot: PathName | None = None,
    broker: str | None = None,
    report: Path | None = None,
    retake_profile: bool = False,
    on_finding: Callable[[Finding], None] = lambda finding: None,
) -> Checkup:
    """With `report`, also run the demo and write that file."""
    settings = load_config(config, profile, state_dir, sysroot, broker)
    if report:
        require_output(report, settings.path)
    self_test, findings = check_runtime(settings, retake_profile), []

    def add(finding: Finding) -> None:
        findings.append(finding)
        on_finding(finding)

    for finding in examine(settings, self_test):
        add(finding)
    if report:
        from edgeq.agent.setup.board_report import make_report, write_report

        made = make_report(settings.sysroot, self_test.runtime, self_test.forms, self_test.error)
        write_report(made, report)
        if "demo" in made.errors:
            add(Finding("demo", BROKEN, made.errors["demo"], "The report holds this error."))
        else:
            add(Finding("demo", OK, f"built and measured {len(made.cards)} rungs"))
        add(Finding("report", OK, f"wrote {report}: sensor files, versions and cards, and nothing personal"))
    return Checkup(tuple(findings))

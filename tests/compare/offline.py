"""Takes both binaries through a cluster's life in the simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from project import SAVED, Pair, Project

CONSENT = "--simulate --yes --allow-destroy"


class Outcome(Enum):
    APPLIED = "applied"
    HALTED = "planned, then were blocked or halted"
    INVALID = "were refused as invalid"


@dataclass(frozen=True)
class Step:
    files: Mapping[str, str]
    flags: str = ""
    # Commands that run before the plan.
    before: tuple[str, ...] = ()
    # Runs instead of the plan and its apply.
    command: str = ""
    format: str = "text"


def carry_out(project: Project, command: str) -> Outcome:
    return Outcome.HALTED if project.both(f"{command} {CONSENT}").returncode else Outcome.APPLIED


def run_command(project: Project, command: str) -> Outcome:
    if command == "snapshot restore":
        command += " " + (project.both("snapshot save --simulate").stdout.strip() or "missing")
    return carry_out(project, command)


def plan_and_apply(project: Project, step: Step) -> Outcome:
    (project.folder / SAVED).unlink(missing_ok=True)
    if not project.both(f"plan --simulate --format json --out {SAVED} {step.flags}").stdout:
        return Outcome.INVALID
    # Both binaries get the plan that the release saved. They print its text too.
    return carry_out(project, f"apply {SAVED} {step.flags}")


def run_steps(project: Project, steps: Sequence[Step]) -> list[Outcome]:
    # In a folder of its own, so that the simulated runs spend no time on git.
    review = Project(project.folder.with_name("review"), project.pair)
    review.commit()
    outcomes = []
    for step in steps:
        project.write(step.files)
        for command in step.before:
            project.both(command)
        if step.command:
            outcomes.append(run_command(project, step.command))
            continue
        outcomes.append(plan_and_apply(project, step))
        if outcomes[-1] is not Outcome.INVALID:
            review.write(step.files)
            for format in ("json", step.format):
                review.both(f"plan --against HEAD --format {format} {step.flags}", with_state=False)
            review.commit()
    project.both("plan --simulate --detailed-exitcode")
    return outcomes


def compare(steps: Sequence[Step], folder: Path, pair: Pair) -> list[Outcome]:
    return run_steps(Project(folder / "simulated", pair), steps)

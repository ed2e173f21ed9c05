"""The cases that are not generated: the release's fixtures and examples, and pinned spellings."""

import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import offline
from binaries import export_release
from difference import require
from offline import Outcome, Step
from project import SAVED, Pair, Project, fingerprint

SPELLINGS = """
[cluster]
name = "spellings"
version = "v1.34.3+k3s1"

[nodes.cp-1]
role = "server"
host = "192.0.2.11"
taints = ["a=b:NoSchedule", "c:PreferNoSchedule", "d:NoExecute"]

[nodes.cp-1.static_pods.a.spec]
containers = [{ name = "a", image = "a" }]
"https://me:pw@a" = true
"https://me:pw@b" = 1
"""
VIEWS = [
    "validate",
    "graph --simulate --format dot",
    "graph --simulate --format mermaid",
    "plan --simulate --reboot --format markdown",
    "plan --simulate --no-refresh --format json",
    "status --simulate",
    "status --simulate --format json",
    "history --simulate --format json",
    "sim show --json",
    f"show {SAVED} --format markdown",
    f"apply {SAVED} --simulate",
]


def cluster_file(text: str, folder: Path, pair: Pair) -> None:
    project = Project(folder / "simulated", pair)
    outcomes = offline.run_steps(project, [Step({"cluster.toml": text})])
    require(outcomes == [Outcome.APPLIED], "the release does not apply it")
    for command in VIEWS:
        project.both(command)
    offline.run_command(project, "destroy")


def stored_formats(samples: Path, folder: Path, pair: Pair) -> None:
    project = Project(folder, pair)
    shutil.copytree(samples, folder, dirs_exist_ok=True)
    for path in folder.glob("state.db*"):
        path.rename(project.local / path.name)
    for format in ("text", "json", "markdown"):
        project.both(f"plan --state .clusterplan/state.db --no-refresh --format {format}")
        project.both(f"show saved-plan.json --format {format}")
    project.both("history --state .clusterplan/state.db --format json")
    require(project.both("apply saved-plan.json --simulate").returncode == 0, "it does not apply")


def spellings(folder: Path, pair: Pair) -> None:
    """The release used Rust's Debug output as data. This shows that the comparison sees it."""
    project = Project(folder / "simulated", pair)
    untainted = re.sub("taints = .*", "", SPELLINGS)
    offline.run_steps(project, [Step({"cluster.toml": untainted})])
    project.write({"cluster.toml": SPELLINGS})
    seen = project.both("plan --simulate").stdout + (project.local / "simulator.json").read_text()
    value = f'Some(Fingerprint("{fingerprint("1")}"))'
    hidden = [
        fingerprint('Line { shown: "  https://me:pw@a: true", hidden: None }'),
        fingerprint(f'Line {{ shown: "  https://me:pw@b: (hidden)", hidden: {value} }}'),
    ]
    for text in ("a=b:NoSchedule", "c:PreferNoSchedule", "d:NoExecute", *hidden):
        require(text in seen, f"{text} is not in what was compared")


def cases(scratch: Path) -> dict[str, Callable[[Path, Pair], None]]:
    """The fixtures are the release's, since later ones may use what it does not know."""
    export_release(scratch, "fixtures", "docs", "cli/src/commands")
    paths = [*scratch.glob("fixtures/clusters/*.toml"), *scratch.glob("cli/src/commands/*.toml")]
    texts = {path.stem: path.read_text() for path in sorted(paths)}
    texts["lab-file"] = Path(__file__).with_name("lab.toml").read_text()
    for page in sorted(scratch.glob("docs/*.md")):
        examples = re.findall(r"```toml\n(\[cluster\].*?)```", page.read_text(), re.DOTALL)
        texts |= {f"docs-{page.stem}-{number}": text for number, text in enumerate(examples, 1)}
    found: dict[str, Callable[[Path, Pair], None]] = {"spellings": spellings}
    found |= {name: partial(cluster_file, text) for name, text in texts.items()}
    for samples in sorted(scratch.glob("fixtures/formats/*")):
        found[f"formats-{samples.name}"] = partial(stored_formats, samples)
    return found

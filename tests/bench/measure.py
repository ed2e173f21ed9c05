"""Times whole processes, and prints rows."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
VERSION = "v1.34.3+k3s1"
Command = Sequence[str | Path]


def digits(number: float) -> str:
    """Three of them."""
    return f"{number:.{sum(number < limit for limit in (1, 10, 100))}f}"


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    megabytes: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(self.seconds + other.seconds, max(self.megabytes, other.megabytes))

    def __str__(self) -> str:
        spread = f"{digits(min(self.seconds))}–{digits(max(self.seconds))}"
        return f"{digits(self.median)} s ({spread if self.seconds[1:] else 'once'})"

    def with_memory(self) -> str:
        return f"{self}, {self.megabytes:.0f} MB"


@dataclass(frozen=True)
class Bench:
    """What a part is given. Its folder is empty."""

    folder: Path
    binary: Path
    runs: int
    slow_runs: int
    k3s_ansible: Path | None
    ansible_playbook: Path | None
    tofu: Path | None
    release: Path | None

    def time(self, command: Command, environment: Mapping[str, str] = {}, exits: int = 0) -> Timing:
        """Ends the part if the command has another exit code."""
        with tempfile.NamedTemporaryFile("r") as peak, tempfile.TemporaryFile() as output:
            began = time.perf_counter()
            # A child of Python would count Python's memory as its own peak.
            status = subprocess.call(
                ["time", "--quiet", "--format=%M", f"--output={peak.name}", *command],
                cwd=self.folder,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            taken = time.perf_counter() - began
            if status != exits:
                output.seek(0)
                said = output.read()[-4000:].decode(errors="replace")
                raise SystemExit(f"{said}\n{' '.join(map(str, command))}: status {status}")
            return Timing([taken], int(peak.read()) * 1024 / 1e6)

    def clusterplan(self, arguments: str) -> Timing:
        return self.time([self.binary, *arguments.split()])

    def declare(self, text: str) -> None:
        (self.folder / "cluster.toml").write_text(text)


def repeat(runs: int, work: Callable[[], Timing]) -> Timing:
    return sum((work() for _ in range(runs)), Timing())


def in_turns(runs: int, *sides: Callable[[], Timing]) -> list[Timing]:
    """So that a change in the machine's load falls on all sides alike."""
    rounds = [[side() for side in sides] for _ in range(runs)]
    return [sum(timings, Timing()) for timings in zip(*rounds)]


def cluster_file(hosts: list[str], version: str = VERSION, distribution: str = "k3s") -> str:
    """The first three hosts are servers."""
    return f"""
        cluster = {{ name = "bench", version = "{version}", distribution = "{distribution}" }}
        pools.servers = {{ role = "server", hosts = {hosts[:3]} }}
        pools.agents = {{ role = "agent", hosts = {hosts[3:]} }}
    """


def row(work: str, ours: object, beside: object, result: str) -> None:
    print(f"| {work} | {ours} | {beside} | {result} |", flush=True)


def race(work: str, ours: Timing, peer: str, theirs: Timing) -> None:
    """`theirs` is empty if the peer is absent."""
    if not theirs.seconds:
        return row(work, ours, f"{peer}: not given", "Not compared")
    ratio = theirs.median / ours.median
    result = f"{ratio:.{1 if ratio < 10 else 0}f}× as fast"
    row(work, ours, f"{peer}: {theirs}", result)

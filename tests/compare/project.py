"""A folder with a cluster file, in which either binary runs, or both from the same state."""

import hashlib
import hmac
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import intended
import stored
from difference import Difference, require, require_same

NO_NETWORK = ("unshare", "--net", "--map-root-user")
# With one key for both binaries, fingerprints of hidden values can be compared.
KEY = b"0123456789abcdef" * 4
SAVED = ".clusterplan/saved.plan"

Ran = subprocess.CompletedProcess[str]


@dataclass(frozen=True)
class Pair:
    release: Path
    new: Path
    compares_messages: bool


def fingerprint(text: str) -> str:
    return hmac.new(KEY, text.encode(), hashlib.sha256).hexdigest()[:32]


class Project:
    def __init__(self, folder: Path, pair: Pair, wrapper: Sequence[str] = NO_NETWORK) -> None:
        self.folder, self.pair, self.wrapper = folder, pair, wrapper
        self.local = folder / ".clusterplan"
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(folder),
            "USER": "tester",
            "GIT_CEILING_DIRECTORIES": str(folder.parent),
        }
        self.local.mkdir(parents=True)
        self.forget()

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self) -> None:
        author = ["-c", "user.name=tests", "-c", "user.email=tests@example.com"]
        commands = [["add", "-A"], [*author, "commit", "-q", "--allow-empty", "-m", "edit"]]
        if not (self.folder / ".git").exists():
            commands.insert(0, ["init", "-q", "--template=", "--initial-branch=main"])
        for words in commands:
            subprocess.run(["git", *words], cwd=self.folder, env=self.environment, check=True)

    def cluster_file(self) -> str:
        return (self.folder / "cluster.toml").read_text()

    def state(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.local.iterdir() if path.is_file()}

    def restore(self, state: Mapping[str, bytes]) -> None:
        present = self.state()
        for name in present.keys() - state.keys():
            (self.local / name).unlink()
        for name, content in state.items():
            if present.get(name) != content:
                (self.local / name).write_bytes(content)

    def forget(self) -> None:
        self.restore({"fingerprint.key": KEY, ".gitignore": b"*\n"})

    def run(self, binary: Path, arguments: str) -> Ran:
        environment = [f"{name}={value}" for name, value in self.environment.items()]
        command = [*self.wrapper, "env", "-i", *environment, str(binary), *shlex.split(arguments)]
        try:
            ran = subprocess.run(
                command, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=600
            )
        except subprocess.TimeoutExpired:
            raise Difference(f"{binary} {arguments} did not end") from None
        # Text mode would hide a change of line ends.
        stdout, stderr = (raw.decode(errors="backslashreplace") for raw in (ran.stdout, ran.stderr))
        return Ran(command, ran.returncode, stdout, stderr)

    def ok(self, binary: Path, arguments: str) -> Ran:
        ran = self.run(binary, arguments)
        said = (ran.stdout + ran.stderr)[-2000:]
        require(ran.returncode == 0, f"{binary} {arguments} exits with {ran.returncode}\n{said}")
        return ran

    def results(self, ran: Ran, with_state: bool) -> dict[str, str]:
        read_stderr = stored.messages if self.pair.compares_messages else stored.problem_places
        texts = {
            "exit code": str(ran.returncode),
            "stdout": stored.without_times(ran.stdout),
            "stderr": read_stderr(ran.stderr),
            **(stored.local_files(self.local) if with_state else {}),
        }
        return intended.comparable(texts, self.cluster_file())

    def both(self, arguments: str, with_state: bool = True) -> Ran:
        """Leaves the release's state, so the new binary always starts from what that wrote.

        After a difference it leaves the state from before, so the command can be repeated.
        """
        before = self.state()
        new = self.run(self.pair.new, arguments)
        try:
            of_new = self.results(new, with_state)
        finally:
            self.restore(before)
        release = self.run(self.pair.release, arguments)
        # Otherwise a misspelt flag would pass, since both binaries refuse it alike.
        codes = (0, 1, 2) if "--detailed-exitcode" in arguments else (0, 1)
        require(release.returncode in codes, f"the release cannot {arguments}\n{release.stderr}")
        if intended.refuses_unreviewed_fix(new.stderr, self.cluster_file()):
            return release
        if intended.was_unsupported(release.stdout):
            return release
        try:
            sides = [self.results(release, with_state), of_new]
            if intended.upgrades_control_planes(new.stdout):
                sides = [
                    {"exit code": str(ran.returncode), "steps": intended.operations(ran.stdout)}
                    for ran in (release, new)
                ]
            elif intended.shows_more(new.stdout):
                sides = [{**side, "stdout": ""} for side in sides]
            require_same(f"clusterplan {arguments}", *sides)
        except Difference as difference:
            self.restore(before)
            if new.returncode not in (0, release.returncode):
                raise Difference(f"{difference}\n    new says: {new.stderr[-600:]}") from None
            raise
        return release

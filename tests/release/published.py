"""A release, made by the release workflow's scripts and served on loopback as GitHub serves one.

CLUSTERPLAN_BINARY names the binary to pack. By default it is the debug build.
"""

import atexit
import functools
import os
import platform
import shutil
import subprocess
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEBUG = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/clusterplan"
BINARY = Path(os.environ.get("CLUSTERPLAN_BINARY", DEBUG)).resolve()
VERSION = subprocess.check_output([BINARY, "--version"], text=True).split()[1]
TAG = f"v{VERSION}"
TARGET = f"{platform.machine()}-unknown-linux-musl"
ARCHIVE = f"clusterplan-{TAG}-{TARGET}.tar.gz"
# Notes its arguments, and leaves a program where `cargo install` would.
CARGO = f"""#!/bin/sh
echo "$*" >>"$HOME/cargo.log"
while [ "$1" != --root ]; do shift; done
printf '#!/bin/sh\\necho clusterplan {VERSION}\\n' >"$2/bin/clusterplan"
chmod +x "$2/bin/clusterplan"
"""


def bundle(binary, tag, folder, target=TARGET):
    return subprocess.run(
        [ROOT / "release/bundle.sh", binary, tag, target, folder],
        capture_output=True,
        text=True,
        check=False,
    )


@functools.cache
def real_packages():
    """Packing takes seconds, so it is done once."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    result = bundle(BINARY, TAG, folder)
    assert result.returncode == 0, result.stderr
    return folder


class Releases(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        test = self.server.test
        test.requests.append(self.path)
        path = self.path.removeprefix("/team/clusterplan/releases/")
        file = test.releases / path.removeprefix("download/")
        if path.startswith("latest/download/") and test.latest:
            self.send_response(302)
            self.send_header(
                "Location", self.path.replace("latest/download", f"download/{test.latest}")
            )
            self.end_headers()
        elif file.name in test.failing:
            self.send_error(503)
        elif path.startswith("download/") and file.is_file():
            body = file.read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if file.name in test.cut_short else body)
        else:
            self.send_error(404)


class ReleaseTest(unittest.TestCase):
    """A server with no release yet, a copy of the source, and a PATH with a stand-in for cargo."""

    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" home")))
        self.releases, self.source, self.prefix = (
            self.home / name for name in ("releases", "source", "prefix")
        )
        self.requests, self.failing, self.cut_short, self.latest = [], [], [], None
        server = HTTPServer(("127.0.0.1", 0), Releases)
        server.test = self
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.server_url = f"http://127.0.0.1:{server.server_port}"
        self.address = f"{self.server_url}/team/clusterplan"
        self.copy_source(self.source)

        # Only these, so that neither a real cargo nor an installed clusterplan is found.
        self.path = self.home / "path"
        self.path.mkdir()
        programs = (
            "awk bash chmod curl cut dirname git gzip id mkdir mktemp mv rm sed sh "
            "sha256sum tar uname"
        )
        for name in programs.split():
            (self.path / name).symlink_to(shutil.which(name))
        self.program("cargo", CARGO)

    def copy_source(self, folder):
        for name in ("release", "action"):
            shutil.copytree(ROOT / name, folder / name)
        (folder / "cli").mkdir()
        for name in ("Cargo.toml", "cli/Cargo.toml"):
            shutil.copy(ROOT / name, folder / name)

    def program(self, name, text):
        file = self.path / name
        file.unlink(missing_ok=True)
        file.write_text(text)
        file.chmod(0o755)
        return file

    def publish(self, tag=TAG, target=TARGET, real=False):
        """Unless `real`, it packs a small script in place of the binary."""
        folder, self.latest = self.releases / tag, tag
        if real:
            shutil.copytree(real_packages(), folder)
        else:
            binary = self.home / "clusterplan"
            binary.write_text(
                f"#!/bin/sh\ncase $1 in --version) echo clusterplan {tag[1:]} ;; "
                'man) mkdir "$2"; : >"$2/a.1" ;; esac\n'
            )
            binary.chmod(0o755)
            result = bundle(binary, tag, folder, target)
            self.assertEqual(result.returncode, 0, result.stderr)
        context = {"GITHUB_SERVER_URL": self.server_url, "GITHUB_REPOSITORY": "team/clusterplan"}
        subprocess.run(
            [ROOT / "release/stamp.sh", tag, folder], env=os.environ | context, check=True
        )
        return folder

    def execute(self, *command, status=0, stdin="", **variables):
        environment = {"PATH": str(self.path), "HOME": self.home} | variables
        result = subprocess.run(
            command,
            env=environment,
            cwd=self.home,
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stdout + result.stderr

    def installed(self):
        self.assertEqual(os.listdir(self.prefix / "bin"), ["clusterplan"])
        return self.execute(self.prefix / "bin/clusterplan", "--version").split()[1]

    def builds(self):
        log = self.home / "cargo.log"
        return log.read_text() if log.exists() else ""

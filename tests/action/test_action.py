"""The Action's script, with the real binary on the simulator and a mock of GitHub's API on loopback."""

import io
import json
import os
import re
import subprocess
import tempfile
import threading
import unittest
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "debug/clusterplan"
BOT = "github-actions[bot]"


class GitHub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def respond(self):
        status, content = self.route()
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_DELETE = respond

    def route(self):
        state, url = self.server.state, urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        request = f"{self.command} {url.path.removeprefix('/repos/team/infra/')}"
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        size = min(int(query.get("per_page", 30)), 100)
        page = slice((int(query.get("page", 1)) - 1) * size, int(query.get("page", 1)) * size)
        if self.headers["Authorization"] != "Bearer the-token":
            return 401, {}
        if self.command != "GET" and state.read_only:
            return 403, {"message": "Resource not accessible by integration"}
        if len(sent.get("body", "")) > 65536:
            return 422, {}
        if request == "GET issues/7/comments":
            return 200, state.comments[page]
        if request == "POST issues/7/comments":
            return 201, state.comment(BOT, sent["body"])
        if found := re.fullmatch(r"PATCH issues/comments/(\d+)", request):
            state.comments[int(found[1])]["body"] = sent["body"]
            return 200, {}
        if request == "GET issues/7/labels":
            return (502, {}) if state.labels is None else (200, [{"name": name} for name in state.labels][page])
        if found := re.fullmatch(r"DELETE issues/7/labels/(.+)", request):
            state.labels.remove(found[1])
            return 200, []
        if found := re.fullmatch(r"GET commits/(\w+)/pulls", request):
            return 200, [{"number": 7, "merged_at": "2026-01-01T00:00:00Z", "merge_commit_sha": "merged"}] * (found[1] == "merged")
        if request == "GET actions/artifacts":
            named = [{"id": number, "expired": False} for number, (name, _) in enumerate(state.artifacts) if name == query["name"]]
            return 200, {"artifacts": named}
        if found := re.fullmatch(r"GET actions/artifacts/(\d+)/zip", request):
            archive = io.BytesIO()
            with zipfile.ZipFile(archive, "w") as contents:
                contents.writestr("saved-plan.json", state.artifacts[int(found[1])][1])
            return 200, archive.getvalue()
        return 404, {}


class Action(unittest.TestCase):
    def setUp(self):
        self.comments, self.labels, self.artifacts, self.read_only = [], [], [], False
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.server = HTTPServer(("127.0.0.1", 0), GitHub)
        self.server.state = self
        threading.Thread(target=self.server.serve_forever, args=(0.01,)).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        wrapper = self.folder / "clusterplan"
        wrapper.write_text(f"#!/bin/sh\nexec '{BINARY}' --simulate \"$@\"\n")
        wrapper.chmod(0o755)
        self.shell("./clusterplan init; ./clusterplan apply --yes; git init -q; git add cluster.toml")
        self.shell("git -c user.name=tests -c user.email=tests@example.com commit -qm start")

    def shell(self, script):
        return subprocess.run(["sh", "-ec", script], cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def comment(self, login, body):
        self.comments.append({"id": len(self.comments), "user": {"login": login}, "body": body})
        return self.comments[-1]

    def edit(self, old, new):
        file = self.folder / "cluster.toml"
        self.assertIn(old, file.read_text())
        file.write_text(file.read_text().replace(old, new))

    def nodes(self):
        return [name for name, node in json.loads(self.shell("./clusterplan sim show --json"))["nodes"].items() if node["installed"]]

    def act(self, command, status=0, file="cluster.toml", head="team/infra", commit="merged", render="true", action="opened"):
        """Runs the script and then, as action.yml does, uploads the saved plan."""
        event, output, summary = (self.folder / name for name in ("event", "output", "summary"))
        event.write_text(json.dumps({"action": action, "pull_request": {"number": 7, "head": {"repo": {"full_name": head}}}}))
        output.write_text("")
        summary.write_text("")
        environment = {
            "PATH": f"{self.folder}:{os.environ['PATH']}", "RUNNER_TEMP": self.folder,
            "CLUSTER_FILE": file, "TOKEN": "the-token", "COMMENT_AUTHOR": BOT, "RENDER": render,
            "GITHUB_API_URL": f"http://127.0.0.1:{self.server.server_port}", "GITHUB_REPOSITORY": "team/infra",
            "GITHUB_SHA": commit, "GITHUB_EVENT_PATH": event, "GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary,
        }
        ran = subprocess.run(["bash", ROOT / "action/run.sh", command], cwd=self.folder, env=environment, capture_output=True, text=True)
        said = ran.stdout + ran.stderr + summary.read_text()
        self.assertEqual(ran.returncode, status, said)
        self.assertNotIn("the-token", said)
        if outputs := dict(line.split("=", 1) for line in output.read_text().splitlines()):
            self.artifacts.append((outputs["artifact"], Path(outputs["saved-plan"]).read_bytes()))
        return said

    def test_one_comment_is_updated_in_place_on_a_later_page(self):
        for number in range(230):
            self.comment("someone", f"remark {number}")
        self.act("plan")
        self.assertIn("no changes", self.comments[230]["body"])
        self.edit('"192.0.2.22"', '"192.0.2.22", "192.0.2.23"')
        self.act("plan")
        self.assertEqual(len(self.comments), 231)
        self.assertIn("1 to add", self.comments[230]["body"])

    def test_each_cluster_has_its_own_comment(self):
        self.shell("./clusterplan init -f staging/cluster.toml")
        for file in ("cluster.toml", "staging/cluster.toml") * 2:
            self.act("plan", file=file)
        self.assertEqual(["5 to add" in comment["body"] for comment in self.comments], [False, True])

    def test_a_read_only_token_leaves_the_plan_in_the_summary(self):
        self.read_only = True
        said = self.act("plan")
        self.assertIn("::warning::", said)
        self.assertIn("no changes", said)
        self.assertIn("shows no saved plan", self.act("apply", 1))

    def test_a_fork_is_only_compared(self):
        self.edit(', "192.0.2.22"', "")
        self.shell("git -c user.name=tests -c user.email=tests@example.com commit -qam merge")
        said = self.act("plan", head="stranger/infra")
        self.assertIn("compares files, not machines", said)
        self.assertIn("destroys 1 node", said)
        self.assertEqual((self.comments, self.artifacts), ([], []))

    def test_a_forks_plan_is_rendered_unless_told_not_to(self):
        self.edit("[defaults]", '[stacks.app]\npath = "app"\n[defaults]')
        self.shell("mkdir app; echo 'resources: [https://127.0.0.1:1/a.yaml]' >app/kustomization.yaml; git add app")
        self.shell("git -c user.name=tests -c user.email=tests@example.com commit -qam merge")
        self.assertIn("is not rendered", self.act("plan", head="stranger/infra"))
        self.assertNotIn("is not rendered", self.act("plan", head="stranger/infra", render="false"))

    def test_settings_are_compared_with_the_base(self):
        self.assertIn("only with", self.act("plan"))
        self.edit("[defaults]", "[defaults]\nssh.accept_new_host_keys = true")
        self.shell("git -c user.name=tests -c user.email=tests@example.com commit -qam merge")
        self.act("plan")
        self.assertIn("weakens a guard", self.comments[0]["body"])

    def test_the_merge_applies_the_plan_that_was_shown(self):
        self.edit('"192.0.2.22"', '"192.0.2.22", "192.0.2.23"')
        self.act("plan")
        self.artifacts.insert(0, (self.artifacts[0][0], b"another file of the same name"))
        self.comment("someone", re.sub("plan=[0-9a-f]+", "plan=" + "0" * 64, self.comments[0]["body"]))
        self.assertIn("no plan was reviewed", self.act("apply", 1, commit="pushed"))
        self.act("apply")
        self.assertIn("workers-192-0-2-23", self.nodes())

    def test_a_stale_plan_is_refused(self):
        self.edit('"192.0.2.22"', '"192.0.2.22", "192.0.2.23"')
        self.act("plan")
        self.shell("./clusterplan sim set cp-2 stopped")
        self.assertIn("cp-2: its service is stopped", self.act("apply", 1))
        self.assertNotIn("workers-192-0-2-23", self.nodes())

    def test_a_failed_plan_takes_back_the_one_before(self):
        self.act("plan")
        self.edit("role =", "rol =")
        self.act("plan", 1)
        self.assertIn("No plan could be made", self.comments[0]["body"])
        self.assertIn("shows no saved plan", self.act("apply", 1))

    def test_a_label_consents_to_downtime_until_the_next_push(self):
        pod = '{ apiVersion: v1, kind: Pod, metadata: { name: a }, spec: { nodeName: workers-192-0-2-22, containers: [] } }'
        self.edit("[defaults]", f'[stacks.app]\ninline = "{pod}"\n[rollout]\nkeep_up = ["*/a"]\n[defaults]')
        self.shell("./clusterplan apply --yes")
        self.edit(', "192.0.2.22"', "")
        self.assertIn("--allow-downtime", self.act("plan", 1))
        self.labels.append("allow-downtime")
        self.act("plan", 1, action="synchronize")
        self.assertEqual(self.labels, [])
        self.labels.append("allow-downtime")
        self.assertIn("takes down 1 workload", self.act("plan", action="labeled"))
        self.labels.append("allow-destroy")
        self.act("apply")
        self.assertNotIn("workers-192-0-2-22", self.nodes())

    def test_consent_to_destroy_covers_only_what_was_shown(self):
        self.edit(', "192.0.2.22"', "")
        self.act("plan")
        self.assertIn("--allow-destroy", self.act("apply", 1))
        self.labels.append("allow-destroy")
        self.act("plan")
        self.assertEqual(self.labels, ["allow-destroy"])
        self.edit('"192.0.2.21"', "")
        self.labels = None
        self.act("plan", 1)
        self.labels = ["allow-destroy"]
        self.act("plan")
        self.assertEqual(self.labels, [])
        self.labels.append("allow-destroy")
        self.act("apply")
        self.assertEqual(self.nodes(), ["cp-1", "cp-2", "cp-3"])

    def test_drift_fails_the_job(self):
        self.act("drift")
        self.shell("./clusterplan sim set cp-2 stopped")
        self.assertIn("Drift", self.act("drift", 1))


if __name__ == "__main__":
    unittest.main()

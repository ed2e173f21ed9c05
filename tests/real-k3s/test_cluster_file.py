"""The cluster file of `run`, taken through the same steps in the simulator."""

import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
DEBUG = Path(os.environ.get("CARGO_TARGET_DIR", HERE / "../../target")) / "debug/clusterplan"
BINARY = Path(os.environ.get("CLUSTERPLAN_BINARY", DEBUG)).resolve()


class ClusterFile(unittest.TestCase):
    def clusterplan(self, line):
        command = [BINARY, "--simulate", "-f", self.file, *line.split()]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def nodes(self):
        nodes = json.loads(self.clusterplan("sim show --json"))["nodes"]
        return sorted(name for name, node in nodes.items() if node["installed"])

    def test_it_is_built_upgraded_and_destroyed(self):
        self.file = Path(self.enterContext(tempfile.TemporaryDirectory())) / "cluster.toml"
        text = (HERE / "cluster.toml").read_text()
        later = re.search(r"(?m)^UPGRADE_TO=(.+)", (HERE / "run").read_text())[1]
        for version in (text, re.sub(r"(?m)^version = .*", f'version = "{later}"', text)):
            self.file.write_text(version)
            plan = json.loads(self.clusterplan("plan --format json"))
            self.assertEqual(plan["summary"]["add"] + plan["summary"]["change"], 4)
            self.clusterplan("apply --yes")
            self.clusterplan("status")
            self.clusterplan("plan --detailed-exitcode")
            self.assertEqual(self.nodes(), ["agent-1", "server-1", "server-2", "server-3"])
        self.clusterplan("destroy --yes --allow-destroy")
        self.assertEqual(self.nodes(), [])


if __name__ == "__main__":
    unittest.main()

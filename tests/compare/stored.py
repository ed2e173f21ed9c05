"""What a command printed and stored, as texts without the parts that differ by nature."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from intended import observations

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z"
QUERIES = {
    "runs": "SELECT id, cluster, command, git_commit, ended_at IS NULL, complete FROM runs",
    "journal": "SELECT run, operation, ended_at IS NULL, failure FROM journal ORDER BY 1, 2",
}


def without_times(text: str) -> str:
    text = re.sub(r"^(Done.* in )\d+\.\d s\.$", r"\1N s.", text, flags=re.MULTILINE)
    return re.sub(rf'("(?:taken|started|ended)_at": ?"){TIME}', r"\1TIME", text)


def messages(stderr: str) -> str:
    stderr = re.sub(rf"^{TIME} ", "", stderr, flags=re.MULTILINE)
    return re.sub(r"\b\d+\.\d s\b", "N s", stderr)


def problem_places(stderr: str) -> str:
    """Wording may change, so a problem is known by its severity, file and line."""
    # The release marks an error with `x` and a warning with `!`.
    stderr = re.sub(r"(?m)^  ! ", "", re.sub(r"(?m)^  x ", "error: ", stderr))
    return "\n".join(re.findall(r"(?m)^((?:error|warning): \S+:\d+):", stderr))


def database(path: Path) -> dict[str, str]:
    with closing(sqlite3.connect(path)) as connection:
        return {"observation": observations(connection)} | {
            name: "\n".join(" ".join(map(str, row)) for row in connection.execute(query))
            for name, query in QUERIES.items()
        }


def saved_plan(text: str) -> str:
    """The digests depend on the random salt. Applying the release's plan is what checks them."""
    saved = json.loads(text)
    for salted in [saved["salt"], saved["file"]["cluster"], *saved["file"]["nodes"].values()]:
        text = text.replace(f'"{salted}"', f'"{len(salted)} salted digits"')
    return text


def local_files(folder: Path) -> dict[str, str]:
    texts: dict[str, str] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix in (".sqlite", ".db"):
            texts |= {f"{path.name}: {name}": text for name, text in database(path).items()}
        elif path.suffix == ".plan":
            texts[path.name] = saved_plan(path.read_text())
        elif path.suffix == ".json":
            texts[path.name] = path.read_text()
    return {name: without_times(text) for name, text in texts.items()}

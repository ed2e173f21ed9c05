"""Messages in the form that limactl gives them."""

import json
import sys
import time


class Fatal(Exception):
    """Ends the command with status 1."""


def log(level: str, message: str, **fields: str) -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    rest = "".join(f" {k}={json.dumps(v)}" for k, v in {"msg": message, **fields}.items())
    print(f'time="{now}" level={level}{rest}', file=sys.stderr)

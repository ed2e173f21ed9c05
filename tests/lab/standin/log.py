"""Log lines in K3s's format, and the two kinds of failure."""

import json
import os
import time


class Fatal(Exception):
    """K3s would log this at the fatal level and exit."""


class Retry(Exception):
    """A failure that may pass."""


def unsupported(what: str) -> Fatal:
    return Fatal(f"the k3s stand-in does not support {what}")


def write(level: str, message: object) -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    os.write(2, f'time="{now}" level={level} msg={json.dumps(str(message))}\n'.encode())


def info(message: object) -> None:
    write("info", message)


def warning(message: object) -> None:
    write("warning", message)


def error(message: object) -> None:
    write("error", message)

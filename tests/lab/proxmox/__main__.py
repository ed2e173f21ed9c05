"""python3 -m proxmox ADDRESS FOLDER [lab|talos]

Serves on a free port, and prints it and the certificate's fingerprint as a line of JSON. Then each
line of standard input is one of orders.py, such as ["race", {"times": 2}], and gets a line in
answer. The mock ends when its input does.
"""

import json
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from . import api_cluster, guests
from .errors import ApiError
from .model import lock
from .orders import ORDERS
from .server import Server


def keep_reporting() -> None:
    while True:
        time.sleep(10)
        with lock:
            api_cluster.report()


def main(address: str, folder: str, kind: str = "") -> None:
    if kind == "lab":
        from .lab_guests import LabGuests

        guests.current = LabGuests()
    elif kind == "talos":
        from .talos_guests import TalosGuests

        guests.current = TalosGuests()
    server = Server(address, 0, Path(folder))
    for job in server.serve_forever, keep_reporting:
        threading.Thread(target=job, daemon=True).start()
    print(json.dumps({"port": server.server_port, "fingerprint": server.fingerprint}), flush=True)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        with lock:
            try:
                answer = json.dumps({"ok": cast(Callable[..., Any], ORDERS[name])(**arguments)})
            except ApiError as error:
                answer = json.dumps({"error": error.message, "fields": error.fields})
        print(answer, flush=True)


main(*sys.argv[1:])

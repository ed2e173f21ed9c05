"""Runs one command: TAG COMMAND ARGUMENTS..., where the arguments are the whole command line."""

import sys

from machinery.documents import Invalid

from . import offline, online

COMMANDS = {
    "apply-config": online.apply_config,
    "gen-config": offline.gen_config,
    "gen-secrets": offline.gen_secrets,
    "machineconfig-patch": offline.machineconfig_patch,
    "reboot": online.reboot,
    "upgrade": online.upgrade,
    "validate": offline.validate,
}

tag, command, *arguments = sys.argv[1:]
try:
    COMMANDS[command](arguments, int(tag.split(".")[1]), tag)
except (Invalid, OSError) as error:
    sys.exit(str(error))

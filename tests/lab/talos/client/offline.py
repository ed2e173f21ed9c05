"""The commands that need no node."""

import sys
import tempfile
from pathlib import Path

from machinery import layouts, validation
from machinery.documents import EMPTY_SCHEMATIC, Invalid, decode, dump, load, main_of, real

from . import patch
from .flags import Flags

KUBERNETES = {13: "1.36.3", 14: "1.37.0"}
FILES = {"controlplane": "controlplane.yaml", "worker": "worker.yaml", "talosconfig": "talosconfig"}


def installer(release: int, tag: str) -> str:
    if release >= 14:
        return f"factory.talos.dev/metal-installer/{EMPTY_SCHEMATIC}:{tag}"
    return f"ghcr.io/siderolabs/installer:{tag}"


def write(path: str, text: str, force: bool = True) -> None:
    if path in ("", "-"):
        sys.stdout.write(text)
    elif Path(path).exists() and not force:
        raise Invalid(f'file "{path}" already exists, use --force to overwrite')
    else:
        Path(path).write_text(text)


def contract(flags: Flags, release: int) -> tuple[int, str]:
    """The minor release to generate for, and the flag that asks 1.12 for the nearest."""
    asked = flags.take("talos-version", f"v1.{release}")
    minor = asked.partition(".")[2].partition(".")[0]
    if not minor.isdigit():
        raise Invalid(f'invalid talos-version: error parsing version "{asked}"')
    return min(int(minor), release), f"--talos-version=v1.{min(int(minor), 12)}"


def gen_config(arguments: list[str], release: int, tag: str) -> None:
    switches = "force with-docs with-examples with-cluster-discovery with-kubespan persist"
    flags = Flags(arguments, switches, o="output", t="output-types", f="force", p="persist")
    if release >= 14 and flags.take("persist"):
        raise Invalid("unknown flag: --persist")
    minor, nearest = contract(flags, release)
    types = ",".join(flags.take_all("output-types") or FILES).split(",")
    output, force, disk = (
        flags.take("output"),
        flags.switch("force"),
        flags.take("install-disk", "/dev/sda"),
    )
    if output == "-" and len(types) > 1:
        raise Invalid("can't use multiple output types with stdout")
    common = flags.take_all("config-patch")
    own = {
        "controlplane": flags.take_all("config-patch-control-plane"),
        "worker": flags.take_all("config-patch-worker"),
    }
    defaults = [
        nearest,
        f"--install-disk={disk}",
        f"--install-image={installer(release, tag)}",
        f"--kubernetes-version={KUBERNETES[release]}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        target = folder if len(types) > 1 else f"{folder}/{FILES.get(types[0])}"
        real(
            *flags.words,
            *defaults,
            *flags.rest(),
            f"--output={target}",
            f"--output-types={','.join(types)}",
        )
        texts = {kind: Path(folder, FILES[kind]).read_text() for kind in types}
    for kind, text in texts.items():
        if kind in own:
            documents = load(text)
            if minor >= 14:
                documents = layouts.spread(documents, disk)
            elif minor == 13 and not main_of(documents)["machine"].get("network"):
                main_of(documents)["machine"].pop("network", None)
            texts[kind] = dump(patch.apply(documents, common + own[kind], release))
    for kind, text in texts.items():
        if len(types) > 1:
            Path(output).mkdir(parents=True, exist_ok=True)
        write(output if output and len(types) == 1 else str(Path(output, FILES[kind])), text, force)


def gen_secrets(arguments: list[str], release: int, _tag: str) -> None:
    flags = Flags(arguments, "force", o="output-file", f="force")
    nearest, text = contract(flags, release)[1], None
    if source := flags.take("from-controlplane-config"):
        documents = load(Path(source).read_bytes())
        decode(documents, release)
        text = dump(layouts.for_1_12(documents))
        flags.given.append(("--from-controlplane-config", "/dev/stdin"))
    sys.stdout.write(real(*flags.words, nearest, *flags.rest(), stdin=text))


def machineconfig_patch(arguments: list[str], release: int, _tag: str) -> None:
    flags = Flags(arguments, p="patch", o="output")
    patches, output = flags.take_all("patch"), flags.take("output")
    flags.finish()
    if len(flags.words) != 3:
        raise Invalid(f"accepts 1 arg(s), received {len(flags.words) - 2}")
    write(output, dump(patch.apply(load(Path(flags.words[2]).read_bytes()), patches, release)))


def validate(arguments: list[str], release: int, _tag: str) -> None:
    flags = Flags(arguments, "strict", c="config", m="mode")
    path, mode, strict = flags.take("config"), flags.take("mode"), flags.switch("strict")
    flags.finish()
    for warning in validation.validate(load(Path(path).read_bytes()), release, mode, strict):
        print(f"WARNING: {warning}", file=sys.stderr)
    print(f"{path} is valid for {mode} mode")

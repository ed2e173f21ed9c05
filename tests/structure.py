#!/usr/bin/env python3
"""Fails on an import against the direction in docs/architecture.md, or on a cycle between files."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

# A module imports only those before it.
LAYERS = {
    "engine": "types config observed desired plan forecast upgrade planner check backend observe"
    " execute report saved offline pipeline",
    "providers": "util local transport programs linux kubernetes machine live distro sim",
    "state": "",
    "cli": "",
}
# These stay apart, although the direction would allow the import.
APART = [
    (("check",), ("planner",)),
    (("distro", "kubeadm"), ("distro", "k3s")),
    (("distro", "kubeadm"), ("distro", "talos")),
    (("distro", "k3s"), ("distro", "kubeadm")),
    (("distro", "k3s"), ("distro", "talos")),
    (("distro", "talos"), ("distro", "k3s")),
    (("distro", "talos"), ("distro", "kubeadm")),
]
NOT_CODE = re.compile(r'''//.*|r(#+)"[\s\S]*?"\1|'(?:\\.|[^\\'])'|"(?:\\[\s\S]|[^\\"])*"''')
USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)


def expand(tree: str) -> Iterator[Module]:
    """The paths in a `use` tree."""
    start, brace, rest = tree.strip().partition("{")
    prefix = tuple(re.findall(r"\w+|\*", start.split(" as ")[0]))
    if not brace:
        yield from [prefix] if prefix else []
        return
    depth, branch = 0, ""
    for character in rest.rstrip()[:-1] + ",":
        if character == "," and depth == 0:
            yield from (prefix + (() if path == ("self",) else path) for path in expand(branch))
            branch = ""
        else:
            depth += (character == "{") - (character == "}")
            branch += character


class Crate:
    def __init__(self, source: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in sorted(source.rglob("*.rs")):
            parts = file.relative_to(source).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
            self.code[module] = NOT_CODE.sub(
                "", file.read_text().split("#[cfg(test)]\nmod tests")[0]
            )

    def absolute(self, module: Module, path: Module) -> Module | None:
        """None for a path that leads out of the crate."""
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            return self.absolute(
                module[:-1], path[1:] if path[1:2] == ("super",) else ("self", *path[1:])
            )
        if path[0] == "self":
            return module + path[1:]
        return module + path if module + path[:1] in self.code else None

    def definer(self, path: Module) -> Module:
        """The file that defines what `path` names, behind any re-exports."""
        module = next(
            path[:length] for length in range(len(path), -1, -1) if path[:length] in self.code
        )
        name = path[len(module) :][:1]
        for _, tree in USE.findall(self.code[module]) if name else []:
            for target in filter(None, (self.absolute(module, each) for each in expand(tree))):
                defines = rf"\b(struct|enum|trait|type|fn|const) {name[0]}\b"
                if target[-1] == "*" and re.search(defines, self.code.get(target[:-1], "")):
                    return target[:-1]
                if target[-1:] == name and target != module + name:
                    return self.definer(target)
        return module

    def imports(self, module: Module) -> set[Module]:
        code = self.code[module]
        used = [path for public, tree in USE.findall(code) if not public for path in expand(tree)]
        words = set(re.findall(r"\w+", USE.sub("", code)))
        exported = (path for public, tree in USE.findall(code) if public for path in expand(tree))
        used += [path for path in exported if path[-1] in words]
        aliases = {path[-1]: path for path in used}
        for mention in re.findall(r"(?<![\w:])\w+(?:::\w+)+", USE.sub("", code)):
            first, *rest = mention.split("::")
            used.append(aliases.get(first, (first,)) + tuple(rest))
        paths = (self.absolute(module, path) for path in used)
        # A module that is imported by its name counts through the items that are taken from it.
        return {self.definer(path) for path in paths if path and path not in self.code} - {module}


def faults(crate: Crate, layers: list[str]) -> Iterator[str]:
    graph = {module: crate.imports(module) for module in crate.code}
    if layers and (unknown := {module[0] for module in graph if module} - set(layers)):
        yield f"{', '.join(sorted(unknown))} has no place in the direction of imports"
        return
    for module, imported in graph.items():
        for other in sorted(imported):
            ranks = [
                layers.index(each[0]) if each else len(layers) for each in (module, other) if layers
            ]
            is_apart = any(module[: len(a)] == a and other[: len(b)] == b for a, b in APART)
            if is_apart or ranks[:1] < ranks[1:]:
                yield f"{'::'.join(module)} may not import {'::'.join(other) or 'the root'}"
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            cycle: list[Module] = error.args[1][::-1]
            yield "a cycle: " + " -> ".join("::".join(each) or "the root" for each in cycle)
            graph[cycle[0]].discard(cycle[1])


def main(root: Path) -> int:
    found = [
        f"{name}: {fault}"
        for name, layers in LAYERS.items()
        for fault in faults(Crate(root / name / "src"), layers.split())
    ]
    print("\n".join(found) or "The imports go one way.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent))

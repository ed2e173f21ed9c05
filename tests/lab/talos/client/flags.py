"""Command lines, as cobra reads them."""

from machinery.documents import Invalid

SHORT = {"-n": "--nodes", "-e": "--endpoints"}
GLOBAL = ("--nodes", "--endpoints", "--talosconfig", "--context", "--cluster")


class Flags:
    def __init__(self, arguments: list[str], switches: str = "", **short: str) -> None:
        """`switches` names the flags that take no value."""
        self.words: list[str] = []
        self.given: list[tuple[str, str]] = []
        names = SHORT | {f"-{letter}": f"--{name}" for letter, name in short.items()}
        rest = iter(arguments)
        for argument in rest:
            if not argument.startswith("-") or argument == "-":
                self.words.append(argument)
                continue
            name, equals, value = argument.partition("=")
            name = names.get(name, name)
            if not equals:
                value = "true" if name[2:] in switches.split() else next(rest, "")
            self.given.append((name, value))

    def take_all(self, name: str) -> list[str]:
        values = [value for flag, value in self.given if flag == f"--{name}"]
        self.given = [pair for pair in self.given if pair[0] != f"--{name}"]
        return values

    def take(self, name: str, default: str = "") -> str:
        return [default, *self.take_all(name)][-1]

    def switch(self, name: str, default: bool = False) -> bool:
        return self.take(name, str(default)).lower() in ("true", "t", "1")

    def rest(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.given]

    def finish(self) -> list[str]:
        """The flags that choose a node. Any other that is left is unknown."""
        for name, _ in self.given:
            if name not in GLOBAL:
                raise Invalid(f"unknown flag: {name}")
        return self.rest()

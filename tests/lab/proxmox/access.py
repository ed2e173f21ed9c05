"""Who is asking, and what the access control list lets them do."""

from dataclasses import dataclass, field

from .errors import denied

ROOT = "root@pam"
TOP_PATHS = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"]


@dataclass
class Caller:
    """A token, or root. No token counts as root, not even one of root's."""

    name: str
    secret: str = ""
    # An entry replaces what its path would inherit. An empty one is the role NoAccess.
    acl: dict[str, list[str]] = field(default_factory=dict)

    def privileges(self, path: str) -> list[str]:
        while path not in self.acl and path != "/":
            path = path.rpartition("/")[0] or "/"
        return self.acl.get(path, [])

    def may(self, path: str, *any_of: str) -> bool:
        return self.name == ROOT or any(name in self.privileges(path) for name in any_of)

    def require(self, path: str, *any_of: str) -> None:
        if not self.may(path, *any_of):
            raise denied(f"{path}, {'|'.join(any_of)}")

    def effective(self) -> dict[str, dict[str, int]]:
        """A path with no privilege is left out, so NoAccess cannot be seen here."""
        granted = {path: self.privileges(path) for path in [*TOP_PATHS, *self.acl]}
        return {path: dict.fromkeys(names, 1) for path, names in granted.items() if names}

"""Errors, in the shapes in which Proxmox sends them."""


class ApiError(Exception):
    """Most have the status 500. The message also becomes the status line's reason phrase."""

    def __init__(self, message: str, status: int = 500, fields: dict[str, str] | None = None):
        super().__init__(message)
        self.message, self.status, self.fields = message, status, fields


def invalid(fields: dict[str, str]) -> ApiError:
    return ApiError("Parameter verification failed.", 400, fields)


def denied(what: str) -> ApiError:
    return ApiError(f"Permission check failed ({what})", 403)


def unmodelled(what: str) -> ApiError:
    """For a request that Proxmox would take, and that the mock could only pretend to."""
    return ApiError(f"the mock does not model {what}", 501)

"""The two failures that are not bugs."""

from pydantic import ValidationError


class WoodError(Exception):
    """Something the user can put right. Commands print it as one line and exit."""


class UnreadableError(Exception):
    """One input cannot be used. It is rejected, and the others carry on.

    `cause` is a fixed word for machines. `detail` is for people, and never quotes a report or pixels.
    """

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail

    def bare(self) -> "UnreadableError":
        """Return a copy with no traceback, which would keep the input's bytes alive."""
        return UnreadableError(self.cause, self.detail)


def safe_name(name: object) -> str:
    """A field's name, unless a slip in the YAML has made it of a URL, which may hold a password."""
    return "<part of a URL>" if "://" in str(name) or "@" in str(name) else str(name)


def list_problems(error: ValidationError) -> str:
    """Name each invalid field on one line, leaving out the values, which may be secret."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(safe_name, problem["loc"])), problem["msg"]]))
        for problem in error.errors()
    ).replace("Value error, ", "")

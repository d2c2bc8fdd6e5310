"""What `doctor` tells."""

from typing import Literal

from pydantic import BaseModel


class Finding(BaseModel):
    """The result of one of `doctor`'s checks, with a remedy unless it passed."""

    check: str
    result: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


def passed(check: str, detail: str) -> Finding:
    """A finding that needs no action."""
    return Finding(check=check, result="ok", detail=detail)


def warning(check: str, detail: str, remedy: str) -> Finding:
    """A finding that deserves attention, but does not change `doctor`'s exit status."""
    return Finding(check=check, result="warning", detail=detail, remedy=remedy)


def failure(check: str, detail: str, remedy: str) -> Finding:
    """A finding that makes `doctor` exit with status 1."""
    return Finding(check=check, result="failed", detail=detail, remedy=remedy)

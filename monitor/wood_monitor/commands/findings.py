"""What `doctor` tells."""

from typing import Literal

from pydantic import BaseModel


class Finding(BaseModel):
    check: str
    result: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


def passed(check: str, detail: str) -> Finding:
    return Finding(check=check, result="ok", detail=detail)


def warning(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check=check, result="warning", detail=detail, remedy=remedy)


def failure(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check=check, result="failed", detail=detail, remedy=remedy)

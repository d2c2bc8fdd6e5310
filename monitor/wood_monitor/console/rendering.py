"""From values to responses. Whatever a template is given stays text."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Annotated, Generic, Self, TypeVar
from urllib.parse import urlencode

import jinja2
from fastapi import Form, Query, Response
from fastapi.responses import RedirectResponse

from wood_monitor.commands.drawing import with_heat
from wood_monitor.commands.labels import what_retraining_gets
from wood_monitor.console import charts
from wood_monitor.console.guard import HEADERS
from wood_monitor.messages import TITLES
from wood_monitor.model.inputs.images import as_jpeg
from wood_monitor.sources.observation import as_datetime
from wood_monitor.text import printable

Item = TypeVar("Item")
Why = Annotated[str, Form(max_length=1000)]
PageNumber = Annotated[int, Query(alias="page", ge=1)]


@dataclass(frozen=True)
class Page(Generic[Item]):
    """One page of a list, which has `total` items on `count` pages."""

    items: Sequence[Item]
    number: int
    count: int
    total: int

    @classmethod
    def of(cls, items: Sequence[Item], number: int, size: int) -> Self:
        """A number past the end gives the last page, since lists shrink."""
        number = min(number, count := max(math.ceil(len(items) / size), 1))
        return cls(items[(number - 1) * size : number * size], number, count, len(items))


def page(
    template: str, status: int = HTTPStatus.OK, headers: Mapping[str, str] | None = None, **values: object
) -> Response:
    """Render a template as an HTML response with the security headers."""
    html = _templates.get_template(template).render(values, now=datetime.now(UTC))
    return Response(html, status, {**HEADERS, **(headers or {})}, "text/html")


def picture(jpeg: bytes) -> Response:
    """A JPEG response with the security headers."""
    return Response(jpeg, headers=HEADERS, media_type="image/jpeg")


def redirect(path: str, /, **query: object) -> Response:
    """Answer a form by sending the browser to a page."""
    return RedirectResponse(link(path, **query), HTTPStatus.SEE_OTHER)


def link(path: str, /, **query: object) -> str:
    """Build a URL from the query's values that are not None.

    It is relative, so that a proxy may serve the console under any path.
    """
    return f"./{path}?{urlencode({name: value for name, value in query.items() if value is not None})}".rstrip("?")


def _span(length: timedelta) -> str:
    seconds = max(length.total_seconds(), 0)
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("wood_monitor.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "charts": charts, "with_heat": with_heat, "titles": TITLES, "root": "./"}
_templates.filters |= {
    "printable": printable,
    "span": _span,
    "datetime": as_datetime,
    "what_retraining_gets": what_retraining_gets,
    "utc": lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    "inline": lambda image: f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(image)).decode()}",
    "number": lambda value, form: "\N{EN DASH}" if value is None else format(value, form),
}

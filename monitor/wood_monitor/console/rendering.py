"""From values to responses. Whatever a template is given stays text."""

import base64
import io
from collections.abc import Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import urlencode

import jinja2
from fastapi import Response
from PIL import Image

from wood_monitor.commands.drawing import with_heat
from wood_monitor.console import charts
from wood_monitor.console.guard import HEADERS
from wood_monitor.text import printable


def page(
    template: str, status: int = HTTPStatus.OK, headers: Mapping[str, str] | None = None, **values: object
) -> Response:
    """Render a template as an HTML response with the security headers."""
    html = _templates.get_template(template).render(values, now=datetime.now(UTC))
    return Response(html, status, {**HEADERS, **(headers or {})}, "text/html")


def picture(image: Image.Image) -> Response:
    """Encode an image as a JPEG response with the security headers."""
    return Response(_jpeg(image), headers=HEADERS, media_type="image/jpeg")


def link(path: str, /, **query: object) -> str:
    """Build a URL from the query's values that are not None.

    It is relative, so that a proxy may serve the console under any path.
    """
    return f"./{path}?{urlencode({name: value for name, value in query.items() if value is not None})}".rstrip("?")


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


def _ago(time: datetime) -> str:
    seconds = max((datetime.now(UTC) - time).total_seconds(), 0)
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("wood_monitor.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "charts": charts, "with_heat": with_heat}
_templates.filters |= {
    "printable": printable,
    "ago": _ago,
    "utc": lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    "inline": lambda image: f"data:image/jpeg;base64,{base64.b64encode(_jpeg(image)).decode()}",
    "number": lambda value, form: "\N{EN DASH}" if value is None else format(value, form),
}

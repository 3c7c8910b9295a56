"""Offline HTML reports. Every value from a user is escaped."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from vitrail import text
from vitrail.files import Json, write_if_changed

if TYPE_CHECKING:
    from jinja2 import Environment
    from markupsafe import Markup

REPORT = "report.html"
TEMPLATES = Path(__file__).with_name("templates")


def write_report(path: Path, page: str, context: Json) -> None:
    write_if_changed(path, render(page, context).encode())


def render(page: str, context: Json) -> str:
    return _environment().get_template(f"{page}.html").render(context)


def _coded(message: str) -> "Markup":
    """Messages are written for the terminal, with names and values in backticks."""
    from markupsafe import Markup, escape

    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


@cache
def _environment() -> "Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for helper in (text.counted, text.interval, text.metric_name):
        environment.globals[helper.__name__] = helper
    environment.filters["coded"] = _coded
    return environment

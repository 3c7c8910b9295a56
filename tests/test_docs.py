"""What the docs say about the code, and where their links lead."""

import re
import runpy

import pytest
from helpers import CHECKOUT

from vitrail.kinds import KINDS
from vitrail.problem.documents import Section
from vitrail.records.design import MODELS

DOCS = CHECKOUT / "docs"
PAGES = sorted([*CHECKOUT.glob("*.md"), *DOCS.rglob("*.md")])


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(DOCS / "reference.py")


def test_the_reference_is_what_the_types_give(reference):
    written = (DOCS / "configuration.md").read_text()
    assert written == reference["page"](), "Run `python docs/reference.py`."


class Sloppy(Section):
    told: int = 3
    """It is described."""
    untold: int = 4


def test_a_key_needs_a_description(reference):
    rows = reference["rows"](Sloppy, "sloppy")
    assert next(rows) == ["`told`", "whole number", "`3`", "It is described."]
    with pytest.raises(ValueError, match=r"sloppy\.untold has no description"):
        next(rows)


def test_every_preset_is_among_the_named_models():
    rows = re.findall(r"(?m)^\|.*?\| \[(.+?)\].*?\|(.*?)\|", (DOCS / "named-models.md").read_text())
    listed = {(kind, name) for kind, cell in rows for name in re.findall("`(.+?)`", cell)}
    presets = {("records", name) for name in MODELS} | {
        (name, preset)
        for name, kind in KINDS.items()
        for preset in (*(kind.designs or ()), *getattr(kind, "presets", ()))
    }
    assert presets - listed == set()


def prose(page):
    return re.sub(r"(?ms)^ *```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall("(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each as its text, its file and its anchor."""
    for link in re.findall(r'(?:\]\(|<img src=")([^)"\s]+)', prose(page)):
        path, _, anchor = link.partition("#")
        if "://" not in path:
            yield link, (page.parent / path).resolve() if path else page, anchor


def test_links_lead_somewhere():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []

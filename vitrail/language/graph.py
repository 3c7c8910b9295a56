"""The knowledge graph in a vocabulary's `definition`, `site`, `is_a` and `related`."""

from collections.abc import Iterator, Sequence

from vitrail.files import Json

_RELATIONS = {"is_a": "is a kind of", "related": "is seen with"}


def links_between(findings: Json, names: Sequence[str]) -> list[list[bool]]:
    """Two findings are linked if they share a site or a parent, or if one names the other."""
    entries = [findings.get(name, {}) for name in names]
    marks = [
        {name, *own.get("is_a", ()), *filter(None, [own.get("site")])}
        for name, own in zip(names, entries, strict=True)
    ]
    related = [set(own.get("related", ())) for own in entries]
    return [
        [
            bool(marks[a] & marks[b] or marks[a] & related[b] or marks[b] & related[a])
            for b in range(len(names))
        ]
        for a in range(len(names))
    ]


def pairs_in(findings: Json) -> Iterator[tuple[str, str]]:
    """Texts that belong together: a name and its definition, or a triple's start and its end."""
    for name, own in findings.items():
        if definition := own.get("definition"):
            yield name, definition
        if site := own.get("site"):
            yield f"{name} is found in", site
        for key, relation in _RELATIONS.items():
            yield from ((f"{name} {relation}", other) for other in own.get(key, ()))

"""What a code's name says: its vocabulary, and what lies above it. `ICD10CM/I21.4` is typical."""

import re
from collections.abc import Callable, Iterable, Mapping

from vitrail.text import column_key

_SEPARATOR = re.compile(r"/+|:+")
_ATC_LEVELS = (5, 4, 3, 1)
_MOST_LEVELS = 8


def vocabulary_of(code: str) -> str:
    """Empty for a code without one, such as `HR`."""
    first, *rest = _SEPARATOR.split(code, maxsplit=1)
    return first if rest else ""


def ancestors_of(code: str, parents: Mapping[str, str] = {}) -> list[str]:
    """From the nearest up. Where `parents` is silent, they follow from the name."""
    found = [code]
    while len(found) <= _MOST_LEVELS:
        parent = parents.get(found[-1]) or _parent(found[-1])
        if not parent or parent in found:
            break
        found.append(parent)
    return found[1:]


def line_of(code: str, parents: Mapping[str, str]) -> list[str]:
    return [code, *ancestors_of(code, parents)]


def _parent(code: str) -> str:
    if not (marks := list(_SEPARATOR.finditer(code))):
        return ""
    above, last = code[: marks[-1].end()], code[marks[-1].end() :]
    system, bare = column_key(above), last.replace(".", "")
    if re.fullmatch(r"[A-Za-z]?\d[\w.]*|\d[\w.]*", last) and re.search(r"icd|atc", system):
        levels = _ATC_LEVELS if "atc" in system else (3, 1)
        if length := next((n for n in levels if n < len(bare)), 0):
            return above + bare[:length]
    return code[: marks[-1].start()]


def under(names: Iterable[str], parents: Mapping[str, str]) -> Callable[[str], bool]:
    """A test of whether one of `names` is a code or lies above it."""
    keys = set(map(code_key, names))
    prefixes = tuple(key for key in keys if "icd" in key.rpartition("/")[0])

    def test(code: str) -> bool:
        line = list(map(code_key, line_of(code, parents)))
        return not keys.isdisjoint(line) or line[0].startswith(prefixes)

    return test


def is_birth(code: str) -> bool:
    return column_key(code) in ("birth", "medsbirth", "birthdate", "dob")


def is_discharge(code: str) -> bool:
    return column_key(vocabulary_of(code) or code) in ("discharge", "hospitaldischarge")


def is_admission(code: str) -> bool:
    return column_key(vocabulary_of(code) or code) in ("admission", "hospitaladmission")


def code_key(code: str) -> str:
    """Equal for spellings of one code: `ICD10/I21.4` and `icd10//I214`."""
    key = _SEPARATOR.sub("/", code.casefold()).rstrip("/")
    return key.replace(".", "") if "icd" in key else key

"""A vocabulary of findings, with its knowledge graph, typed."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

import vitrail.language
from vitrail.files import Json
from vitrail.language.terms import slots_of
from vitrail.problem.documents import Section, listed, load_document
from vitrail.problem.values import Text, Texts, one_of
from vitrail.text import did_you_mean, fold

BUILT_IN = ("chest", "skin")
_MOST_FINDINGS = 5000


def _is_a_term(term: str) -> str:
    choices = [own for part in term.split() if {"|", "*"} & set(part) for own in part.split("|")]
    if not slots_of(term) or not all(re.fullmatch(r"[^\W\d_]+\*?|\d+", own) for own in choices):
        raise ValueError(
            f"expected words, with `|` between single words and `*` at a word's end, found "
            f"`{term}`. Write each phrase as a term of its own."
        )
    return term


def _is_a_name(name: str) -> str:
    if {"|", "*"} & set(name):
        raise ValueError(
            f"expected a name without `|` or `*`, found `{name}`. Those go in `terms`."
        )
    return _is_a_term(name)


_Terms = Annotated[list[Annotated[Text, AfterValidator(_is_a_term)]], BeforeValidator(listed)]


class Entry(Section):
    terms: _Terms = []
    """Ways to name it, besides its name. `a|b` is either word, `a*` has any ending, and `...`
    passes over up to five words."""
    normal: _Terms = []
    """Terms that say it is absent: `heart ... normal`."""
    unless: _Terms = []
    """Terms in which a match means something else: `pericardial effusion`."""
    definition: str = ""
    """What it is, for the knowledge graph of KAD and KiUT."""
    site: str = ""
    """Where it lies, for that graph."""
    is_a: Texts = []
    """Its parents. A parent that is a finding is present with it."""
    related: Texts = []
    """Its other neighbours in that graph."""


class Vocabulary(Section):
    extends: Annotated[str, one_of(*BUILT_IN)] | None = None
    """The built-in vocabulary to start from. Without one, it starts from nothing."""
    findings: dict[
        Annotated[Text, AfterValidator(_is_a_name)],
        Annotated[Entry, BeforeValidator(lambda entry: entry or {})],
    ] = Field(default={}, max_length=_MOST_FINDINGS)
    """Further findings. One with the name of a built-in finding replaces that."""
    without: Texts = []
    """Built-in findings to leave out."""
    offensive: _Terms = []
    """Further terms for the [screen](drafts.md#the-screen)."""

    @model_validator(mode="after")
    def _leaves_out_what_it_has(self) -> Self:
        inherited = self._inherited
        for name in self.without:
            if fold(name) not in map(fold, inherited):
                raise ValueError(
                    f"without: expected findings of `extends`, found `{name}`."
                    f"{did_you_mean(name, inherited) or ' Remove it.'}"
                )
        return self

    @property
    def _inherited(self) -> Json:
        return _built_in(self.extends) if self.extends else {}

    @property
    def whole(self) -> Json:
        """As it travels in a kind. An entry of its own replaces the one that it extends."""
        dropped = set(map(fold, [*self.without, *self.findings]))
        findings = {k: own for k, own in self._inherited.items() if fold(k) not in dropped}
        findings |= {k: own.model_dump(exclude_defaults=True) for k, own in self.findings.items()}
        return {"findings": findings, "offensive": self.offensive}


def named_or_given(value: Any) -> Any:
    return {"extends": value} if isinstance(value, str) else value


@cache
def _built_in(name: str) -> Json:
    path = Path(vitrail.language.__file__).with_name("vocabularies") / f"{name}.yaml"
    return dict(load_document(path, Vocabulary).whole["findings"])

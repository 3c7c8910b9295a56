"""A model drafts each image's report, and is judged on the findings in it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.files import Json, write_csv
from vitrail.kinds.base import Goals, Kind, TargetRules
from vitrail.kinds.extracted import LEAST_CASES, Extracted, reports_in
from vitrail.kinds.report.scored import ScoredReports, outcomes_of
from vitrail.language.cues import ABSENT, PRESENT
from vitrail.language.design import WRITINGS
from vitrail.language.extraction import Fact, Facts, extractor_of
from vitrail.language.overlap import TERMS, overlap
from vitrail.language.screening import DRAFT, Screen
from vitrail.stats.scored import Codes, Flags

NORMAL, SHUFFLED = "one normal report for all", "the images shuffled"
_UNSUPPORTED, _LIKELY = 0.2, 0.8  # as the classifier's calibrated probabilities
_WITHHELD = "No draft: the image is unlike those that the model was built on."
_OPENING = rf"^(?:{re.escape(DRAFT)}(?: \[Check: [^\]]*\])?|{re.escape(_WITHHELD)})"


@lru_cache(maxsize=200_000)
def _read(target: str) -> tuple[str, Facts]:
    own = json.loads(target or "[]")
    if isinstance(own, list):  # a prediction
        return "", dict.fromkeys(own, Fact(PRESENT))
    return own["text"], {name: Fact(*fact) for name, fact in own["facts"].items()}


@dataclass(frozen=True)
class Report(Extracted):
    """A target has a report's `text` and its `facts`. The scores are those of a classifier beside
    the writer, which the draft is screened against. A prediction lists the draft's findings.
    """

    name, form, design, portable = "report", "", "writing", False
    designs = WRITINGS
    studies = ("presets", "models", "methods", "groups")
    own_keys: ClassVar[tuple[str, ...]] = ("options",)
    unused_keys: ClassVar[tuple[str, ...]] = (
        *Extracted.unused_keys,
        *("label", "operating_point", "coverage", "token_drop"),
    )
    metrics: ClassVar[tuple[str, ...]] = (
        "f1",
        "missed",
        "invented",
        "bleu",
        "rouge_l",
        "wrong_side",
    )
    foretold: ClassVar[tuple[str, ...]] = ()
    follows_prevalence: ClassVar[tuple[str, ...]] = ("f1",)
    tripwires: ClassVar[dict[str, dict[str, float]]] = {"stress": {"f1": 0.1}}
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"f1": 0.5},
        "group_floor": {"f1": 0.4},
        "lead": {"f1": 0.05},
        "non_inferiority": {"f1": 0.02},
        "fairness": {"missed": 0.1, "invented": 0.05},
        "ceiling": {"missed": 0.5, "invented": 0.1, "wrong_side": 0.2},
    }
    undecided = True

    sided: bool = False  # its reports say on which side findings lie

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        kind = super().fit(targets, rules)
        return replace(
            kind, sided=bool(kind.sides(targets).any(axis=2).sum(axis=0).max() >= LEAST_CASES)
        )

    def sides(self, targets: pd.Series) -> Flags:
        """(cases, classes, 2): whether it is said to be on the left, and on the right."""
        facts = (_read(target)[1] for target in targets.tolist())
        named = np.array(
            [[own.get(name, Fact(ABSENT)).side for name in self.classes] for own in facts]
        )
        return np.stack([np.isin(named, [side, "both"]) for side in ("left", "right")], axis=2)

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        extract = extractor_of(rules.vocabulary)

        def target(text: str) -> str:
            facts = {k: own for k, own in sorted(extract(text).items()) if own.status != ABSENT}
            return text and json.dumps({"text": text, "facts": facts})

        return cells.map({text: target(text) for text in cells.unique()})

    def members(self, target: str) -> list[str]:
        return [name for name, fact in _read(target)[1].items() if fact.status == PRESENT]

    def in_words(self, target: str) -> str:
        return _read(target)[0]

    def result_in_words(self, result: Json) -> str:
        return str(result["draft"])

    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        return self

    def drafted(self, results: pd.DataFrame, drafts: Sequence[tuple[str, bool]]) -> pd.DataFrame:
        """The classifier's results, with each case's draft and whether that came to an end."""
        screen, scores = Screen(self.vocabulary), self.scores_in(results)
        supported = (scores >= _UNSUPPORTED) | self.decide(scores)
        screened = [
            screen(
                text,
                list(compress(self.classes, own)),
                list(compress(self.classes, likely)),
                whole,
            )
            for (text, whole), own, likely in zip(drafts, supported, scores >= _LIKELY, strict=True)
        ]
        return results.assign(
            prediction=[json.dumps(own.findings) for own in screened],
            draft=[own.text for own in screened],
            flags=["|".join(own.flags) for own in screened],
            notes=["|".join(own.notes) for own in screened],
            possible=self.spelt(supported, "|".join),
            abstain=[bool(own.flags) for own in screened],
        )

    def revised(self, results: pd.DataFrame) -> pd.DataFrame:
        return results

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredReports:  # type: ignore[override]
        extract, drafts = extractor_of(self.vocabulary), results.draft.tolist()
        references = list(map(_read, targets.tolist()))
        pairs = list(zip(drafts, references, strict=True))
        facts = {draft: extract(draft) for draft in set(drafts)}
        return ScoredReports(
            tuple(self.classes),
            outcomes_of(self.classes, [(facts[draft], own) for draft, (_, own) in pairs]),
            np.array([overlap(draft, text) for draft, (text, _) in pairs], float).reshape(
                -1, TERMS
            ),
            self.sided,
        )

    def controls(self, results: pd.DataFrame, targets: pd.Series) -> dict[str, pd.DataFrame]:
        """A draft depends on its image alone, so to shuffle the drafts is to shuffle the images."""
        normal = pd.Series([text for text, facts in map(_read, targets.tolist()) if not facts])
        order = np.random.default_rng(0).permutation(len(results))
        donors = np.roll(order, 1)[order.argsort()]
        return {
            NORMAL: results.assign(draft=next(iter(normal.mode()), "No acute abnormality.")),
            SHUFFLED: results.iloc[donors],
        }

    @classmethod
    def read_results(
        cls, table: pd.DataFrame, targets: pd.Series, rules: TargetRules, threshold: float | None
    ) -> tuple[Self, pd.DataFrame]:
        if "prediction" not in table or threshold is not None:
            raise InputError(
                f"{table.attrs['source']}: expected the generated reports in a column "
                "`prediction`, and no --threshold. Add the one, or remove the other."
            )
        drafts = reports_in(
            table.prediction.map(lambda own: re.sub(_OPENING, "", own)), rules.vocabulary
        )
        return cls.fit(targets, rules), pd.DataFrame({"draft": drafts, "prediction": "[]"})

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        """Only its facts are kept, since the log must hold no patient's text."""
        targets = super().read_later_targets(cells, rules)
        return targets.map(lambda own: own and json.dumps(json.loads(own) | {"text": ""}))

    def comparable(self, other: Kind) -> bool:
        """Any draft can be read for any finding."""
        return other.name == self.name

    def curves(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        return {}

    def goals_met(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        return {}

    def estimated(self, results: pd.DataFrame) -> float | None:
        return None

    def answer(self, result: Json) -> Json:
        flags, notes = (list(filter(None, result[k].split("|"))) for k in ("flags", "notes"))
        check = f" [Check: {'; '.join(flags + notes)}.]" * bool(flags or notes)
        draft = {"draft": f"{DRAFT}{check} {result['draft']}", "flags": flags}
        withheld = {"draft": _WITHHELD, "flags": [], "prediction": "", "abstain": True}
        return super().answer(result) | (withheld if result["unfamiliar"] else draft)

    def told(self, results: pd.DataFrame) -> pd.DataFrame:
        answers = pd.DataFrame(map(self.answer, results.to_dict("records")), results.index)
        own = answers[["prediction", "draft"]].assign(flags=answers["flags"].map("|".join))
        rest = results.drop(columns=[*own, "notes", "possible"]).assign(abstain=answers.abstain)
        return own.join(rest)

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        (table := self.told(results)).insert(0, "input", inputs)
        write_csv(out, table)

    def remarks(self, results: pd.DataFrame) -> list[str]:
        remarks = super().remarks(results)[1:]
        if "flags" in results:
            remarks.append(f"The screen flagged {results.abstain.mean():.0%} of the drafts.")
        return [
            "Findings were machine-extracted from drafts and reports. What the vocabulary lacks is "
            "not judged.",
            *remarks,
        ]

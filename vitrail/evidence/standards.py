"""Where a pack has what four frameworks ask about, and what it lacks."""

from dataclasses import dataclass

from vitrail.files import Json

FRAMEWORKS = ("FDA GMLP (2021)", "EU AI Act, Annex IV", "TRIPOD+AI", "CLAIM 2024")
_CARD, _SHEET, _CHAIN = "model-card.html", "datasheet.html", "lineage.html"


@dataclass(frozen=True)
class Topic:
    name: str
    items: tuple[str, str, str, str]  # in each of `FRAMEWORKS`
    files: tuple[str, ...]
    lacks: dict[str, object]  # each thing that is needed, and whether it is there

    @property
    def missing(self) -> list[str]:
        return [what for what, there in self.lacks.items() if not there]


def topics(chain: Json, stated: Json, details: Json, looks: int) -> list[Topic]:
    """`stated` is params.yaml's datasheet, and `details` are the evaluation's."""
    problem, judged = chain["problem"], chain["judgement"]

    def said(*keys: str) -> dict[str, object]:
        return {f"datasheet.{key}": stated[key] for key in keys}

    approved = any(
        own["event"] in ("promoted", "approved")
        and own["version"] == chain["version"]
        and not own.get("automatic")
        for own in chain["decisions"]
    )
    return [
        Topic(
            "Intended use and limits",
            ("6, 9", "1", "3b, 26", "3, 40"),
            (_CARD,),
            {f"problem.{k}": problem[k] for k in ("intended_use", "limits")},
        ),
        Topic(
            "Origin of the data, and exclusions",
            ("3", "2d", "5-7, 11, 20a", "7-13, 35"),
            (_SHEET, "case-flow.svg"),
            said("source", "collection", "licence"),
        ),
        Topic("Source of the labels", ("5", "2d", "8", "14-18"), (_SHEET,), said("labelling")),
        Topic(
            "Representation and bias",
            ("3", "2d", "14, 20b", "36"),
            (_SHEET,),
            {"data.attributes": chain["settings"]["data"]["attributes"]},
        ),
        Topic(
            "Independent test",
            ("4", "2g", "10, 12a", "19-21, 33"),
            (_CARD, _CHAIN),
            {"an external test set": details["external"]},
        ),
        Topic("How it was built", ("2", "2a-c", "12c, 22", "22-26"), (_CHAIN, "bom.cdx.json"), {}),
        Topic(
            "Performance by group",
            ("8", "3, 4", "15, 23", "28, 29, 37-39"),
            (_CARD,),
            {"a fairness gate": judged["policy"]["fairness"] and judged["policy"]["attributes"]},
        ),
        Topic(
            "Robustness and security",
            ("2, 8", "2h", "27a", "30"),
            (_CARD, "attestations.intoto.jsonl"),
            {"stress tests": judged["policy"]["stress_cases"]},
        ),
        Topic(
            "Human oversight",
            ("7", "2e", "27b", "31"),
            (_CARD, _CHAIN),
            {"a named person's approval": approved},
        ),
        Topic("Planned changes", ("", "2f, 6", "12f, 24", ""), (_CHAIN, "ledger.jsonl"), {}),
        Topic("Traceability", ("2", "2g", "", ""), ("ledger.jsonl", "accesses.jsonl"), {}),
        Topic(
            "Monitoring", ("10", "9", "", ""), (_CHAIN,), {"a look at its served traffic": looks}
        ),
        Topic(
            "Ethics approval",
            ("", "", "17", ""),
            (_SHEET,) * bool(stated["ethics"]),
            said("ethics"),
        ),
        *(
            Topic(name, items, (), {"only people can supply this": False})
            for name, items in (
                ("Agreement between those who labelled", ("5", "", "8", "18")),
                ("Risk management", ("1", "5", "", "")),
                ("Reader study, with its users", ("7", "", "", "")),
                ("Standards applied, and declaration of conformity", ("", "7, 8", "", "")),
            )
        ),
    ]

"""Score the candidate and its opponent on the test set."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from vitrail.data.bags import one_row_each
from vitrail.data.split import SIDES
from vitrail.data.store import group_column
from vitrail.evidence.aggregates import keep_aggregates
from vitrail.evidence.archive import REFERENCE, RESULTS, Archive, files_in
from vitrail.files import Json, read_record, sha256_file, sha256_json, write_bytes, write_record
from vitrail.imaging.image import Image
from vitrail.models.bundle import Bundle, identity_of
from vitrail.monitoring.features import MEASURES, Sample, all_traits, image_traits
from vitrail.progress import progress
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.project.shelf import published
from vitrail.release.assessment import Tested
from vitrail.release.ledger import read_ledger, record
from vitrail.release.registry import PIN_FORMAT, trained_bundle, version_of
from vitrail.stats.estimates import Engine
from vitrail.stats.evaluation import Evaluation
from vitrail.stats.scored import Scored
from vitrail.steps.card import FORMAT as CARD_FORMAT
from vitrail.steps.card import PICTURES
from vitrail.steps.define import step_config
from vitrail.steps.external import evaluate_elsewhere
from vitrail.steps.prepare import cases_with_sides, open_store
from vitrail.steps.site import evaluate_across
from vitrail.steps.use import open_predictor

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor


def evaluate(project: Project) -> None:
    from vitrail.models.pooled_predictor import PooledPredictor
    from vitrail.models.predictor import images_among, load_predictor
    from vitrail.release.defences import Adversary, tried
    from vitrail.release.probing import Probe
    from vitrail.release.reliance import reliance

    config, store = step_config(project, "evaluate"), open_store(project)
    cases, folder = cases_with_sides(project, store), project.artifact("evaluate")
    test, candidate = (
        store.kind.compose(one_row_each(cases[cases.side == "test"])),
        str(identity_of(trained_bundle(project))),
    )
    predictor = load_predictor(trained_bundle(project), candidate)
    test_set = sha256_json(sorted(zip(test.sources, test.target, test.record, strict=True)))
    digests = read_record(project.external_pin, PIN_FORMAT)["sets"]
    _record_use(project, candidate, {"test_set": test_set, "external": list(digests.values())})
    inputs = store.inputs_of(test)
    results, places = _examine(predictor, inputs, test)
    tested = Tested(predictor.bundle.kind, results, test.target, test.unit)
    opponent = read_record(project.opponent_pin, PIN_FORMAT)["bundle"]
    rival, obstacle = (
        _rival(project, opponent, predictor, inputs, test) if opponent else (None, None)
    )

    groups = pd.DataFrame(
        {name: test[group_column(name)] for name in store.bands}, index=test.index
    )
    attributes, acquisition = groups[store.attributes], groups.drop(columns=store.attributes)
    sources = test.sources.explode().dropna()
    measures = store.arrays.loc[sources, MEASURES].groupby(sources.index).mean().reindex(test.index)
    kind = predictor.bundle.kind
    estimates, details = tested.assess(
        attributes,
        pd.concat(
            [acquisition, _thirds(measures.dropna(axis=1, how="all")), results.filter(["lacks"])],
            axis=1,
        ),
        rival,
    )
    synthetic = store.synthetic
    if trained := predictor.bundle.origin.get("federation"):
        bundles, scored = [trained_bundle(project)], [tested.scored]
        if rival:
            bundles, scored = [*bundles, published(project, opponent)], [*scored, rival]
        estimates, sites = evaluate_across(project, bundles, scored)
        details["federation"] = trained | sites
        synthetic = any(own["synthetic"] for own in sites["tested"].values())

    probe = Probe(predictor, tested, inputs)
    estimates += probe.stress(config["stress_cases"])
    details["explanations"], pictures = probe.explanations(config["explained_cases"])
    elsewhere, counts = evaluate_elsewhere(project, config["external"], predictor)
    details["external"] = {name: own | {"digest": digests[name]} for name, own in counts.items()}
    details |= tested.goals_met() | {"latency": probe.latency(), "test_set": test_set}
    yardsticks = predictor.yardsticks(map(predictor.prepare, inputs))
    details["yardsticks"] = [tested.beside(*own) for own in yardsticks.items()]
    details["further"] = [
        about | {"rows": {k: _levels(own, test.unit) for k, own in about["rows"].items()}}
        for about in predictor.further(map(predictor.prepare, inputs), test)
    ]
    details["reliance"] = list(reliance(predictor, tested, inputs, store.attributes))
    if isinstance(predictor, PooledPredictor):
        sides = {own: one_row_each(cases[cases.side == own]) for own in SIDES}
        more, told = tried(Adversary(predictor, store, sides, tested), config, attributes)
        estimates, details = estimates + more, details | told
    details["about"] = _about(predictor.bundle, cases)

    per_case = test.filter(["case", "patient", "partner", "source", "target"]).join(tested.results)
    write_bytes(folder / "cases.parquet", per_case.to_parquet())
    shown = [
        own
        | {
            "sources": [*test.sources[n], *filter(None, [test.record[n]])],
            "truth": kind.in_words(test.target[n]),
            "decision": kind.result_in_words(dict(per_case.loc[n])),
        }
        for n, own in pictures.items()
    ]
    write_record(folder / PICTURES, CARD_FORMAT, {"pictures": shown})
    seen = [
        (
            image_traits([own] * kind.watches_pixels, images[0])
            if (images := images_among(case))
            else {}
        )
        | (predictor.traits(predictor.prepare(case)) if store.has_records else {})
        for own, case in zip(measures.to_dict("records"), inputs, strict=True)
    ]
    traits = all_traits(seen, places, groups, store.attributes)
    Sample.of(results, traits, test.patient, anonymous=False).save(
        folder / REFERENCE, test.filter(["partner"])
    )
    about_data = store.data_version, synthetic
    evaluation = Evaluation(
        candidate, opponent, obstacle, *about_data, estimates + elsewhere, details
    )
    evaluation.save(folder)
    _record_results(project, evaluation, folder)


def _levels(scored: Scored, patients: pd.Series) -> list[Json]:
    return [own.summary() for own in Engine(scored, patients).overall(["level"])]


def _record_results(project: Project, evaluation: Evaluation, folder: Path) -> None:
    entry = {
        "event": "scored",
        "absent": evaluation.details.get("federation", {}).get("absent", []),
        "version": version_of(read_ledger(project), evaluation.candidate),
        "files": {name: sha256_file(path) for name, path in files_in(folder).items()},
        "aggregates": keep_aggregates(project, evaluation, load_key(project)),
        "archive": Archive(project).keep(
            {RESULTS: folder / "cases.parquet", REFERENCE: folder / REFERENCE}
        ),
    }
    record(project, entry)


def _record_use(project: Project, candidate: str, used: Json) -> None:
    """Before any result exists, with the gates as they stand."""
    policy = step_config(project, "gate")["policy"]
    version = version_of(read_ledger(project), candidate)
    record(project, {"event": "evaluated", "version": version, "policy": policy, **used})


def _examine(
    predictor: "Predictor", inputs: list[list[Any]], test: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    return predictor.examine(
        map(predictor.prepare, progress("scoring", len(inputs), inputs), test.target)
    )


def _rival(
    project: Project,
    identity: str,
    challenger: "Predictor",
    inputs: list[list[Any]],
    test: pd.DataFrame,
) -> tuple[Scored | None, str | None]:
    """The opponent's results, or why there are none."""
    predictor = open_predictor(project, identity)
    opponent, candidate = predictor.bundle, challenger.bundle
    if not candidate.kind.comparable(opponent.kind):
        return None, "it was trained for another kind, other classes or another horizon"
    if opponent.records and (why := opponent.records.shortfall(candidate.records)):
        return None, why
    if (
        opponent.takes_images
        and not all(test.sources)
        and not (opponent.records and any(test.sources))
    ):
        return None, "it needs images that these cases lack"
    if predictor.scale != challenger.scale:
        return None, "its figures are on another scale (data.window)"
    if opponent.decoding != candidate.decoding:
        return (
            None,
            "its images were decoded differently (data.max_side, data.tiles, or another release)",
        )
    if (opponent.stacks, opponent.bag_column) != (candidate.stacks, candidate.bag_column):
        return None, "it takes another sort of case (single images, volumes, or data.bag)"
    if refusal := next(
        filter(
            None,
            (predictor.refusal(own) for case in inputs for own in case if isinstance(own, Image)),
        ),
        None,
    ):
        return None, f"an image {refusal}"
    return candidate.kind.scored(_examine(predictor, inputs, test)[0], test.target), None


def _thirds(measures: pd.DataFrame) -> pd.DataFrame:
    thirds = (measures.rank(pct=True) * 3 - 1e-9).fillna(1).astype(int).add_prefix("image ")
    return thirds.map(
        ["in the lowest third", "in the middle third", "in the highest third"].__getitem__
    )


def _about(bundle: Bundle, cases: pd.DataFrame) -> Json:
    by_side = {side: cases[cases.side == side] for side in SIDES}
    return {
        "backbone": bundle.backbone,
        "size": bundle.preprocessing["size"],
        "records": bundle.records
        and {k: getattr(bundle.records, k) for k in ("events", "inputs", "until", "start")},
        "sides": {
            k: {"cases": len(own), "patients": own.unit.nunique()} for k, own in by_side.items()
        },
        "synthesised": int((by_side["train"].synthesised != "").sum()),
        "left_out": cases.excluded[cases.side == ""].value_counts().to_dict(),
    }

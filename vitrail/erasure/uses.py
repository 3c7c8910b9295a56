"""Which data versions, models and predictions used a person."""

import json

import pandas as pd

from vitrail.erasure.places import Places
from vitrail.erasure.traces import Traces
from vitrail.evidence.difference import cases_of
from vitrail.files import Json
from vitrail.kinds import restore_kind
from vitrail.monitoring.log import iso_time


def uses_of(places: Places, traces: Traces) -> Json:
    ledger, archive = places.ledger, places.archive
    by_data: dict[str, Json] = {}
    models = []
    for version in sorted(ledger.kept):
        entry = ledger.models[version]
        digest = ledger.listing_now(entry["archive"])
        listing = dict(places.archived[digest].files)
        key = f"{listing['ingest/cases.parquet']} {listing['split/split.parquet']}"
        if key not in by_data:
            cases = cases_of(archive, listing)
            own = cases[traces.rows(cases)].sort_values("source")
            kind = restore_kind(
                json.loads(archive.path(listing["ingest/store.json"]).read_bytes())["kind"]
            )
            rows = [
                {
                    "source": row.source or row.record,
                    "label": kind.in_words(row.target),
                    "side": row.side,
                    "left_out": row.excluded,
                    "groups": groups,
                }
                for row, groups in zip(own.itertuples(), _groups(own), strict=True)
            ]
            by_data[key] = {"data_version": entry["data_version"], "cases": rows, "models": []}
        if sides := sorted({case["side"] for case in by_data[key]["cases"]} - {""}):
            models.append(
                {"version": version, "sides": sides, "champion": version == ledger.champion}
            )
        by_data[key]["models"].append(version)
    logged = places.log.of_patient(traces.patient, traces.keyed_sources)
    versions = [own for own in by_data.values() if own["cases"]]
    known = {own["data_version"] for own in versions}
    return {
        "data_versions": versions
        + [
            {"data_version": own, "cases": None, "models": []}
            for own in sorted(traces.data_versions - known)
        ],
        "models": models,
        "predictions": [
            {
                "id": row["id"],
                "model": row["model"],
                "role": row["role"],
                "time": iso_time(row["time"]),
            }
            for row in logged
        ],
        "namesakes": len(traces.namesakes),
    }


def _groups(cases: pd.DataFrame) -> list[Json]:
    groups = cases.filter(regex="^group:").rename(columns=lambda name: name.partition(":")[2])
    return [dict(zip(groups, row, strict=True)) for row in groups.to_numpy()]

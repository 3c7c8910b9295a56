"""Make an evidence pack: one zip that an auditor can read and check anywhere."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable
from datetime import UTC, datetime

from vitrail.errors import InputError
from vitrail.evidence import attestations, rules, standards
from vitrail.evidence.aggregates import judge_again, load_aggregates
from vitrail.evidence.bom import bill_of_materials
from vitrail.evidence.lineage import chain_of
from vitrail.evidence.telling import page_of
from vitrail.files import Json, json_bytes
from vitrail.monitoring.log import PredictionLog
from vitrail.problem.config import load_config
from vitrail.project.chain import ACCESSES, LEDGER
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.project.records import Records
from vitrail.release.ledger import Ledger
from vitrail.release.standing import standing_of
from vitrail.reports import render
from vitrail.reports.model import card_context, card_page

FORMAT = 1
MANIFEST, PUBLIC_KEY = "manifest.intoto.json", "key.pub"


def _lines(items: Iterable[Json]) -> bytes:
    return "".join(f"{json.dumps(item)}\n" for item in items).encode()


def make_pack(project: Project, ledger: Ledger, version: int) -> bytes:
    if (judged := ledger.grounds_of(version)) is None:
        raise InputError(f"Version {version} has not been judged. Run `vitrail gate` first.")
    records, key = Records.of(project), load_key(project)
    chain, evaluation = chain_of(ledger, records, version), load_aggregates(records, judged)
    stated, judgement = (
        load_config(project.params).datasheet.model_dump(),
        judge_again(evaluation, judged),
    )
    with PredictionLog(project) as log:
        looks = sum(look["model"] == version for look in log.looks())
    context = card_context(evaluation, judgement, chain["problem"]) | {"version": version}
    standing = standing_of(ledger, key, version, judgement, judged["evidence"], evaluation.details)
    about = {
        "format": FORMAT,
        "version": version,
        "champion": ledger.champion,
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
        "ledger": ledger.head,
    }
    shown = (
        chain
        | about
        | {"stated": stated, "data_version": chain["data"]["version"], "key": key.signer.public}
    )
    topics = standards.topics(chain, stated, evaluation.details, looks)
    pages = {
        "index.html": render(
            "pack",
            shown
            | {
                "topics": topics,
                "frameworks": standards.FRAMEWORKS,
                "links": page_of([chain])["models"][0]["links"],
            },
        ),
        "model-card.html": render("model", card_page(context, stated, standing)),
        "datasheet.html": render("pack_datasheet", shown),
        "lineage.html": render("lineage", page_of([chain])),
        "case-flow.svg": render("case_flow", shown),
        PUBLIC_KEY: f"{key.signer.public}\n",
    }
    files = {name: text.encode() for name, text in pages.items()} | {
        "lineage.json": json_bytes(chain),
        "bom.cdx.json": json_bytes(bill_of_materials(chain)),
        "attestations.intoto.jsonl": _lines(attestations.attest(key.signer, chain)),
        # A server may add an entry meanwhile.
        "ledger.jsonl": _lines(
            row._asdict() for row in LEDGER.stored(project)[0][: len(ledger.entries)]
        ),
        "accesses.jsonl": _lines(row._asdict() for row in ACCESSES.stored(project)[0]),
    }
    for own in rules.versions_at_stake(ledger, version):
        files |= {
            f"records/{d}": records.content(d) for d in rules.records_of(ledger, records, own)
        }
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    files[MANIFEST] = json_bytes(
        attestations.envelope(key.signer, digests, attestations.PACK, about)
    )
    with zipfile.ZipFile(
        packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=3
    ) as pack:
        for name, content in files.items():
            pack.writestr(name, content)
    return packed.getvalue()

"""Check an evidence pack, with no project at hand."""

import hashlib
import json
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from vitrail.errors import InputError
from vitrail.evidence import attestations, rules
from vitrail.evidence.pack import FORMAT, MANIFEST, PUBLIC_KEY
from vitrail.evidence.rules import Report
from vitrail.files import Json, check_format
from vitrail.project.chain import ACCESSES, LEDGER, Row
from vitrail.project.records import Records

MAX_BYTES = 8 << 30  # unpacked
_LARGEST_FILE = 1 << 30


def open_pack(source: Path | BinaryIO) -> zipfile.ZipFile:
    try:
        pack = zipfile.ZipFile(source)
    except (OSError, zipfile.BadZipFile):
        raise InputError(
            f"{source}: expected a zip file made by `vitrail export`, found none, or one that is "
            "cut off. Check the path, or get it again."
        ) from None
    sizes = [part.file_size for part in pack.infolist()]
    if sum(sizes) > MAX_BYTES or max(sizes, default=0) > _LARGEST_FILE:
        raise InputError(f"{source}: over the limit of 8 GiB unpacked, or of 1 GiB in one file.")
    return pack


def rows_in(pack: zipfile.ZipFile, name: str) -> list[Row]:
    return [Row(**json.loads(line)) for line in pack.read(name).splitlines()]


def records_in(pack: zipfile.ZipFile) -> Records:
    names = set(pack.namelist())
    return Records(lambda d: pack.read(f"records/{d}") if f"records/{d}" in names else None)


def check_pack(pack: zipfile.ZipFile, public: str | None, heads: dict[str, Row]) -> Json:
    report, statement, trusted = Report(), None, public is not None
    with report.checking("the signature on the list of files") as found:
        if absent := {MANIFEST, PUBLIC_KEY} - set(pack.namelist()):
            found.append(f"{min(absent)} is missing from the top of the pack. Zip it as it was.")
        else:
            public = public or pack.read(PUBLIC_KEY).decode().strip()
            statement = attestations.opened(json.loads(pack.read(MANIFEST)), public)
            if not statement or statement["predicateType"] != attestations.PACK:
                found.append(
                    f"{MANIFEST} is not signed by this key: it was changed, or is another's."
                )
    if not trusted:
        report.notes.append(
            "Without --key this shows only that the pack agrees with itself. Anyone can make such "
            "a pack. Get the project's public key by another way."
        )
    about: Json = {"key": public, "authenticated": trusted and not report.problems}
    if report.problems or not statement or not public:
        return report.result() | about
    check_format("The pack", statement["predicate"]["format"], FORMAT)
    with report.checking(f"{len(statement['subject']):,} files") as found:
        found += _changed_files(
            pack, {own["name"]: own["digest"]["sha256"] for own in statement["subject"]}
        )
    with report.checking("the attestations") as found:
        for line in pack.read("attestations.intoto.jsonl").splitlines():
            found += ["An attestation is not signed by this key."] * (
                not attestations.opened(json.loads(line), public)
            )
    with report.checking("where the ledger ends") as found:
        rules.check_chain(report, ACCESSES, rows_in(pack, "accesses.jsonl"), public, {})
        rows, version = rows_in(pack, "ledger.jsonl"), statement["predicate"]["version"]
        if rows[-1].digest != statement["predicate"]["ledger"]:
            found.append("The ledger was cut off: it does not end where the pack's manifest says.")
        if entries := rules.check_chain(report, LEDGER, rows, public, heads):
            ledger, records = rules.check_decisions(report, entries), records_in(pack)
            rules.check_verdicts(report, ledger, records, rules.versions_at_stake(ledger, version))
            about |= {"model": version, "synthetic": ledger.models[version]["synthetic"]}
            about["made"] = statement["predicate"]["made"]
    return report.result() | about


def _changed_files(pack: zipfile.ZipFile, digests: dict[str, str]) -> Iterator[str]:
    names = Counter(name for name in pack.namelist() if not name.endswith("/"))
    for name in sorted({*names, *digests} - {MANIFEST}):
        if name not in names:
            yield f"{name} is missing from the pack."
        elif name not in digests or names[name] > 1:
            yield f"{name} was added to the pack."
        elif hashlib.sha256(pack.read(name)).hexdigest() != digests[name]:
            yield f"{name} was changed or swapped."
    if names[MANIFEST] > 1:
        yield f"A second {MANIFEST} was added to the pack."

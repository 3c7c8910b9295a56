"""Check all that a model rests on, trusting no cache."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from vitrail.data.annotations import read_annotations
from vitrail.data.digests import Cache
from vitrail.data.groups import to_groups
from vitrail.data.inventory import take_inventory
from vitrail.data.manifest import own_manifest, source_paths
from vitrail.data.store import FORMAT as STORE_FORMAT
from vitrail.data.store import group_column
from vitrail.errors import InputError
from vitrail.evidence import copies, rules
from vitrail.evidence.archive import JOB, STORE, Archive
from vitrail.evidence.difference import cases_of, compare_cases
from vitrail.evidence.pack_check import check_pack, open_pack, rows_in
from vitrail.evidence.rules import Report
from vitrail.files import Json, read_record
from vitrail.problem.config import Data, load_config
from vitrail.problem.values import public_key as checked_key
from vitrail.project.access import note_access
from vitrail.project.chain import ACCESSES, LEDGER, Row, read_head
from vitrail.project.key import has_key, load_key, public_key
from vitrail.project.layout import Project
from vitrail.project.records import Records
from vitrail.release.ledger import Ledger
from vitrail.release.policy import looser
from vitrail.release.withdrawn import require_finished
from vitrail.steps.prepare import kept_out
from vitrail.text import counted, some


def given_key(given: str | None) -> str | None:
    """A .pub file, a project.json, or the key itself."""
    if given is None:
        return None
    path = Path(given).expanduser()
    text = (
        given
        if given.lstrip().startswith("ssh-") or not path.is_file()
        else path.read_text("utf-8-sig", "replace")
    )
    try:
        return checked_key(text[text.find("ssh-ed25519") :].replace('"', " "))
    except ValueError:
        raise InputError(
            "--key: expected the project's public key, `ssh-ed25519 …`, or a file that has it, "
            "such as the project's .vitrail/project.json. Found neither."
        ) from None


def _given_head(path: Path | None) -> dict[str, Row]:
    """A copy of .vitrail/ledger.head, or an earlier pack."""
    if path is None or path.suffix.lower() != ".zip":
        return {str(path): read_head(path)} if path else {}
    with open_pack(path) as pack:
        if "ledger.jsonl" not in pack.namelist():
            raise InputError(
                f"--head {path}: expected a pack made by `vitrail export`, found no ledger."
            )
        return {str(path): rows_in(pack, "ledger.jsonl")[-1]}


def verify_pack(path: Path, key: str | None, head: Path | None) -> Json:
    with open_pack(path) as pack:
        return check_pack(pack, given_key(key), _given_head(head))


def verify_project(project: Project, model: str | None, key: str | None, head: Path | None) -> Json:
    if not has_key(project):
        raise InputError("No model has been trained yet. Run `vitrail run`.")
    report, public = Report(), given_key(key) or public_key(project)
    with report.checking("the project's key") as found:
        if public != load_key(project).signer.public:
            found.append(
                "The public key is not that of the project's key: one of them was replaced."
            )
    ledger = _checked_ledger(report, project, public, _given_head(head))
    if ledger is None:
        report.notes.append("With the ledger in doubt, nothing that rests on it was checked.")
        return report.result() | {"key": public, "model": None}
    version = ledger.require_kept(ledger.choose(model))
    note_access(project, "verify", required=False, version=version)
    rules.check_verdicts(
        report, ledger, Records.of(project), rules.versions_at_stake(ledger, version)
    )
    copies.check_model(report, project, ledger, version)
    copies.check_mlflow(report, project, ledger, version)
    copies.check_workspace(report, project, ledger)
    with report.checking("that withdrawals were carried out"):
        require_finished(project, ledger)
    with report.checking("the gates in params.yaml") as found:
        if ledger.champion and (judged := ledger.grounds_of(ledger.champion)):
            found += [
                f"params.yaml has a looser gate than the champion was promoted under: {own}."
                for own in looser(load_config(project.params).policy, judged["policy"])
            ]
    with report.checking(f"version {version}'s source files and their rows") as found:
        found += _source_faults(project, ledger, version)
    if version in ledger.to_retrain:
        report.notes.append(
            f"Version {version} learnt from a patient who has withdrawn. Retrain it."
        )
    return report.result() | {
        "key": public,
        "model": version,
        "synthetic": ledger.models[version]["synthetic"],
    }


def _checked_ledger(
    report: Report, project: Project, public: str, given: dict[str, Row]
) -> Ledger | None:
    entries = None
    for chain, heads in ((ACCESSES, {}), (LEDGER, given)):
        entries, path = None, chain.head_path(project)
        with report.checking(f"where {chain.title.lower()} ends") as found:
            rows, own = chain.stored(project)
            entries = rules.check_chain(
                report, chain, rows, public, heads | ({str(path): own} if own else {})
            )
            found += [f"{path} is missing, so entries may have been cut off."] * bool(
                rows and not own
            )
    return None if entries is None else rules.check_decisions(report, entries)


def _source_faults(project: Project, ledger: Ledger, version: int) -> Iterator[str]:
    """Today's export is read by the settings of then, and compared with the cases in use then."""
    archive, config, key = Archive(project), load_config(project.params), load_key(project)
    listing = archive.trained_on(ledger, version)
    then, job = cases_of(archive, listing), read_record(archive.path(listing[JOB]), 1)
    data = Data.model_validate(
        job["data"]
        | config.data.model_dump(
            include={"manifest", "root", "image", "annotation", "events", "hierarchy"}
        )
    )
    unknown = Cache(project.cache / "none", writable=False)
    inventory = take_inventory(
        own_manifest(data, project.root),
        data,
        data.kind_for(job["kind"]),
        unknown,
        kept_out(project),
    )
    rows, bands = (
        inventory.rows,
        read_record(archive.path(listing[f"{STORE}/store.json"]), STORE_FORMAT)["bands"],
    )
    groups = {
        group_column(c): to_groups(c, inventory.column(c), data.missing, own)
        for c, own in bands.items()
    }
    arrays = pd.read_parquet(archive.path(listing[f"{STORE}/arrays.parquet"]))
    root, kind = source_paths(data, project.root)[1], data.kind_for(job["kind"])
    now = rows.assign(
        target=read_annotations(rows, root, arrays, kind, data.target_rules, then).target,
        case=key.pseudonyms("case", inventory.case_ids()),
        patient=key.pseudonyms("patient", rows.patient),
        **groups,
    )
    removed, _, changed = compare_cases(then[then.side != ""], now.reset_index(drop=True))
    names = pd.Series(
        rows.image.mask(rows.image == "", "row " + rows.index.astype(str)).to_numpy(), now.case
    )
    for column, own in changed.items():
        if own.any():
            files = then.case[own.index[own]].map(names).fillna("a renamed file").tolist()
            what = f"`{column}` was changed in the manifest{' or its file' * bool(data.annotation)}"
            what = "the source file was changed or is missing" if column == "image" else what
            what = "the events or data.inputs were changed" if column == "record" else what
            count = counted(len(files), "case")
            yield f"For {count} of version {version}, {what}: {some(files, 3)}."
    if len(removed):
        yield (
            f"{counted(len(removed), 'case')} of version {version} left the manifest, or lost "
            "consent, with no withdrawal in the ledger."
        )

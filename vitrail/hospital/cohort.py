"""Fetch a cohort by DICOMweb into a folder with a manifest. What is there is not fetched again."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from vitrail.data.decode import read_header
from vitrail.data.tables import find_column, read_table
from vitrail.errors import InputError
from vitrail.files import Json, holds, sha256_json, write_bytes
from vitrail.hospital.dicomweb import Archive, Study
from vitrail.hospital.inbox import is_wanted
from vitrail.problem.deployment import Cohort, Hospital
from vitrail.progress import progress
from vitrail.text import column_key, some

_MARK = b"# Fetched by vitrail. It holds patient data.\n*\n"
_AT_ONCE = 4
_OWN = ("file", "series", "patient", "study", "accession")


def fetch_cohort(
    settings: Hospital,
    cohort: Cohort,
    root: Path,
    by_series: bool,
    has_withdrawn: Callable[[str], bool],
) -> Json:
    """The manifest has a row for each image or series, with its study's labels."""
    folder = cohort.manifest(root).parent
    labels = _read_labels(root / Path(cohort.labels).expanduser()) if cohort.labels else None
    archive = Archive(str(settings.dicomweb))
    if any(folder.glob("*")) and not holds(folder / ".gitignore", _MARK):
        raise InputError(
            f"{folder}: expected a new or empty folder for the cohort, found other files. Change "
            "hospital.cohort.folder in params.yaml."
        )
    studies = list(archive.studies(cohort.query))
    if labels is not None:
        studies = [study for study in studies if _key(study, labels) in labels.index]
    studies = [study for study in studies if not has_withdrawn(study.patient)]
    write_bytes(folder / ".gitignore", _MARK)

    def fetch(study: Study) -> list[Json]:
        return list(_rows(Archive(archive.url), study, folder, settings.only))

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        fetched = progress("fetching studies", len(studies), pool.map(fetch, studies))
        table = pd.DataFrame([row for rows in fetched for row in rows])
    if table.empty:
        raise InputError(
            f"{archive.url}: expected images for the cohort, found none. Check hospital.cohort and "
            "hospital.only in params.yaml."
        )
    new, unfound = int(table.pop("new").sum()), 0
    table = table.sort_values("file").drop_duplicates("series" if by_series else "file")
    if labels is not None:
        unfound = len(labels.index.difference(table[labels.index.name]))
        table = table.drop(columns=table.columns.intersection(labels.columns))
        table = table.join(labels, on=labels.index.name)
    write_bytes(cohort.manifest(root), table.to_parquet(index=False))
    counts = {
        "studies": table.study.nunique(),
        "rows": len(table),
        "new": new,
        "not_found": unfound,
    }
    return counts | {"manifest": str(cohort.manifest(root))}


def _rows(archive: Archive, study: Study, folder: Path, only: Json) -> Iterator[Json]:
    for uids in archive.images(study):
        # Digests, since a server's text must not choose a path.
        series, name = (sha256_json(uids[:parts])[:24] for parts in (2, 3))
        file = f"images/{series}/{name}.dcm"
        if new := not (folder / file).exists():
            if not is_wanted(content := archive.retrieve(uids), only):
                continue
            write_bytes(folder / file, content)
        patient = read_header(folder / file, ["PatientID"])["PatientID"]
        values = (file, f"images/{series}", patient, study.uid, study.accession)
        yield dict(zip(_OWN, values, strict=True)) | {"new": new}


def _key(study: Study, labels: pd.DataFrame) -> str:
    return study.uid if labels.index.name == "study" else study.accession


def _read_labels(path: Path) -> pd.DataFrame:
    """Indexed by `study` or by `accession`."""
    table = read_table(path, ["study", "accession"]).drop_duplicates()
    key = next((name for name in ("study", "accession") if find_column(table, name)), None)
    if key is None:
        raise InputError(
            f"{path}: expected a column `study` or `accession`, found {some(list(table), 12)}. "
            "Rename the one that has StudyInstanceUID or AccessionNumber."
        )
    table = table.rename(columns=lambda c: column_key(c) if column_key(c) in _OWN else c)
    table = table[table[key] != ""].drop(columns=["file", "series"], errors="ignore")
    if (repeated := table[key].duplicated(keep=False)).any():
        raise InputError(
            f"{path}: row {some(table.index[repeated].tolist())}: expected one row for each "
            f"`{key}`, found several that differ. Keep the right one."
        )
    return table.set_index(key)

"""Bring the cohort of params.yaml up to date from the PACS."""

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.project.setup import make_ready
from vitrail.release.ledger import read_ledger
from vitrail.release.withdrawn import withdrawals
from vitrail.text import column_key


def has_cohort(project: Project) -> bool:
    return load_config(project.params).hospital.cohort is not None


def fetch(project: Project) -> Json:
    config = load_config(project.params)
    if (cohort := config.hospital.cohort) is None:
        raise InputError(
            "params.yaml: expected hospital.dicomweb and hospital.cohort, which say what to fetch. "
            "Add them."
        )
    from vitrail.hospital.cohort import fetch_cohort

    by_series = column_key(config.data.image or "") == "{series}"
    make_ready(project)
    note_access(project, "fetch a cohort")
    key, gone = load_key(project), withdrawals(project, read_ledger(project))
    return fetch_cohort(
        config.hospital,
        cohort,
        project.root,
        by_series,
        lambda id_: key.pseudonym("patient", id_) in gone,
    )

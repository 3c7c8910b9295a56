"""Bring the cohort of params.yaml up to date from the PACS."""

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.problem.config import load_config
from vitrail.project.layout import Project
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
    return fetch_cohort(config.hospital, cohort, project.root, by_series)

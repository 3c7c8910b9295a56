"""The source files that a model was built on."""

from vitrail.evidence.archive import Archive
from vitrail.evidence.difference import cases_of
from vitrail.files import Json
from vitrail.project.access import note_access
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.release.withdrawn import require_finished


def source_digests(project: Project, version: int) -> list[Json]:
    ledger, archive = read_ledger(project), Archive(project)
    require_finished(project, ledger)
    note_access(project, "list source digests", required=False, version=version)
    cases = cases_of(archive, archive.trained_on(ledger, version))
    cases = cases.assign(source=cases.source.mask(cases.source == "", cases.record))
    used = cases[cases.side != ""].drop_duplicates("source").sort_values("source")
    return [
        {"sha256": source, "side": side}
        for source, side in zip(used.source, used.side, strict=True)
    ]

"""Published files that neither vitrail nor the user has pinned are pinned at first use."""

from pathlib import Path

from vitrail.files import sha256_file
from vitrail.networks.pins import PINS, WEIGHTS, require_digest
from vitrail.project import database
from vitrail.project.layout import Project


def require_as_first_seen(
    project: Project, advice: str, repository: str, file: str, path: Path, stated: str | None = None
) -> None:
    """A `stated` digest takes the place of any earlier one."""
    key, known = (
        (f"weights of {repository}", PINS.get(repository))
        if file == WEIGHTS
        else (f"{file} of {repository}", None)
    )
    with database.transaction(project) as connection:
        wanted = stated or database.read_setting(connection, key) or known or sha256_file(path)
        require_digest(path, wanted, advice)
        database.write_setting(connection, key, wanted)

"""Keep the lock, config and suites of each finished run, whether or not anyone commits them."""

from datetime import UTC, datetime

from vitrail.files import sha256_json
from vitrail.problem.suites import suite_files
from vitrail.project import database
from vitrail.project.layout import Project


def take_snapshot(project: Project) -> str:
    """Returns the snapshot's digest. An identical one is kept once."""
    paths = [
        project.params,
        project.root / "dvc.yaml",
        project.root / "dvc.lock",
        *sorted(project.artifact("define").glob("*.json")),
        *suite_files(project.suites),
    ]
    # surrogateescape keeps the exact bytes, whatever the file's encoding.
    files = {
        path.relative_to(project.root).as_posix(): path.read_bytes().decode(
            errors="surrogateescape"
        )
        for path in paths
    }
    digest, now = sha256_json(files), datetime.now(UTC).isoformat(timespec="seconds")
    with database.transaction(project) as connection:
        row = {"digest": digest, "time": now, "files": files}
        database.insert_new(connection, database.snapshots, row)
    return digest

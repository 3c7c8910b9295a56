"""Evidence in the project database, named by its SHA-256. It holds no patient's row."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sql

from vitrail.errors import CheckFailed
from vitrail.files import Json, check_format, json_bytes
from vitrail.project import database
from vitrail.project.layout import Project

FORMAT = 1


def keep_bytes(project: Project, content: bytes) -> str:
    digest = hashlib.sha256(content).hexdigest()
    with database.transaction(project) as connection:
        database.insert_new(connection, database.records, {"digest": digest, "content": content})
    return digest


def keep_json(project: Project, record: Json) -> str:
    return keep_bytes(project, json_bytes({"format": FORMAT, "record": record}))


@dataclass(frozen=True)
class Records:
    """Of a project or of a pack. Nothing is given out that does not match its name."""

    find: Callable[[str], bytes | None]

    @classmethod
    def of(cls, project: Project) -> "Records":
        def find(digest: str) -> bytes | None:
            table = database.records
            with database.transaction(project) as connection:
                query = sql.select(sql.cast(table.c.content, sql.LargeBinary))
                content: bytes | None = connection.scalar(query.where(table.c.digest == digest))
                return content

        return cls(find)

    def content(self, digest: str, what: str = "A record") -> bytes:
        content = self.find(digest)
        if content is None or hashlib.sha256(content).hexdigest() != digest:
            found = "is missing" if content is None else "was changed"
            raise CheckFailed(f"{what} {found} (SHA-256 {digest[:12]}). Restore it from a backup.")
        return content

    def json(self, digest: str, what: str = "A record") -> Json:
        kept = json.loads(self.content(digest, what))
        check_format(what, kept["format"], FORMAT)
        return dict(kept["record"])

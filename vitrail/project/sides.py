"""The recorded side of every patient and image that was ever split."""

import sqlalchemy as sql

from vitrail.project import database
from vitrail.project.layout import Project

_BASIS = "split settings"


def recorded_sides(project: Project, basis: str, binding: bool) -> dict[str, str]:
    """Until they are `binding`, sides made on another `basis` are forgotten."""
    with database.transaction(project) as connection:
        if not binding and database.read_setting(connection, _BASIS) != basis:
            connection.execute(database.sides.delete())
            database.write_setting(connection, _BASIS, basis)
        return {row.key: row.side for row in connection.execute(sql.select(database.sides))}


def record_sides(project: Project, new: dict[str, str]) -> None:
    if new:
        with database.transaction(project) as connection:
            rows = [{"key": key, "side": side} for key, side in new.items()]
            connection.execute(database.sides.insert(), rows)

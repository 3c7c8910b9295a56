"""The recorded side of every patient and image that was ever split."""

from collections.abc import Collection

import sqlalchemy as sql

from vitrail.data.split import SIDES
from vitrail.project import database
from vitrail.project.layout import Project

_BASIS = "split settings"


def recorded_sides(project: Project, basis: str, binding: bool) -> dict[str, str]:
    """Until they are `binding`, sides made on another `basis` are forgotten."""
    with database.transaction(project) as connection:
        if not binding and database.read_setting(connection, _BASIS) != basis:
            connection.execute(database.sides.delete())
            database.write_setting(connection, _BASIS, basis)
        return _read(connection)


def read_sides(project: Project) -> dict[str, str]:
    with database.transaction(project) as connection:
        return _read(connection)


def record_sides(project: Project, sides: dict[str, str]) -> None:
    """A side is written once. Only an accepted leak moves one, and only towards training."""
    table = database.sides
    with database.transaction(project) as connection:
        recorded = _read(connection)
        for key in sides.keys() & recorded.keys():
            if SIDES.index(sides[key]) < SIDES.index(recorded[key]):
                connection.execute(table.update().where(table.c.key == key).values(side=sides[key]))
        if new := [{"key": k, "side": side} for k, side in sides.items() if k not in recorded]:
            connection.execute(table.insert(), new)


def forget_sides(project: Project, keys: Collection[str]) -> None:
    with database.transaction(project) as connection:
        connection.execute(database.sides.delete().where(database.sides.c.key.in_(keys)))


def _read(connection: sql.Connection) -> dict[str, str]:
    return {row.key: row.side for row in connection.execute(sql.select(database.sides))}

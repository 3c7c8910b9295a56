"""The order in which groups are listed."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from vitrail.stats.estimates import UNKNOWN
from vitrail.text import DECIMAL, number_in

Item = TypeVar("Item")


def reading_order(group: str) -> tuple[bool, bool, float, str]:
    """Sort key: bands ascending, categories by name, `unknown` last."""
    start = DECIMAL.match(group)
    return group == UNKNOWN, not group.startswith("<"), number_in(start[0]) if start else 0, group


def in_reading_order(
    items: Sequence[Item], group: Callable[[Item], Mapping[str, str]]
) -> list[Item]:
    """By each item's group: the columns as they first come, and their values in order."""
    columns = list(dict.fromkeys(tuple(group(item)) for item in items))

    def place(item: Item) -> tuple[int, list[tuple[bool, bool, float, str]]]:
        return columns.index(tuple(group(item))), [*map(reading_order, group(item).values())]

    return sorted(items, key=place)

"""The PhysioNet 2012 challenge: one file of `Time,Parameter,Value` for each stay."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vitrail.data.events.gathering import ALWAYS, Gathering
from vitrail.errors import InputError

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?Time,Parameter,Value\s+00:00,RecordID,(\d+)\s")
_ROW = r"^(?P<time>\d+:\d\d),(?P<code>[^,]*),(?P<value>[^,]*)$"
_DESCRIPTORS = ["Age", "Gender", "Height", "ICUType"]
_AT_ONCE = 500  # stays


def is_stay(head: bytes) -> bool:
    return _HEADER.match(head) is not None


def add_stays(into: Gathering, files: Iterable[tuple[str, bytes]]) -> None:
    stays: list[tuple[str, str, list[str]]] = []
    for name, content in files:
        if not (found := _HEADER.match(content)):
            raise InputError(
                f"{name}: expected `Time,Parameter,Value` and then a `RecordID`, as in the other "
                "stays. Take the file out."
            )
        stays.append((name, found[1].decode(), content.decode(errors="replace").split()[2:]))
        if len(stays) == _AT_ONCE:
            _add(into, stays)
            stays = []
    _add(into, stays)


def _add(into: Gathering, stays: list[tuple[str, str, list[str]]]) -> None:
    sizes = np.array([len(lines) for _, _, lines in stays], int)
    owners = np.repeat(np.arange(len(stays)), sizes)
    lines = pa.array([line for _, _, own in stays for line in own], pa.string())

    def where(place: int) -> str:
        return f"{stays[owners[place]][0]}: row {place - sizes[: owners[place]].sum() + 3}"

    cells = pc.extract_regex(lines, _ROW)
    if cells.null_count:
        place = pc.index(cells.is_null(), True).as_py()
        raise InputError(f"{where(place)}: expected `HH:MM,name,value`, found `{lines[place]}`.")
    time, code, value = cells.flatten()
    describes = pc.is_in(code, pa.array(_DESCRIPTORS))
    # -1 marks a missing descriptor or weight.
    unknown = pc.and_(pc.equal(value, "-1"), pc.or_(describes, pc.equal(code, "Weight")))
    kept = np.flatnonzero(~np.asarray(unknown))
    table = {
        "patient": pa.array([id_ for _, id_, _ in stays], pa.string()).take(owners),
        "time": pc.if_else(describes, "", time),
        "code": code,
        "value": value,
    }
    into.add({k: own.take(kept) for k, own in table.items()}, lambda n: where(kept[n]), ALWAYS)

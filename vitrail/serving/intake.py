"""From an upload to a case that names nobody."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pandas as pd

from vitrail.data.decode import Unreadable, dicom_keyword, header_of, looks_like_image
from vitrail.data.decode.sources import is_dicom
from vitrail.data.digests import source_digest
from vitrail.data.events.upload import history_of
from vitrail.data.groups import to_groups
from vitrail.data.manifest import DICOM, is_header
from vitrail.data.recording import event_columns
from vitrail.errors import InputError
from vitrail.files import Json, json_bytes
from vitrail.models.bundle import Bundle
from vitrail.problem.config import Config
from vitrail.project.key import Key
from vitrail.serving.reading import read_case
from vitrail.text import column_key

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor

MAX_FIELD = 128  # characters
_IDS = {"patient": "PatientID", "study": "StudyInstanceUID", "accession": "AccessionNumber"}


@dataclass(frozen=True)
class Upload:
    files: Sequence[bytes]
    fields: Mapping[str, str] = field(default_factory=dict)
    heat_map: bool = False
    products: bool = True  # the files that the model makes, if it makes any
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    findings: Sequence[str] = ()  # to score by name
    caller: Mapping[str, str] = field(default_factory=dict)  # who asked, and for what purpose


@dataclass(frozen=True)
class Case:
    prepared: Any
    sources: list[Sequence[bytes]]  # of each image
    traits: Json
    groups: dict[str, str]
    names: Json  # pseudonyms, as the log takes them
    ignored: list[str]  # fields that this model has no use for
    caller: Mapping[str, str]

    def entry(self, results: Json, place: Json) -> Json:
        """For the prediction log."""
        record = {"results": results, "traits": self.traits, "place": place, "groups": self.groups}
        return self.names | {"record": record | {"caller": dict(self.caller)}}


def _field_key(name: str) -> str:
    return column_key(name).removeprefix(DICOM).removeprefix("events:")


def id_headers(config: Config) -> dict[str, str]:
    """The DICOM field that has each id."""
    return _IDS | {"patient": _keyword(config.data.patient) or _IDS["patient"]}


class Intake:
    def __init__(self, config: Config, key: Key) -> None:
        self.key, self.missing = key, tuple(config.data.missing)
        self.headers = {_field_key(k): keyword for k, keyword in config.serve.headers.items()}
        self.id_headers = id_headers(config)

    def identify(self, upload: Upload, columns: Sequence[str] = ()) -> dict[str, str]:
        """The ids and those of `columns` that it has. A field overrides the DICOM header."""
        keywords = self.id_headers | {
            column: keyword
            for column in columns
            if (keyword := self.headers.get(_field_key(column)) or _keyword(column))
        }
        images = list(filter(is_dicom, upload.files))
        header = header_of(images, list(keywords.values())) if images else {}
        cells = {name: header[keyword] for name, keyword in keywords.items() if header.get(keyword)}
        fields = {_field_key(name): value.strip() for name, value in upload.fields.items()}
        for name in (*_IDS, *columns):
            if (own := fields.get(_field_key(name))) is not None:
                cells[name] = own or cells.get(name, "")
        return cells

    def source(self, files: Sequence[bytes]) -> str:
        digest = source_digest(hashlib.sha256(content).hexdigest() for content in files)
        return self.key.pseudonym("source", digest)

    def names(self, upload: Upload) -> Json:
        cells = self.identify(upload)
        names = {role: self.key.pseudonym(role, cells.get(role, "")) or None for role in _IDS}
        return names | {"source": self.source(upload.files or [json_bytes(dict(upload.fields))])}

    def read(self, upload: Upload, predictor: "Predictor", names: Json) -> Case:
        bundle, bands, history = predictor.bundle, predictor.bundle.bands, None
        images, events = _sorted(upload.files, bundle)
        sources = _sources(images, bundle) if images else []
        columns = [
            *bands,
            *filter(None, [*bundle.records.columns, bundle.records.case] if bundle.records else []),
        ]
        cells = self.identify(upload, columns)
        if bundle.records:
            history, patient = history_of(events, cells, len(sources), bundle.records)
            names = names | {"patient": self.key.pseudonym("patient", patient) or None}
            cells = {k: own for k, (own,) in event_columns([history], list(bands)).items()} | cells
        prepared, traits = read_case(
            predictor.asked(upload.findings), sources, measured=True, history=history
        )
        if len(predictor.bundle.kind.roles) > 1:  # the case is that of its first image
            names = names | {"source": self.source(sources[0])}
        groups = {
            column: _group(column, cells[column][:MAX_FIELD], self.missing, tuple(edges or ()))
            for column, edges in bands.items()
            if column in cells
        }
        known = set(map(_field_key, (*_IDS, *columns)))
        ignored = [name for name in upload.fields if _field_key(name) not in known]
        return Case(prepared, sources, traits, groups, names, ignored, upload.caller)


def _keyword(column: str) -> str:
    return dicom_keyword(column.partition(":")[2].strip()) if is_header(column) else ""


@lru_cache(10_000)
def _group(column: str, cell: str, missing: Sequence[str], edges: Sequence[float]) -> str:
    return str(to_groups(column, pd.Series([cell], dtype=str), missing, edges or None).iloc[0])


def _sorted(files: Sequence[bytes], bundle: Bundle) -> tuple[list[bytes], list[bytes]]:
    """The images, and the files of events."""
    recipe = bundle.records
    if not (files or (recipe and recipe.inputs)):
        raise InputError(
            "Expected an image or events in `file`, found none. Send it as with `curl -F "
            "file=@PATH`."
        )
    if not (recipe and recipe.events):
        images, events = list(files), []
    else:
        images, events = (
            [own for own in files if looks_like_image(own) == sort] for sort in (True, False)
        )
    if images and not bundle.takes_images:
        raise Unreadable("this model takes no images")
    return images, events


def _sources(files: Sequence[bytes], bundle: Bundle) -> list[Sequence[bytes]]:
    """Each image of the case: a file, or the files of a series."""
    roles = bundle.kind.roles
    if len(files) == len(roles) == 1:
        return [files]
    headers = [header_of([content], ["PatientID", "SeriesInstanceUID"]) for content in files]
    if len({header.get("PatientID") for header in headers} - {None}) > len(roles):
        raise Unreadable("has files of several patients")
    series: dict[object, list[bytes]] = {}
    for place, (content, header) in enumerate(zip(files, headers, strict=True)):
        joins = bundle.stacks and is_dicom(content)
        series.setdefault(header["SeriesInstanceUID"] if joins else place, []).append(content)
    if len(series) != len(roles) and not bundle.bag_column:
        takes = "volume or DICOM series" if bundle.stacks else "image"
        if len(roles) > 1:
            raise InputError(
                f"Expected the {' and then the '.join(roles)} {takes}, found {len(series)}. "
                "Repeat `file`."
            )
        raise InputError(
            f"Expected one {takes}, found {len(series)}. Send each in its own request."
        )
    return list(series.values())

"""The problem kinds: the only thing that varies between projects."""

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.base import Kind
from vitrail.kinds.classification import Classification
from vitrail.kinds.detection import Detection
from vitrail.kinds.extracted import Extracted
from vitrail.kinds.image_text import ImageText
from vitrail.kinds.multilabel import Multilabel
from vitrail.kinds.prognosis import FORMS, Prognosis
from vitrail.kinds.reconstruction import Reconstruction
from vitrail.kinds.records import Forecast, NextCodes, Outcome
from vitrail.kinds.registration import Registration
from vitrail.kinds.report import Report
from vitrail.kinds.segmentation import Segmentation

_KINDS: tuple[type[Kind], ...] = (
    Classification,
    Multilabel,
    Segmentation,
    Detection,
    Registration,
    Reconstruction,
    Outcome,
    Prognosis,
    ImageText,
    Report,
)
KINDS = {kind.name: kind for kind in _KINDS}
_OTHER_FORMS: tuple[type[Kind], ...] = (Extracted, NextCodes, Forecast, *FORMS)
_FORMS = {(own.name, own.form): own for own in (*_KINDS, *_OTHER_FORMS)}


def restore_kind(record: Json) -> Kind:
    """The inverse of `Kind.record`."""
    if (kind := _FORMS.get((record["name"], record["form"]))) is None:
        raise InputError(f"This vitrail has no problem kind `{record['name']}`. Upgrade vitrail.")
    return kind(**record["state"])

"""The problem kinds: the only thing that varies between projects."""

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.base import Kind
from vitrail.kinds.classification import Classification
from vitrail.kinds.detection import Detection
from vitrail.kinds.multilabel import Multilabel
from vitrail.kinds.reconstruction import Reconstruction
from vitrail.kinds.registration import Registration
from vitrail.kinds.segmentation import Segmentation

_ALL = (Classification, Multilabel, Segmentation, Detection, Registration, Reconstruction)
KINDS: dict[str, type[Kind]] = {kind.name: kind for kind in _ALL}


def restore_kind(record: Json) -> Kind:
    """The inverse of `Kind.record`."""
    if record["name"] not in KINDS:
        raise InputError(f"This vitrail has no problem kind `{record['name']}`. Upgrade vitrail.")
    return KINDS[record["name"]](**record["state"])

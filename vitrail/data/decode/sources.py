"""Which files make up an image, and their bytes."""

import os
import re
from pathlib import Path

from vitrail.data.buckets import BucketPath
from vitrail.data.decode.limits import MAX_FRAMES, Unreadable, check_bytes, refusing

_PICTURES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".svs", ".bmp")
# Known by name, since some of these files hold only a preview, which would pass for the slide.
_OTHER_SLIDES = (".mrxs", ".vsi", ".ndpi", ".vms", ".vmu", ".scn", ".bif", ".czi", ".isyntax")
OTHER_SLIDE = "a slide format that is not supported. Convert it to a pyramidal OME-TIFF"
_NOT_DICOM = (*_PICTURES, ".nii", ".nii.gz", ".h5")
_DICOMDIR_CLASS = b"1.2.840.10008.1.3.10"
# With no preamble, a file opens on an early element of group 2 or 8, then a type or a short length.
_BARE_DICOM = re.compile(rb"[\x02\x08]\0[\0-\x18]\0(?:UL|UI|OB|CS|DA|[\0-\xff]\0\0\0)")
HEAD_BYTES = 512


def has_preamble(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def is_dicom(head: bytes) -> bool:
    """Whether these first bytes open a DICOM object other than a DICOMDIR."""
    opens = has_preamble(head) or _BARE_DICOM.match(head) is not None
    return opens and _DICOMDIR_CLASS not in head[:HEAD_BYTES]


def is_dicom_file(path: Path) -> bool:
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return False
        with path.open("rb", buffering=0) as file:
            return is_dicom(file.read(HEAD_BYTES))
    except OSError:
        return False


def is_image(path: Path) -> bool:
    """Whether a file is meant as an image. It may still prove unreadable."""
    name = path.name.lower()
    if name.partition(".")[0] == "dicomdir":
        return False
    return (
        not path.is_dir() if name.endswith((*_NOT_DICOM, ".dcm", ".dicom")) else is_dicom_file(path)
    )


def is_series(path: Path) -> bool:
    """Whether a folder has DICOM files directly in it."""
    try:
        names = _names_in(path)
    except OSError:
        return False
    return any(is_dicom_file(path / n) for n in names if not n.lower().endswith(_NOT_DICOM))


def _names_in(folder: Path) -> list[str]:
    if isinstance(folder, BucketPath):
        return [name for name in folder.names() if name[0] != "."]
    with os.scandir(folder) as entries:
        return [entry.name for entry in entries if entry.name[0] != "." and entry.is_file()]


def source_files(path: Path) -> list[Path]:
    """The file itself, or the files directly in a folder. None is opened."""
    with refusing("image"):
        if path.is_file():
            return [path]
        if not path.is_dir():
            raise Unreadable("no such file")
        names = _names_in(path)
    if not names:
        raise Unreadable("a folder with no files directly in it")
    if len(names) > MAX_FRAMES:
        raise Unreadable(f"a folder of {len(names):,} files, over the limit of {MAX_FRAMES:,}")
    return [path / name for name in sorted(names)]


def read_source(path: Path) -> list[bytes]:
    """The contents of `source_files(path)`."""
    files = source_files(path)
    if files == [path] and path.name.lower().endswith(_OTHER_SLIDES):
        raise Unreadable(OTHER_SLIDE)
    with refusing("image"):
        check_bytes(sum(file.stat().st_size for file in files))
        return [file.read_bytes() for file in files]

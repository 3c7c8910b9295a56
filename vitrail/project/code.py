"""Which code is running."""

from functools import cache
from pathlib import Path

import vitrail
from vitrail.files import json_bytes, sha256_file, sha256_json


@cache
def code_files() -> dict[str, str]:
    package = Path(vitrail.__file__).parent
    # In a checkout flows/ and tasks/ are links, which a recursive glob does not enter.
    folders = [path for path in package.iterdir() if path.is_dir()]
    files = [*package.glob("*.py"), *(p for folder in folders for p in folder.rglob("*.py"))]
    files += [*package.glob("reports/templates/*"), *package.glob("language/vocabularies/*")]
    return {path.relative_to(package).as_posix(): sha256_file(path) for path in sorted(files)}


def code_version() -> str:
    """The release and a digest of the source, so that an uncommitted edit is another version."""
    return f"{vitrail.__version__}+{sha256_json(code_files())[:12]}"


def code_stamp() -> bytes:
    return json_bytes({"code": code_version()})

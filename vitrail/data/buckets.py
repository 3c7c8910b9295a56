"""Source files in an S3 bucket, behind the part of `Path` that reading them takes.

An outage raises `Unavailable`. File-system adapters say "no such file" instead, and a model would
then be trained without those images.
"""

import io
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, cast

from vitrail.errors import InputError, Unavailable, needing

SCHEME = "s3://"


def located(text: str, base: Path) -> Path:
    """A path of params.yaml: absolute, from `base`, or in a bucket."""
    if not text.startswith(SCHEME):
        return base / Path(text).expanduser()
    bucket, _, key = text.removeprefix(SCHEME).partition("/")
    return cast(Path, _at(bucket, key.strip("/")))


def is_within(path: Path, folder: Path) -> bool:
    if isinstance(path, BucketPath) or isinstance(folder, BucketPath):
        return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")
    return path.is_relative_to(folder)


def _at(bucket: str, key: str) -> "BucketPath":
    return BucketPath(bucket, key, _Listing(bucket, key))


@cache
def _client(process: int, environment: tuple[str | None, ...]) -> Any:
    """Connections must not be shared with a forked process."""
    with needing("s3"):
        import boto3
    return boto3.Session().client("s3")


@contextmanager
def _asking(bucket: str) -> Iterator[Any]:
    client = _client(os.getpid(), tuple(v for k, v in os.environ.items() if k.startswith("AWS_")))
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    try:
        yield client
    except (BotoCoreError, ClientError) as error:
        reply = getattr(error, "response", None) or {}
        found = reply.get("Error", {}).get("Code") or type(error).__name__
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        lasting = (
            status in (400, 403) or found == "NoSuchBucket" or isinstance(error, NoCredentialsError)
        )
        raise (InputError if lasting else Unavailable)(
            f"S3 did not give what {SCHEME}{bucket} should have ({found}). Check the bucket, "
            "AWS_ENDPOINT_URL and the credentials."
        ) from None


@dataclass
class _Listing:
    """Taken once, so that a scan asks for a thousand files at a time."""

    bucket: str
    prefix: str

    @cached_property
    def files(self) -> dict[str, tuple[int, str]]:
        """By key, the size and the ETag."""
        with _asking(self.bucket) as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self.prefix
            )
            found = (own for page in pages for own in page.get("Contents", []))
            return {
                own["Key"]: (own["Size"], own["ETag"]) for own in found if own["Key"][-1] != "/"
            }

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for key in self.files:
            folder, _, name = key.rpartition("/")
            names.setdefault(folder, []).append(name)
            while folder and (folder := folder.rpartition("/")[0]) not in names:
                names[folder] = []
        return names


@dataclass(frozen=True)
class BucketPath:
    bucket: str
    key: str
    _listing: _Listing = field(compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _at, (self.bucket, self.key)

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> "BucketPath":
        key = posixpath.normpath(f"/{self.key}/{name}").lstrip("/")
        inside = key.startswith(self._listing.prefix)
        return BucketPath(self.bucket, key, self._listing) if inside else _at(self.bucket, key)

    @property
    def parent(self) -> "BucketPath":
        return self / ".."

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    def relative_to(self, other: "BucketPath") -> PurePosixPath:
        return PurePosixPath(self.key).relative_to(other.key)

    def samefile(self, other: object) -> bool:
        return self == other

    def is_file(self) -> bool:
        return self.key in self._listing.files

    def is_dir(self) -> bool:
        return self.key in self._listing.folders

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def names(self) -> list[str]:
        """Of the files directly in it."""
        return self._listing.folders.get(self.key, [])

    def below(self) -> list[str]:
        """The paths from here of all files at any depth."""
        start = f"{self.key}/".lstrip("/")
        return sorted(
            key.removeprefix(start) for key in self._listing.files if key.startswith(start)
        )

    def stat(self) -> SimpleNamespace:
        size, etag = self._listing.files[self.key]
        return SimpleNamespace(st_size=size, etag=etag)

    def read_bytes(self) -> bytes:
        with _asking(self.bucket) as client:
            return bytes(client.get_object(Bucket=self.bucket, Key=self.key)["Body"].read())

    def open(self, mode: str, buffering: int = -1) -> io.BytesIO:
        return io.BytesIO(self.read_bytes())

"""DVC's cache and remotes, object by object. DVC itself trusts an object's name; this does not."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from vitrail.backends.dvc import outputs, repository
from vitrail.backends.sealing import Keys, keys_of
from vitrail.errors import InputError, Unavailable, VitrailError
from vitrail.files import read_record, write_bytes

KEY_CHECK = "key-check"


def md5_of(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


@dataclass(frozen=True)
class Folder:
    """On this disk or in a remote. Its files are named by their paths from it."""

    title: str
    _files: Any
    _root: str
    _keys: Keys | None = None  # if its files are encrypted

    def under(self, name: str, keys: Keys | None = None) -> "Folder":
        root = self._path(name) if name else self._root
        return Folder(self.title, self._files, root, keys or self._keys)

    def _path(self, name: str) -> str:
        return str(self._files.join(self._root, *name.split("/")))

    @property
    def is_local(self) -> bool:
        return bool(self._files.protocol == "local")

    @contextmanager
    def _reaching(self) -> Iterator[Any]:
        try:
            self._files.fs.invalidate_cache()
            yield self._files
        except (FileNotFoundError, VitrailError):
            raise
        except Exception as error:  # each kind of remote has errors of its own
            if self.is_local:
                raise
            lasting = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
            raise (InputError if lasting else Unavailable)(
                f"{self.title} cannot be used ({type(error).__name__}). Check its server and its "
                "credentials with `vitrail doctor`."
            ) from None

    def names(self) -> list[str]:
        """At any depth."""
        with self._reaching() as files:
            found = [files.relpath(path, self._root) for path in files.find(self._root)]
        return [own.replace("\\", "/") for own in found if not own.endswith(".tmp") and own != "."]

    def has(self, name: str) -> bool:
        with self._reaching() as files:
            return bool(files.exists(self._path(name)))

    def read(self, name: str) -> bytes | None:
        """None if it is missing or, where it is encrypted, damaged."""
        try:
            with self._reaching() as files:
                content = bytes(files.cat_file(self._path(name)))
        except FileNotFoundError:
            return None
        return self._keys.open(content) if self._keys else content

    def write(self, name: str, content: bytes) -> None:
        """A reader sees all of it or none."""
        content = self._keys.seal(content) if self._keys else content
        with self._reaching() as files:
            if self.is_local:
                write_bytes(Path(self._path(name)), content)
            else:
                files.makedirs(files.parent(self._path(name)), exist_ok=True)
                files.fs.pipe_file(self._path(name), content)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), self._reaching() as files:
            files.rm_file(self._path(name))


def _name(oid: str) -> str:
    return f"files/md5/{oid[:2]}/{oid[2:]}"


@dataclass(frozen=True)
class ObjectStore:
    """DVC's cache, or a remote."""

    folder: Folder

    def oids(self) -> set[str]:
        return {name.replace("/", "") for name in self.folder.under("files/md5").names()}

    def read(self, oid: str) -> bytes | None:
        """None if it is missing or damaged."""
        content = self.folder.read(_name(oid))
        return (
            content if content is not None and md5_of(content) == oid.removesuffix(".dir") else None
        )

    def write(self, oid: str, content: bytes) -> None:
        self.folder.write(_name(oid), content)

    def remove(self, oid: str) -> None:
        self.folder.remove(_name(oid))

    def listing(self, oid: str) -> dict[str, str]:
        """Of an output that is a folder; empty if that object is missing or damaged."""
        return {entry["relpath"]: entry["md5"] for entry in json.loads(self.read(oid) or b"[]")}


@dataclass(frozen=True)
class Stores:
    _repo: Any

    @property
    def cache(self) -> ObjectStore:
        local = self._repo.cache.local
        return ObjectStore(Folder("DVC's cache", local.fs, str(Path(local.path).parent.parent)))

    def _both_ways(self, name: str) -> tuple[ObjectStore, Folder]:
        """A remote as DVC uses it, and the project's own place in it for encrypted files."""
        remote = self._repo.cloud.get_remote(name)
        plain = Folder(f"DVC's remote `{name}`", remote.fs, remote.path)
        return ObjectStore(plain), plain.under(f"encrypted/{self._project}")

    def both_ways(self) -> list[tuple[ObjectStore, Folder]]:
        return [self._both_ways(name) for name in self._repo.config["remote"]]

    @cached_property
    def _project(self) -> str:
        return str(read_record(Path(self._repo.root_dir, ".vitrail/project.json"), 1)["id"])

    @staticmethod
    def require_keys(sealed: Folder) -> None:
        """Or a missing key would pass for damage, and a withdrawal would overlook files."""
        if sealed.has(KEY_CHECK) and sealed.read(KEY_CHECK) is None:
            raise InputError(
                f"{sealed.title} is encrypted with a key that this machine lacks. Copy the newest "
                "keys here."
            )

    def _remote(self, name: str) -> ObjectStore:
        (plain, sealed), keys = self._both_ways(name), keys_of(Path(self._repo.root_dir))
        if keys is None:
            if sealed.has(KEY_CHECK):
                raise InputError(
                    f"{sealed.title} is encrypted, and params.yaml has no `encryption`. Restore "
                    "that block, or use another remote."
                )
            return plain
        if plain.folder.under(f"vitrail/{self._project}").names():
            raise InputError(
                f"{sealed.title} has files from before encryption. Run `vitrail rekey`."
            )
        self.require_keys(sealed := sealed.under("", keys))
        # Machines that lack the key that this one writes with must stop here.
        if sealed.under("", Keys(keys.identities[:1])).read(KEY_CHECK) is None:
            sealed.write(KEY_CHECK, KEY_CHECK.encode())
        return ObjectStore(sealed)

    @cached_property
    def remote(self) -> ObjectStore | None:
        """The default one."""
        name = self._repo.config["core"].get("remote")
        return self._remote(name) if name else None

    @property
    def remotes(self) -> list[ObjectStore]:
        return [self._remote(name) for name in self._repo.config["remote"]]

    def locked(self) -> dict[Path, str]:
        """The outputs that dvc.lock has, each with its object."""
        return {
            Path(out.fs_path): out.hash_info.value for out in outputs(self._repo) if out.hash_info
        }

    def cached_path(self, oid: str) -> Path:
        return Path(self._repo.cache.local.oid_to_path(oid))

    def check_out(self, path: Path) -> None:
        """Make that output what dvc.lock says. The cache must have all of it."""
        out = next(own for own in outputs(self._repo) if Path(own.fs_path) == path)
        if out.workspace_status():
            with self._repo.scm_context(quiet=True):
                out.checkout(force=True)


@contextmanager
def stores(root: Path) -> Iterator[Stores]:
    with repository(root) as repo:
        yield Stores(repo)


def cached_copies(root: Path, output: Path) -> dict[Path, Path]:
    """For each file that dvc.lock has for an output, its read-only copy in the cache."""
    with stores(root) as own:
        listing = own.cache.listing(oid) if (oid := own.locked().get(output)) else {}
        return {output / name: own.cached_path(oid) for name, oid in listing.items()}

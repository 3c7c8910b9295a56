"""This project's objects in a DVC cache or remote, which others may use too."""

from vitrail.backends.dvc_objects import ObjectStore, md5_of
from vitrail.project.key import project_id
from vitrail.project.layout import OWNER, Project

Listings = dict[str, dict[str, str]]


def outputs_in(store: ObjectStore, project: Project) -> tuple[Listings, Listings]:
    """The folders that this project made, and all others."""
    owner = md5_of(project_id(project).encode())
    every = {oid: store.listing(oid) for oid in sorted(store.oids()) if oid.endswith(".dir")}
    ours = {oid: listing for oid, listing in every.items() if listing.get(OWNER) == owner}
    return ours, {oid: listing for oid, listing in every.items() if oid not in ours}


def own_objects(store: ObjectStore, project: Project) -> list[str]:
    """Those that no other folder has. Listings come last, since they say whose the rest are."""
    ours, others = outputs_in(store, project)
    files = {oid for listing in ours.values() for oid in listing.values()} & store.oids()
    return [*files.difference(*(listing.values() for listing in others.values())), *ours]

"""`doctor` and `weights`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from vitrail.cli.reply import Reply
from vitrail.errors import CheckFailed, InputError
from vitrail.files import sha256_file, write_bytes
from vitrail.problem.config import load_table_config
from vitrail.project.layout import Project
from vitrail.text import aligned


def doctor(args: Namespace) -> Reply:
    from vitrail.steps.doctor import examine

    found = list(examine(Project(Path.cwd()), args.mend))
    ok = all(own.ok for own in found)
    lines = aligned([["ok" if own.ok else "PROBLEM", own.name, own.message] for own in found])
    return Reply(
        {"ok": ok, "checks": [*map(asdict, found)]}, lines, 0 if ok else CheckFailed.exit_code
    )


def weights(args: Namespace) -> Reply:
    from vitrail.networks.backbone import describe, fetch_weights
    from vitrail.networks.pins import PINS, require_digest

    project = Project(Path.cwd())
    if args.out:
        project.require_free(args.out, ".safetensors", "--out")
    name = args.model or load_table_config(project.params).pretrained_part
    if not name or (path := fetch_weights(name)) is None:
        raise InputError(
            f"{name or 'train.model'} has no pretrained weights, so there is nothing to fetch."
        )
    require_digest(path, PINS.get(str(describe(name).hf_hub_id)), "copy that file yourself")
    lines = [f"The weights of {name} are at {path}."]
    if args.out:
        write_bytes(args.out, path.read_bytes())
        path = args.out
        lines = [
            f"Wrote {path}. On a machine with no internet, name it in train.weights, and give "
            f"{sha256_file(path)} as train.sha256."
        ]
    return Reply({"model": name, "path": str(path), "sha256": sha256_file(path)}, lines)

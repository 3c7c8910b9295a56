"""Write an evidence pack, if it verifies."""

import io
from pathlib import Path

from vitrail.errors import CheckFailed
from vitrail.evidence.pack import make_pack
from vitrail.evidence.pack_check import check_pack, open_pack
from vitrail.files import Json, write_bytes
from vitrail.project.access import note_access
from vitrail.project.key import public_key
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.release.withdrawn import require_finished


def export_pack(project: Project, out: Path, model: str | None) -> Json:
    project.require_free(out, ".zip", "--out")
    version = (ledger := read_ledger(project)).choose(model)
    require_finished(project, ledger)
    note_access(project, "export evidence", version=version)
    content = make_pack(project, ledger, version)
    result = check_pack(open_pack(io.BytesIO(content)), public_key(project), {})
    if not result["ok"]:
        raise CheckFailed(
            "\n  ".join(
                ["The evidence does not verify, so nothing was written.", *result["problems"]]
            )
        )
    write_bytes(out, content)
    return {key: result[key] for key in ("model", "key", "synthetic")} | {"out": str(out)}

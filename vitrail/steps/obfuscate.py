"""Write scrambled images, with a model that scores them as the published one does the plain."""

import hmac
from copy import deepcopy
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pandas as pd

from vitrail.errors import CheckFailed, InputError
from vitrail.files import Json, new_folder, write_csv
from vitrail.project.access import note_access
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.steps.export import TOLERANCE, portable_predictor
from vitrail.steps.use import chosen, open_input

_PROVED_ON = 64  # images


def obfuscate(project: Project, source: Path, out: Path, model: str) -> Json:
    from vitrail.models.onnx_export import scorer, to_onnx
    from vitrail.models.scrambling import Scrambling
    from vitrail.serving.batch import score_files

    project.require_free(index := Path(f"{out}.csv"), ".csv", "--out")
    if out.exists() or index.exists() or project.manages(out):
        raise InputError(f"--out {out}: expected a name that no folder and no .csv has. Pick one.")
    version, identity = chosen(project, model)
    plain = portable_predictor(project, version, identity)
    note_access(project, "obfuscate", version=version)
    key = hmac.digest(load_key(project).secret, f"scrambling {identity}".encode(), "sha256")
    scrambling, adapted = Scrambling.of(plain.network.encoder, key), deepcopy(plain)
    scrambling.adapt(adapted.network.encoder)
    content = to_onnx(adapted, np.dtype(np.uint8), {"kind": plain.kind.record()})
    score, names, scores = scorer(content), list[str](), list[Any]()
    with new_folder(out) as folder:

        def write(case: Any) -> None:
            pixels = scrambling.scrambled(case[0][0])
            names.append(f"{len(names) + 1:06d}.png")
            (folder / names[-1]).write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
            if len(scores) < _PROVED_ON:
                scores.append(score(pixels))

        batch = score_files(plain, open_input(project, source, plain.bundle), each=write)
        wanted = batch.results.select_dtypes("number").to_numpy()[: len(scores)]
        if not (difference := float(np.abs(wanted - scores).max())) <= TOLERANCE:
            raise CheckFailed(
                f"Scrambled, version {version} gives scores up to {difference:.2g} from its own. "
                "Nothing was written."
            )
        (folder / "model.onnx").write_bytes(content)
        write_csv(index, pd.DataFrame({"file": names, "input": batch.inputs}))
    about = {"model": version, "out": str(out), "index": str(index), "images": len(names)}
    return about | {"difference": difference, "unreadable": batch.unreadable}

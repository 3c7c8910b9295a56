"""Prepare what some examples need beside their data: `python examples/unpack.py [DATA [OUT]]`.

The hippocampus set has no table, and the CT slices come as an archive.
"""

import sys
import tarfile
from pathlib import Path

HERE = Path(__file__).parent


def unpack(data=HERE.parent.parent / "shared/data", out=HERE / "data"):
    out.mkdir(exist_ok=True)
    rows = ["file,person"]
    for path in sorted((data / "msd-hippocampus/images").glob("*.nii.gz")):
        # Consecutive numbers appear to be the two sides of one person. That is not documented.
        number = int(path.name.removeprefix("hippocampus_").removesuffix(".nii.gz"))
        rows.append(f"{path.name},{(number + 1) // 2}")
    (out / "hippocampus.csv").write_text("\n".join(rows) + "\n")
    with tarfile.open(data / "tcga-luad-ct/dicom_dir.tar.xz") as archive:
        archive.extractall(out, filter="data")


if __name__ == "__main__":
    unpack(*map(Path, sys.argv[1:]))

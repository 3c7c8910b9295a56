"""A synthetic cohort of chest-like DICOM phantoms. No real person is behind any of it."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid

from vitrail.files import new_folder
from vitrail.progress import progress

SIZE = 96
_WHITE = 4095
# Each site's share of patients, gamma, and noise.
_SITES = {"north": (0.55, 1.0, 0.02), "south": (0.41, 0.9, 0.03), "east": (0.04, 1.1, 0.025)}
_NEW_SITE = {"mobile-unit": (1.0, 0.7, 0.06)}
_Y, _X = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j].astype(np.float32)


def write_cohort(
    folder: Path, patients: int = 1600, seed: int = 0, *, faults: bool = True, shifted: bool = False
) -> None:
    """Write `manifest.csv` and `images/`. A `shifted` cohort is brighter and noisier."""
    random = np.random.default_rng(seed)
    sites = _NEW_SITE if shifted else _SITES
    rows = []
    with new_folder(folder) as scratch, progress("synthetic cohort", patients) as bar:
        (scratch / "images").mkdir()
        for number in range(patients):
            patient = f"SYNTHETIC-{seed}-{number:05d}"
            site = str(random.choice(list(sites), p=[share for share, _, _ in sites.values()]))
            sex, age = str(random.choice(["female", "male"])), int(random.integers(22, 80))
            ill, build = random.random() < 0.4, random.normal(1.0 if sex == "male" else 0.94, 0.04)
            for visit in range(random.integers(1, 4)):
                name = f"{patient}-{visit}.dcm"
                pixels = _exposure(_chest(random, build, ill), random, *sites[site][1:])
                (scratch / "images" / name).write_bytes(_dicom(pixels, name, patient, site))
                finding = "opacity" if ill else "clear"
                rows.append([name, patient, finding, sex, f"{age:03d}Y", site])
            bar.update()
        table = pd.DataFrame(rows, columns=["file", "patient_id", "finding", "sex", "age", "site"])
        if faults:
            _plant_faults(table, scratch / "images")
        table.assign(origin="synthetic").to_csv(scratch / "manifest.csv", index=False)


def _chest(random: np.random.Generator, build: float, ill: bool) -> NDArray[Any]:
    x = (_X - random.normal(0, 0.03)) / build
    y = (_Y - random.normal(0, 0.03)) / build

    def oval(centre_x: float, centre_y: float, width: float, height: float) -> NDArray[Any]:
        distance = ((x - centre_x) / width) ** 2 + ((y - centre_y) / height) ** 2
        return np.asarray((1 - np.tanh(5 * (distance - 1))) / 2)

    lungs = oval(-0.38, -0.05, 0.29, 0.62) + oval(0.38, -0.05, 0.29, 0.62)
    lungs *= 1 - oval(0.14, 0.32, random.uniform(0.22, 0.3), 0.26)  # the heart
    ribs = 0.045 * np.sin(24 * (y - 0.35 * x**2) + random.uniform(0, 6.3))
    chest = 0.05 + 0.55 * oval(0, 0.15, 0.88, 1.25) + lungs * (ribs - 0.38)
    if ill:
        centre_x = random.choice([-1, 1]) * random.uniform(0.3, 0.48)
        spread = 2 * random.uniform(0.08, 0.15) ** 2
        patch = np.exp(-((x - centre_x) ** 2 + (y - random.uniform(-0.45, 0.2)) ** 2) / spread)
        chest += random.uniform(0.06, 0.34) * patch * lungs
    return np.asarray(chest)


def _exposure(
    chest: NDArray[Any], random: np.random.Generator, gamma: float, noise: float
) -> NDArray[np.uint16]:
    exposed = (chest * random.normal(1, 0.06)).clip(0, 1) ** gamma
    noisy = exposed + random.normal(0, noise, chest.shape)
    return np.asarray(noisy.clip(0, 1) * _WHITE, dtype=np.uint16)


def _dicom(pixels: NDArray[np.uint16], name: str, patient: str, site: str) -> bytes:
    header = Dataset()
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header.SOPClassUID = SecondaryCaptureImageStorage
    header.SOPInstanceUID = generate_uid(entropy_srcs=[name])
    header.StudyInstanceUID = generate_uid(entropy_srcs=[name, "study"])
    header.SeriesInstanceUID = generate_uid(entropy_srcs=[name, "series"])
    header.InstitutionName = site
    header.SyntheticData, header.Modality = "YES", "DX"
    header.PatientID, header.PatientName = patient, "SYNTHETIC^PHANTOM"
    header.WindowCenter, header.WindowWidth = 2048, 4096
    header.PixelSpacing = [4, 4]
    stored, colours = (
        (_WHITE - pixels, "MONOCHROME1") if site == "south" else (pixels, "MONOCHROME2")
    )
    header.set_pixel_data(stored, colours, 12, generate_instance_uid=False)
    content = io.BytesIO()
    header.save_as(content, enforce_file_format=True)
    return content.getvalue()


def _plant_faults(table: pd.DataFrame, images: Path) -> None:
    """One image under two patients, a cut-off file, blank labels, an impossible age, odd case."""
    clear = table[table.finding == "clear"].drop_duplicates("patient_id").file.tolist()
    (images / clear[1]).write_bytes((images / clear[0]).read_bytes())
    (images / clear[2]).write_bytes((images / clear[2]).read_bytes()[:2000])
    last = table.index[::-1]
    table.loc[last[:3], "finding"] = ""
    table.loc[last[3], "age"] = "411Y"
    table.loc[last[4:8], "sex"] = table.sex[last[4:8]].str.upper()
    table.loc[last[8:10], "sex"] = ""

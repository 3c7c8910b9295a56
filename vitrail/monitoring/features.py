"""What is watched in each case. A column is named `kind:feature`, and is blank if not given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vitrail.files import Json, write_bytes
from vitrail.imaging.image import Image

MEASURES = ["brightness", "contrast", "sharpness"]
GROUP_KINDS = ("population", "acquisition")
_DEVICE = ("Modality", "Manufacturer", "ManufacturerModelName")


def image_traits(measures: Sequence[Mapping[str, float]], first: Image) -> Json:
    """Of one case, from each image's measures and the first one's DICOM fields."""
    header = first.header | {"Modality": first.modality}
    means = {
        f"image:{k}": sum(own[k] for own in measures) / len(measures) for k in MEASURES if measures
    }
    return means | {f"acquisition:dicom:{k}": header[k] for k in _DEVICE if header.get(k)}


@dataclass(frozen=True)
class Sample:
    features: pd.DataFrame
    patients: pd.Series
    anonymous: bool = False  # some cases came without a patient, and stand as their own

    @classmethod
    def of(
        cls, results: pd.DataFrame, traits: pd.DataFrame, patients: pd.Series, anonymous: bool
    ) -> "Sample":
        scores = results.select_dtypes("number").add_prefix("scores:")
        features = pd.concat([scores, traits.set_axis(results.index)], axis=1)
        features["embedding:unfamiliar"] = results.unfamiliar.map({True: "yes", False: "no"})
        return cls(features, patients.set_axis(results.index), anonymous)

    def __len__(self) -> int:
        return len(self.features)

    def only(self, places: object) -> "Sample":
        return Sample(self.features.iloc[places], self.patients.iloc[places], self.anonymous)

    def columns(self, kind: str) -> list[str]:
        """The features of one kind."""
        return [c.partition(":")[2] for c in self.features if c.startswith(f"{kind}:")]

    def save(self, path: Path, others: pd.DataFrame) -> None:
        """`others` names further patients of each case, so that a withdrawal finds it."""
        write_bytes(path, self.features.assign(patient=self.patients, **others).to_parquet())

    @classmethod
    def load(cls, path: Path) -> "Sample":
        table = pd.read_parquet(path).drop(columns="partner", errors="ignore")
        return cls(table, table.pop("patient"))


def all_traits(
    images: Sequence[Json], places: pd.DataFrame, groups: pd.DataFrame, attributes: Sequence[str]
) -> pd.DataFrame:
    """Join `image_traits`, places among the embeddings, and groups, which have the same rows."""
    named = groups.rename(columns=lambda column: group_feature(column, attributes))
    parts = [named, pd.DataFrame(images), places.add_prefix("embedding:")]
    table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return table.loc[:, ~table.columns.duplicated()]


def group_feature(column: str, attributes: Sequence[str]) -> str:
    return f"{'population' if column in attributes else 'acquisition'}:{column}"

"""An image is made from a degraded measurement of it, or from another image of the same place."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Self

import pandas as pd

from vitrail.files import Json
from vitrail.kinds.base import Kind, TargetRules
from vitrail.kinds.dense import NOT_DENSE, DenseKind, records_of
from vitrail.stats.scored import ScoredMeans

if TYPE_CHECKING:
    from vitrail.kinds.dense_model import DenseModel

PAIRED = "paired"
CLASSICAL = {
    "kspace": "zero filling",
    "radon": "filtered back-projection",
    "downsample": "bicubic interpolation",
    "noise": "the noisy image",
    PAIRED: "the input image",
}
_ITSELF = "{}"  # the target of an image that is its own reference


@dataclass(frozen=True)
class Reconstruction(DenseKind):
    name = "reconstruction"
    annotation = "image"
    needs_label = False
    writes_files = True
    watches_pixels = False
    stressed = False
    presets: ClassVar[dict[str, str | None]] = dict.fromkeys(
        ("hybrid", "reconformer", "t2net", "dutrans", "mist_net", "slater", "transgan", "unet")
    )
    baselines = ("unet",)
    metrics = ("psnr", "psnr_gain", "ssim", "lesion_survival", "nmse")
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"psnr_gain": 1, "lesion_survival": 0.7},
        "non_inferiority": {"psnr": 0.5},
        "fairness": {"psnr_gain": 2},
    }
    unused_keys = (*NOT_DENSE, "tolerance", "label_map")

    measurement: Json = field(default_factory=dict)

    @classmethod
    def check_data(cls, has_label: bool, rules: TargetRules) -> None:
        if has_label == bool(rules.measurement):
            raise ValueError(
                "expected either `measurement`, which says how images are degraded, or `label`, "
                f"the path of each image's better twin. Found {'both' if has_label else 'neither'}."
            )

    @classmethod
    def target_of(cls, annotation: Json | None, rules: TargetRules) -> str:
        return _ITSELF if rules.measurement else json.dumps(annotation) if annotation else ""

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        if rules.measurement:
            return cls((), rules.measurement)
        units = Counter(own.get("units") for own in records_of(targets)).most_common(1)
        return cls((), {"operator": PAIRED, "units": units[0][0] if units else None})

    def model_type(self) -> "type[DenseModel]":
        from vitrail.kinds.reconstruction.model import Reconstructor

        return Reconstructor

    def units(self) -> dict[str, str]:
        """Of the classical estimate, and how far the model moved from it."""
        return dict.fromkeys(("brightness", "contrast", "correction"), "1")

    def answer(self, result: Json) -> Json:
        return super().answer(result) | {"simulated": result["simulated"]}

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredMeans:
        return self.means_of(results)

    def remarks(self, results: pd.DataFrame) -> list[str]:
        remarks = [f"PSNR gain is over {CLASSICAL[self.measurement['operator']]}."] * (
            "psnr" in results
        )
        if count := int(results.simulated.sum()):
            remarks.append(
                f"For {count:,} of {len(results):,} cases the measurement was simulated from a "
                "finished image or from full k-space, which flatters the result."
            )
        if count := int(results.shrunk.sum()):
            remarks.append(
                f"{count:,} of {len(results):,} images were first shrunk to data.max_side."
            )
        return remarks

    def comparable(self, other: Kind) -> bool:
        return isinstance(other, Reconstruction) and other.measurement == self.measurement

"""Each pixel has at most one class. A target is a mask, as text."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd

from vitrail.files import Json
from vitrail.imaging.grid import Grid
from vitrail.imaging.masks import Mask
from vitrail.kinds.base import Doubt, Kind, TargetRules
from vitrail.kinds.dense import NOT_DENSE, RESNET, DenseKind, classes_in, new_names, records_of
from vitrail.stats.scored import ScoredMeans

if TYPE_CHECKING:
    from vitrail.kinds.dense_model import DenseModel

_SWIN = "swin_tiny_patch4_window7_224.ms_in1k"
_TOLERANCE = 2.0


@dataclass(frozen=True)
class MaskKind(DenseKind):
    annotation = "mask"
    writes_files = True

    @classmethod
    def target_of(cls, annotation: Mask | None, rules: TargetRules) -> str:
        return annotation.renamed(new_names(annotation.names, rules)).text() if annotation else ""

    def mask_of(self, text: str) -> Mask:
        """Numbered by this model's classes."""
        mask = Mask.parse(text)
        return mask.renamed(self.own_names(mask.names), tuple(self.classes))

    def measures(self, targets: pd.Series) -> pd.DataFrame:
        rows = [
            (len(own["classes"]), own["share"]) if own else (None, None)
            for own in records_of(targets)
        ]
        return pd.DataFrame(rows, targets.index, ["objects", "share"], float)

    def doubts(self, targets: pd.Series) -> Iterator[Doubt]:
        share, strata = self.measures(targets).share, self.strata(targets)
        action = "Check that they are not inverted."
        yield Doubt(
            "full masks", "warn", share > 0.99, "The mask covers the image in {rows}.", action
        )
        action = "They count as having no structure. If one was never drawn, delete its file."
        yield Doubt("empty masks", "info", share == 0, "The mask is empty in {rows}.", action)
        if list(strata) == ["1", "255"] and not strata.all(axis=1).any():
            yield Doubt(
                "1 and 255",
                "block",
                strata[strata.sum().idxmin()],
                "Some masks are drawn with 1 and others with 255, which makes two classes. The "
                "fewer are in {rows}.",
                "Name both in data.label_map, with one name if they are one structure.",
            )


@dataclass(frozen=True)
class Segmentation(MaskKind):
    name = "segmentation"
    presets: ClassVar[dict[str, str | None]] = {
        "hybrid": RESNET,
        "transunet": "resnet50.a1_in1k",
        "swin_unet": _SWIN,
        "ds_transunet": _SWIN,
        **dict.fromkeys(("unetr", "swin_unetr", "unet")),
    }
    takes_encoders = True
    baselines = ("unet",)
    metrics = ("dice", "hd95", "hd95_pixels", "surface_dice", "volume_error", "diameter_error")
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"dice": 0.7},
        "non_inferiority": {"dice": 0.02},
        "fairness": {"dice": 0.1},
    }
    tripwires: ClassVar[dict[str, dict[str, float]]] = {"stress": {"dice": 0.1}}
    unused_keys = (*NOT_DENSE, "measurement")

    codes: Mapping[str, int] = field(default_factory=dict)
    axes: int = 2
    in_mm: bool = False  # if one image lacks a spacing, all are measured in pixels
    tolerance: float = _TOLERANCE

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        classes, codes = classes_in(records := records_of(targets))
        grids = [Grid.restore(own["grid"]) for own in records]
        axes, in_mm = (
            int(np.median([len(own.shape) for own in grids])),
            all(own.in_mm for own in grids),
        )
        return cls(classes, codes, axes, in_mm, rules.tolerance or _TOLERANCE)

    def model_type(self) -> "type[DenseModel]":
        from vitrail.kinds.segmentation.model import Segmenter

        return Segmenter

    def units(self) -> dict[str, str]:
        length = "mm" if self.in_mm else "{pixels}"
        size = f"mm{self.axes}" if self.in_mm else length
        pairs = ("volume" if self.axes == 3 else "area", size), ("diameter", length)
        return {f"{what}_{name}": unit for name in self.classes for what, unit in pairs}

    def row_of(self, mask: Mask) -> Json:
        from vitrail.kinds.segmentation.figures import sizes_of

        sizes = sizes_of(mask, self.in_mm)
        found = "|".join(name for name, size in zip(self.classes, sizes[::2], strict=True) if size)
        return {
            "prediction": found,
            **dict(zip(self.units(), sizes, strict=True)),
            "mask": mask.text(),
        }

    def grid_of(self, result: Json) -> Grid:
        return Grid.restore(json.loads(result["mask"])["grid"])

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredMeans:
        from vitrail.kinds.segmentation.figures import compare

        terms = tuple(self.classes), self.in_mm, self.tolerance
        figures = np.stack(
            [compare(*pair, *terms) for pair in zip(results["mask"], targets, strict=True)], axis=1
        )
        names = [m for m in self.metrics if m != ("hd95_pixels" if self.in_mm else "hd95")]
        return ScoredMeans(tuple(self.classes), dict(zip(names, figures, strict=True)))

    def comparable(self, other: Kind) -> bool:
        """One that measures in mm refuses images without a spacing."""
        return (
            isinstance(other, Segmentation)
            and super().comparable(other)
            and other.in_mm <= self.in_mm
        )

"""An image has any number of objects. A target is their boxes, as text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd

from vitrail.files import Json, json_bytes, write_bytes
from vitrail.imaging.boxes import Boxes
from vitrail.imaging.grid import Grid
from vitrail.kinds.base import Doubt, Goals, TargetRules
from vitrail.kinds.dense import NOT_DENSE, RESNET, DenseKind, classes_in, new_names, records_of
from vitrail.kinds.detection.scored import ScoredBoxes
from vitrail.stats.detection import MOST_DETECTIONS
from vitrail.stats.scored import Codes

if TYPE_CHECKING:
    from vitrail.kinds.dense_model import DenseModel


@dataclass(frozen=True)
class Detection(DenseKind):
    name = "detection"
    annotation = "boxes"
    presets: ClassVar[dict[str, str | None]] = {
        "hybrid": RESNET,
        "detr": "detr-resnet-50",
        "cell_detr": RESNET,
        "faster_rcnn": RESNET,
    }
    takes_encoders = True
    baselines = ("faster_rcnn",)
    metrics = ("map50", "map", "froc", "count_error", "mask_dice")
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"map50": 0.5},
        "non_inferiority": {"map50": 0.02},
        "fairness": {"map50": 0.1},
    }
    tripwires: ClassVar[dict[str, dict[str, float]]] = {"stress": {"map50": 0.1}}
    unused_keys = (*NOT_DENSE, "measurement", "tolerance")

    codes: Mapping[str, int] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)  # from which an object counts
    most: int = MOST_DETECTIONS  # of a class in an image, that are scored

    @classmethod
    def target_of(cls, annotation: Boxes | None, rules: TargetRules) -> str:
        if annotation is None:
            return ""
        names = new_names(annotation.names, rules)
        boxes = [replace(box, name=names[box.name]) for box in annotation.boxes if names[box.name]]
        codes = {names[old]: code for old, code in annotation.codes.items() if names.get(old)}
        boxes.sort(key=lambda box: (box.name, box.corners))
        return replace(annotation, boxes=boxes, codes=codes).text()

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        records = records_of(targets)
        counts = [Counter(box[0] for box in own["boxes"]) for own in records]
        densest = max((n for own in counts for n in own.values()), default=0)
        most = MOST_DETECTIONS if densest <= MOST_DETECTIONS else 2 * densest
        return cls(*classes_in(records), most=most)

    def model_type(self) -> "type[DenseModel]":
        from vitrail.kinds.detection.model import Detector

        return Detector

    def units(self) -> dict[str, str]:
        return {f"count_{name}": "{objects}" for name in self.classes}

    def measures(self, targets: pd.Series) -> pd.DataFrame:
        rows = [
            (len(own["boxes"]), sum(own["faults"].values())) if own else (None, None)
            for own in records_of(targets)
        ]
        return pd.DataFrame(rows, targets.index, ["objects", "faults"], float)

    def doubts(self, targets: pd.Series) -> Iterator[Doubt]:
        faults = pd.DataFrame([own["faults"] for own in records_of(targets)], targets.index)
        for fault in sorted(faults):
            yield Doubt(
                fault, "warn", faults[fault] > 0, f"A box {fault}, in {{rows}}.", "Draw it again."
            )
        action = "They count as having no object. If one was never marked, remove it."
        yield Doubt(
            "no boxes",
            "info",
            self.measures(targets).objects == 0,
            "There is no box in {rows}.",
            action,
        )

    def counted(self, found: Boxes) -> list[bool]:
        return [box.score >= self.thresholds.get(box.name, 0.5) for box in found.boxes]

    def row_of(self, found: Boxes) -> Json:
        names = [
            box.name for box, counts in zip(found.boxes, self.counted(found), strict=True) if counts
        ]
        return {
            "prediction": "|".join(name for name in self.classes if name in names),
            **{f"count_{name}": names.count(name) for name in self.classes},
            "boxes": found.text(),
        }

    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        """For each class, the score with the best F1."""
        thresholds = {}
        for name, cases in zip(self.classes, self.scored(results, targets).matches, strict=True):
            scores, outcomes = (
                np.concatenate(own)
                for own in zip(*((m.scores, m.outcomes[0]) for m in cases), strict=True)
            )
            order = np.argsort(-scores, kind="stable")
            hits, taken = (outcomes[order] == 1).cumsum(), (outcomes[order] >= 0).cumsum()
            if hits.any():
                best = (hits / (taken + sum(m.objects for m in cases))).argmax()
                thresholds[name] = float(scores[order][best : best + 2].mean())
        return replace(self, thresholds=thresholds)

    def revised(self, results: pd.DataFrame) -> pd.DataFrame:
        rows = [self.row_of(Boxes.parse(text)) for text in results.boxes]
        return results.assign(**pd.DataFrame(rows, results.index))

    def _objects(self, text: str) -> Iterator[Json]:
        """As COCO's results have them."""
        found = Boxes.parse(text)
        for box, counts in zip(found.boxes, self.counted(found), strict=True):
            left, top, right, bottom = box.corners
            yield {
                "category_id": self.codes[box.name],
                "category": box.name,
                "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
                "score": box.score,
                "counted": counts,
            } | ({"segmentation": found.run_lengths(box)} if box.outline else {})

    def answer(self, result: Json) -> Json:
        return super().answer(result) | {
            "objects": [own for own in self._objects(result["boxes"]) if own["counted"]]
        }

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        rows = enumerate(
            zip(inputs, results.boxes, results.unfamiliar.tolist(), strict=True), start=1
        )
        objects = [
            {
                "image_id": number,
                "file_name": Path(name).name,
                "input": name,
                **own,
                "unfamiliar": unfamiliar,
            }
            for number, (name, text, unfamiliar) in rows
            for own in self._objects(text)
        ]
        write_bytes(out, json_bytes(objects))

    def grid_of(self, result: Json) -> Grid:
        return Grid(tuple(Boxes.parse(result["boxes"]).shape))

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredBoxes:
        return ScoredBoxes.of(tuple(self.classes), results, targets, self.most)

    def curves(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        return self.scored(results, targets).curves()

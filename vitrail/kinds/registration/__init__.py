"""One image is moved onto another. Training needs no label, and masks test the result."""

import json
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, ClassVar, Self

import pandas as pd

from vitrail.errors import InputError
from vitrail.imaging.masks import Mask
from vitrail.kinds.base import TargetRules
from vitrail.kinds.dense import NOT_DENSE, classes_in, records_of
from vitrail.kinds.segmentation import MaskKind
from vitrail.stats.scored import ScoredMeans

if TYPE_CHECKING:
    from vitrail.kinds.dense_model import DenseModel

_NO_MASK = "{}"
_MOST_PARTNERS = 2  # images of the other patient, that one image is moved onto


@dataclass(frozen=True)
class Registration(MaskKind):
    name = "registration"
    needs_label = False
    roles = ("moving", "fixed")
    presets: ClassVar[dict[str, str | None]] = dict.fromkeys(("hybrid", "vit_v_net", "voxelmorph"))
    baselines = ("vit_v_net", "voxelmorph")
    metrics = ("dice", "dice_gain", "folding", "correlation")
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"dice": 0.6, "dice_gain": 0.02},
        "ceiling": {"folding": 0.01},
        "non_inferiority": {"dice": 0.02},
        "fairness": {"dice": 0.1},
    }
    tripwires: ClassVar[dict[str, dict[str, float]]] = {"stress": {"dice": 0.1}}
    unused_keys = (*NOT_DENSE, "measurement", "tolerance")

    @classmethod
    def target_of(cls, annotation: Mask | None, rules: TargetRules) -> str:
        return super().target_of(annotation, rules) or _NO_MASK

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        return cls(classes_in(records_of(targets), least=0)[0])

    @property
    def headline(self) -> str:
        return "dice" if self.classes else "correlation"

    def model_type(self) -> "type[DenseModel]":
        from vitrail.kinds.registration.model import Registrar

        return Registrar

    def units(self) -> dict[str, str]:
        return {"folding": "1", "correlation": "1", "displacement": "{pixels}"}

    def compose(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each patient meets one other, so that couples can be resampled as independent units."""
        table = table.assign(bare=table.target == _NO_MASK).sort_values(["bare", "source"])
        people = [own.to_dict("records") for _, own in table.groupby("unit", sort=False)]
        if len(people) < 2:
            raise InputError(
                "Registration is tested on pairs of patients, and one is held out. Add patients."
            )
        pairs = []
        for start in range(0, len(people) - 1, 2):
            couple = people[
                start : start + 2 + (start + 3 == len(people))
            ]  # an odd one joins the last
            for own, other in permutations(couple, 2):
                for moving, fixed in ((a, b) for a in own for b in other[:_MOST_PARTNERS]):
                    masks = (
                        []
                        if moving["bare"] or fixed["bare"]
                        else [moving["target"], fixed["target"]]
                    )
                    classes = json.loads(fixed["target"]).get("classes", [])
                    pairs.append(
                        moving
                        | {
                            "sources": [moving["source"], fixed["source"]],
                            "target": json.dumps({"classes": classes, "masks": masks}),
                            "partner": fixed["patient"],
                            "unit": couple[0][0]["unit"],
                        }
                    )
        return pd.DataFrame(pairs).drop(columns="bare")

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredMeans:
        return self.means_of(results)

    def remarks(self, results: pd.DataFrame) -> list[str]:
        if not self.classes:
            return ["With no masks, nothing shows that anatomy is aligned, not even correlation."]
        if not results.columns.str.startswith("dice").any():
            return []
        return [
            "Test patients were registered in couples, and each couple counts as one patient. Dice "
            "gain is over resizing one image onto the other."
        ]

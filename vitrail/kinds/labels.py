"""What the kinds that give labels to a whole image share."""

from __future__ import annotations

import json
import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.errors import InputError
from vitrail.files import Json, write_csv
from vitrail.kinds import label_details
from vitrail.kinds.base import Goals, Kind, TargetRules
from vitrail.kinds.pooled import PooledKind
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.stats.conformal import class_floors, operating_point, patients_needed
from vitrail.stats.measuring import mean_level, measure_exactly
from vitrail.stats.power import auroc_variance, prior_variance, share_variance
from vitrail.stats.scored import Codes, Flags, Floats
from vitrail.text import BLANKS, did_you_mean, fold, some, usual_spellings

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

MAX_CLASSES = 500
_DRAWN_CASES = 20_000


def label_names(found: Sequence[str], rules: TargetRules) -> dict[str, str]:
    """Map each spelling in `found` to its class, or to "" where it is no label."""
    blanks = BLANKS | {fold(value) for value in rules.missing}
    names = {value: rules.rename(value, blanks) for value in set(found)}
    usual = usual_spellings(names[value] for value in found)
    return {value: usual[name] for value, name in names.items()}


def checked_classes(names: set[str], least: int) -> list[str]:
    classes = sorted(names - {""}, key=fold)
    if not least <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"params.yaml: data.label: expected {least} to {MAX_CLASSES} classes, found "
            f"{len(classes):,} ({some(classes) or 'every label is blank'}). "
            "Check data.label, data.label_map and data.exclude."
        )
    return classes


@dataclass(frozen=True)
class LabelKind(PooledKind):
    metrics: ClassVar[tuple[str, ...]] = (
        *("auroc", "auprc", "balanced_accuracy", "sensitivity", "specificity"),
        *("ppv", "npv", "brier", "calibration_error"),
    )
    foretold: ClassVar[tuple[str, ...]] = (
        "auroc",
        "auprc",
        "balanced_accuracy",
        "sensitivity",
        "specificity",
    )
    follows_prevalence: ClassVar[tuple[str, ...]] = ("auprc", "ppv", "npv", "brier")
    tripwires: ClassVar[dict[str, dict[str, float]]] = {
        "calibration": {"calibration_error": 0.1},
        "stress": {"auroc": 0.1},
    }
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"auroc": 0.75},
        "non_inferiority": {"auroc": 0.02},
        "fairness": {"auroc": 0.10},
    }

    classes: Sequence[str]
    # Outputs become logits as (output - pivot) / temperature + offset.
    temperature: float = 1.0
    pivots: Sequence[float] = ()
    offsets: Sequence[float] = ()
    thresholds: Sequence[float] = ()
    cutoffs: Mapping[str, float] = field(default_factory=dict)  # for the operating point
    floors: Sequence[float] = ()  # below its floor, a class is ruled out
    goals: Json = field(default_factory=dict)

    @abstractmethod
    def members(self, target: str) -> list[str]:
        """The classes that a target or a prediction names."""

    @abstractmethod
    def decide(self, probabilities: Floats) -> Flags:
        """The classes that each case is given."""

    @abstractmethod
    def draw(self, probabilities: Floats, random: np.random.Generator) -> Flags:
        """The classes of each case, by chance."""

    @abstractmethod
    def targets_of(self, decided: Flags) -> NDArray[Any]:
        """The inverse of `strata`."""

    @abstractmethod
    def aimed_at(self) -> Sequence[str]:
        """The classes that an operating point is about, if it names none."""

    @abstractmethod
    def base_logits(self, prevalence: Floats) -> Floats:
        """The outputs of a model that knows only how common each class is."""

    def strata(self, targets: pd.Series) -> pd.DataFrame:
        codes, distinct = pd.factorize(targets)
        named = [{fold(name) for name in self.members(target)} for target in distinct]
        keys = [fold(name) for name in self.classes]
        table = np.array([[key in names for key in keys] for names in named], dtype=bool)
        table = table.reshape(-1, len(keys))
        return pd.DataFrame(table[codes], index=targets.index, columns=list(self.classes))

    def encode(self, targets: pd.Series) -> NDArray[Any]:
        return np.array(self.strata(targets), dtype=np.float32)

    def in_words(self, target: str) -> str:
        return target and (", ".join(self.members(target)) or "no finding")

    def result_in_words(self, result: Json) -> str:
        return self.in_words(result["prediction"])

    def output_count(self) -> int:
        return len(self.classes)

    def initialise(self, head: Any, targets: pd.Series, weights: NDArray[Any]) -> Self:
        has = self.strata(targets).to_numpy()
        drawn, real = (
            self.base_logits((w @ has + 0.5) / (w.sum() + 1)) for w in (weights, np.ones(len(has)))
        )
        self.start_at(head, drawn)
        return replace(self, pivots=drawn.tolist(), offsets=real.tolist())

    def baseline(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.pivots or 0)

    def calibrate(self, outputs: Tensor, targets: pd.Series, balanced: bool) -> Self:
        from vitrail.kinds.calibration import fit_calibration

        outputs, new = outputs.double(), outputs.double().new_tensor
        evidence, truth = outputs - self.baseline(outputs), new(self.encode(targets))
        temperature, offsets = fit_calibration(self, evidence, truth, new(self.offsets or 0))
        kind = replace(self, temperature=temperature, offsets=offsets)
        # For calibrated scores, a class's own rate is the threshold of best balanced accuracy.
        rates = kind.calibrated(outputs).mean(axis=0).clip(1e-6, 1 - 1e-6)
        return replace(kind, thresholds=rates.tolist() if balanced else ())

    def calibrated(self, outputs: Tensor) -> Floats:
        # In single precision confident scores round to 1, and tie.
        return self.exported(outputs.double()).numpy()

    def exported(self, outputs: Tensor) -> Tensor:
        return self.probabilities(self.logits(outputs))

    def logits(self, outputs: Tensor) -> Tensor:
        offsets = outputs.new_tensor(self.offsets or 0)
        return (outputs - self.baseline(outputs)) / self.temperature + offsets

    def check_goals(self, goals: Goals) -> None:
        self._aimed(goals)

    def _aimed(self, goals: Goals) -> Sequence[str]:
        if not goals.target:
            return []
        if (name := goals.target_class) is None:
            return self.aimed_at()
        if not (named := [own for own in self.classes if fold(own) == fold(name)]):
            raise InputError(
                "params.yaml: problem.operating_point.class: expected one of "
                f"{some(self.classes, 10)}, found `{name}`.{did_you_mean(name, self.classes)}"
            )
        return named

    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        truth, scores = self.strata(targets).to_numpy(), self.scores_in(results)
        cutoffs = {}
        for name in self._aimed(goals):
            ((metric, share),), n = goals.target.items(), list(self.classes).index(name)
            sign = 1 if metric == "sensitivity" else -1
            among = truth[:, n] if sign > 0 else ~truth[:, n]
            if (count := len(np.unique(patients[among]))) < (needed := patients_needed(share)):
                lack = f"{needed} held-out patients {'with' if sign > 0 else 'without'} {name}"
                log.warning(
                    "  That %s takes %s, and there are %s. Expect less.", metric, lack, count
                )
            if count:
                kept = sign * operating_point(sign * scores[:, n], among, patients, share)
                cutoffs[name] = kept if sign > 0 else float(np.nextafter(kept, 2))
        floors = class_floors(truth, scores, patients, goals.coverage)
        return replace(self, cutoffs=cutoffs, floors=floors, goals=asdict(goals))

    def possible(self, probabilities: Floats, decided: Flags) -> Flags:
        """The conformal prediction set, which always holds the decision."""
        return np.asarray(decided | (probabilities >= np.asarray(self.floors)))

    def in_doubt(self, probabilities: Floats, decided: Flags) -> Flags:
        return np.asarray(self.possible(probabilities, decided) != decided)

    def scores_in(self, results: pd.DataFrame) -> Floats:
        return np.asarray(results[[f"p_{name}" for name in self.classes]], np.float64)

    def results(self, outputs: Tensor) -> pd.DataFrame:
        return self.table_of(self.calibrated(outputs))

    def revised(self, results: pd.DataFrame) -> pd.DataFrame:
        if self.cutoffs:
            return self.table_of(self.scores_in(results))
        return self.table_of(self.scores_in(results), self.strata(results.prediction).to_numpy())

    def table_of(self, probabilities: Floats, decided: Flags | None = None) -> pd.DataFrame:
        decided = self.decide(probabilities) if decided is None else decided
        columns: Json = {"prediction": self.targets_of(decided)}
        columns |= {f"p_{k}": own for k, own in zip(self.classes, probabilities.T, strict=True)}
        if self.floors:
            columns["possible"] = self.spelt(self.possible(probabilities, decided), "|".join)
            columns["abstain"] = self.in_doubt(probabilities, decided).any(axis=1)
        return pd.DataFrame(columns)

    def spelt(self, chosen: Flags, join: Any = json.dumps) -> NDArray[Any]:
        """Each row's classes as one text."""
        packed = np.packbits(np.ascontiguousarray(chosen), axis=1)
        rows = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, codes = np.unique(rows, return_index=True, return_inverse=True)
        texts = [join(list(compress(self.classes, row))) for row in chosen[first]]
        return np.array(texts, object)[codes]

    def stated_decisions(self, table: pd.DataFrame, rules: TargetRules) -> Flags | None:
        """Those in a table's column `prediction`, if it has one."""
        if "prediction" not in table:
            return None
        targets, known = self.read_targets(table.prediction, rules), set(map(fold, self.classes))
        targets = targets.mask(table.prediction == "", self.no_label)
        for target in targets.unique():
            if not target or not known.issuperset(map(fold, self.members(target))):
                row = targets.eq(target).idxmax()
                raise InputError(
                    f"{table.attrs['source']}: row {row}, column `prediction`: expected one of "
                    f"{some(self.classes, 10)}, found `{table.prediction[row]}`. Correct it, or "
                    "remove the column to decide by the scores."
                )
        return np.asarray(self.strata(targets))

    def curves(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        return label_details.class_curves(self.scored(results, targets), patients)

    def goals_met(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        return {
            "operating_points": label_details.operating_points(self, results, targets, patients),
            "sets": label_details.prediction_sets(self, results, targets, patients),
        }

    def explained(self, outputs: Tensor) -> tuple[int, str]:
        probabilities = self.calibrated(outputs[None])
        lead = probabilities / np.asarray(self.thresholds or 1)
        which = int(np.lexsort((lead[0], self.decide(probabilities)[0]))[-1])
        return which, self.classes[which]

    @abstractmethod
    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredLabels: ...

    def answer(self, result: Json) -> Json:
        return {
            "prediction": "|".join(self.members(result["prediction"])),
            "scores": {name: result[f"p_{name}"] for name in self.classes},
            "possible": result["possible"].split("|") if result["possible"] else [],
            "abstain": result["abstain"],
        }

    def plausible_targets(self, results: pd.DataFrame, random: np.random.Generator) -> pd.Series:
        """A truth for each case, drawn as the model expects it."""
        return pd.Series(self.targets_of(self.draw(self.scores_in(results), random)), results.index)

    def estimated(self, results: pd.DataFrame) -> float | None:
        """It holds if the scores are still calibrated, and cannot see that they are not."""
        many = results.iloc[np.resize(np.arange(len(results)), _DRAWN_CASES)].reset_index(drop=True)
        scored = self.scored(many, self.plausible_targets(many, np.random.default_rng(0)))
        everyone = np.arange(len(many))
        value = mean_level(measure_exactly(scored, everyone, [everyone])[0], self.headline)
        return None if np.isnan(value) else value

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        # A class's own name is no export's spelling, and `"*"` must not rename it.
        own = {name: name for name in self.classes}
        rules = replace(rules, label_map={**own, **rules.label_map})
        targets, known = self.read_targets(cells, rules), set(map(fold, self.classes))
        fits = [
            t for t in targets.unique() if not t or known.issuperset(map(fold, self.members(t)))
        ]
        return targets.where(targets.isin(fits))

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        table = results.assign(prediction=["|".join(self.members(p)) for p in results.prediction])
        table.insert(0, "input", inputs)
        write_csv(out, table)

    def expected_variance(self, metric: str, level: float, support: pd.DataFrame) -> float:
        if support.empty:
            return np.inf
        positive, negative = support.to_numpy(float).T
        found, cleared = share_variance(level, positive), share_variance(level, negative)
        by_class = {
            "auroc": auroc_variance(level, positive, negative),
            "balanced_accuracy": (found + cleared) / 4,
            "specificity": cleared,
        }.get(metric, found)
        limiting = negative if metric == "specificity" else np.minimum(positive, negative)
        return float((by_class + prior_variance(level, limiting)).sum() / len(support) ** 2)

    def comparable(self, other: Kind) -> bool:
        return (
            isinstance(other, LabelKind)
            and other.name == self.name
            and set(map(fold, other.classes)) == set(map(fold, self.classes))
        )

    def score_classes(
        self, classes: Sequence[str], results: pd.DataFrame, targets: pd.Series
    ) -> ScoredLabels:
        scores = results.rename(columns=fold)[[fold(f"p_{name}") for name in classes]]
        return ScoredLabels(
            classes=tuple(classes),
            truth=self.strata(targets)[list(classes)].to_numpy(),
            decided=self.strata(results.prediction)[list(classes)].to_numpy(),
            scores=scores.to_numpy(np.float64),
            metrics=self.metrics,
        )

"""What the kinds that give labels to a whole image share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.errors import InputError
from vitrail.files import write_csv
from vitrail.kinds.base import Kind, TargetRules
from vitrail.stats.binary import Flags, Floats, ranking_metrics, rate
from vitrail.stats.power import auroc_variance, prior_variance, share_variance
from vitrail.text import BLANKS, fold, some, usual_spellings

if TYPE_CHECKING:
    from torch import Tensor, nn

MAX_CLASSES = 500


def label_names(found: Sequence[str], rules: TargetRules) -> dict[str, str]:
    """Map each spelling in `found` to its class, or to "" where it is no label."""
    renamed = {fold(old): new or "" for old, new in rules.label_map.items()}
    blanks = BLANKS | {fold(value) for value in rules.missing}

    def rename(value: str) -> str:
        key = fold(value)
        return renamed.get(key, "" if key in blanks else renamed.get("*", value))

    names = {value: rename(value) for value in set(found)}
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
class LabelKind(Kind):
    metrics = ("auroc", "auprc", "balanced_accuracy", "sensitivity", "specificity")
    follows_prevalence = ("auprc",)
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"auroc": 0.75},
        "non_inferiority": {"auroc": 0.02},
        "fairness": {"auroc": 0.10},
    }

    classes: Sequence[str]
    temperature: float = 1.0

    @abstractmethod
    def members(self, target: str) -> list[str]:
        """The classes that a target or a prediction names."""

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def predictions(self, probabilities: Floats) -> list[str]:
        """Each case's decision, in the form of a target."""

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

    def prevalence(self, targets: pd.Series) -> Floats:
        return np.asarray((self.strata(targets).sum() + 0.5) / (len(targets) + 1))

    def build_network(self, encoder: Callable[..., nn.Module]) -> nn.Module:
        return encoder(num_classes=len(self.classes))

    def initialise(self, network: Any, training_targets: pd.Series) -> None:
        # Starting at the base rates keeps the first gradients from wrecking pretrained features.
        heads = network.get_classifier()  # a distilled model has two
        logits = self.base_logits(self.prevalence(training_targets))
        for head in heads if isinstance(heads, tuple) else [heads]:
            head.weight.data.zero_()
            head.bias.data.copy_(head.bias.data.new_tensor(logits))

    def calibrate(self, outputs: Tensor, targets: pd.Series, training_targets: pd.Series) -> Self:
        truth = outputs.new_tensor(self.encode(targets))
        # Softened as in Platt scaling: a flawless validation set must not yield certainty.
        doubt = 2 / (len(truth) + 2)
        softened = truth * (1 - doubt) + doubt * self.probabilities(outputs * 0)
        trials = np.geomspace(0.25, 8, 101).tolist()
        return replace(
            self, temperature=min(trials, key=lambda t: self.loss(outputs / t, softened))
        )

    def results(self, outputs: Tensor) -> pd.DataFrame:
        # In single precision confident scores round to 1, and tie.
        probabilities = self.probabilities(outputs.double() / self.temperature).numpy()
        table = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in self.classes])
        table.insert(0, "prediction", self.predictions(probabilities))
        return table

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


@dataclass(frozen=True)
class ScoredLabels:
    """Each class against the rest. Arrays are (cases, classes)."""

    classes: tuple[str, ...]
    truth: Flags
    decided: Flags
    scores: Floats
    metrics: tuple[str, ...]
    exclusive: bool = False  # the classes partition the cases: balanced accuracy is mean recall

    def measure(self, cases: Flags, weights: Floats) -> dict[str, Floats]:
        columns = zip(self.truth[cases].T, self.decided[cases].T, self.scores[cases].T, strict=True)
        auroc, auprc, sensitivity, specificity = np.stack(
            [
                (
                    *ranking_metrics(truth, scores, weights),
                    rate(decided, truth, weights),
                    rate(~decided, ~truth, weights),
                )
                for truth, decided, scores in columns
            ],
            axis=1,
        )
        balanced = sensitivity if self.exclusive else (sensitivity + specificity) / 2
        return self._named(auroc, auprc, balanced, sensitivity, specificity)

    def support(self, cases: Flags, patients: NDArray[np.intp]) -> dict[str, NDArray[np.intp]]:
        positive, negative = (
            np.array([len(np.unique(patients[cases & column])) for column in flags.T])
            for flags in (self.truth, ~self.truth)
        )
        both = np.minimum(positive, negative)
        return self._named(both, both, positive if self.exclusive else both, positive, negative)

    def _named(self, *values: Any) -> dict[str, Any]:
        pairs = zip(LabelKind.metrics, values, strict=True)
        return {name: value for name, value in pairs if name in self.metrics}

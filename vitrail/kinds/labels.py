"""What the kinds that give labels to a whole image share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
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
_OFFSET_PRIOR = 1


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
    # Outputs become logits as (output - pivot) / temperature + offset.
    temperature: float = 1.0
    pivots: Sequence[float] = ()
    offsets: Sequence[float] = ()
    thresholds: Sequence[float] = ()

    @abstractmethod
    def members(self, target: str) -> list[str]:
        """The classes that a target or a prediction names."""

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

    def build_head(self, width: int) -> nn.Module:
        from torch import nn

        return nn.Linear(width, len(self.classes))

    def initialise(self, head: Any, targets: pd.Series, weights: NDArray[Any]) -> Self:
        has = self.strata(targets).to_numpy()
        drawn, real = (
            self.base_logits((w @ has + 0.5) / (w.sum() + 1)) for w in (weights, np.ones(len(has)))
        )
        # Starting at the base rates keeps the first gradients from wrecking pretrained features.
        head.weight.data.zero_()
        head.bias.data.copy_(head.bias.data.new_tensor(drawn))
        return replace(self, pivots=drawn.tolist(), offsets=real.tolist())

    def baseline(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.pivots or 0)

    def calibrate(self, outputs: Tensor, targets: pd.Series, balanced: bool) -> Self:
        import torch

        outputs = outputs.double()
        truth = outputs.new_tensor(self.encode(targets))
        # Softened as in Platt scaling: a flawless validation set must not yield certainty.
        doubt = 2 / (len(truth) + 2)
        softened = truth * (1 - doubt) + doubt * (truth.sum(dim=0) + 0.5) / (len(truth) + 1)
        evidence, start = outputs - self.baseline(outputs), self.offsets or 0
        unknowns = outputs.new_zeros(1 + len(self.classes), requires_grad=True)
        search = torch.optim.LBFGS([unknowns], max_iter=50, line_search_fn="strong_wolfe")

        def fitted() -> tuple[Tensor, Tensor]:
            return unknowns[0].exp().clamp(0.25, 8), unknowns[1:] + outputs.new_tensor(start)

        def misfit() -> Tensor:
            search.zero_grad()
            temperature, offsets = fitted()
            # A class with few held-out cases keeps near the rate that it has in training.
            prior = unknowns[1:].square().sum() * _OFFSET_PRIOR / len(truth)
            loss = self.loss(evidence / temperature + offsets, softened).mean() + prior
            loss.backward()
            return loss

        search.step(misfit)
        temperature, offsets = fitted()
        kind = replace(self, temperature=temperature.item(), offsets=offsets.tolist())
        # For calibrated scores, a class's own rate is the threshold of best balanced accuracy.
        rates = kind.calibrated(outputs).mean(axis=0).clip(1e-6, 1 - 1e-6)
        return replace(kind, thresholds=rates.tolist() if balanced else ())

    def calibrated(self, outputs: Tensor) -> Floats:
        # In single precision confident scores round to 1, and tie.
        logits, new = outputs.double(), outputs.double().new_tensor
        logits = (logits - self.baseline(logits)) / self.temperature + new(self.offsets or 0)
        return self.probabilities(logits).numpy()

    def results(self, outputs: Tensor) -> pd.DataFrame:
        probabilities = self.calibrated(outputs)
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

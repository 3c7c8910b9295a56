"""The `train` block of params.yaml."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    field_validator,
    model_validator,
)

from vitrail.problem.by_kind import ByKind
from vitrail.problem.defences import Privacy
from vitrail.problem.inert import torchrun_options
from vitrail.problem.options import typed_options
from vitrail.problem.values import Text, one_of, sha256_digest


class Train(ByKind):
    """What is not set here is [planned](training.md#the-plan) from the data and the hardware."""

    model: Text = ""
    """A timm name, by default `vit_tiny_patch16_224.augreg_in21k_ft_in1k`, or a
    [preset](named-models.md). `monai_vit` takes volumes. A dense kind has `hybrid` by default, and
    a record without images `ensemble`."""
    pretrained: bool = True
    """Whether to start from timm's weights."""
    weights: Text | None = None
    """A local file to start from instead."""
    sha256: Annotated[str, AfterValidator(sha256_digest)] | None = None
    """The hash that the starting weights must have. By default it is
    [pinned](training.md#models)."""
    method: Annotated[str, one_of("full", "lora", "linear")] = "full"
    """[Which weights learn](training.md#models)."""
    max_minutes: Annotated[float, Field(gt=0)] | None = None
    """Wall clock of the train step, less any download of weights. However slow the start, training
    gets a quarter of it. By default 5, unless `steps` is set."""
    steps: Annotated[int, Field(gt=0)] | None = None
    """Optimiser steps. With both set, the first to run out ends training."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Of all that is random in training."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """The rate at the peak of the schedule."""
    batch_size: Annotated[int, Field(ge=2)] | None = None
    """Over all processes."""
    image_size: Annotated[int, Field(ge=16, le=2048)] | None = None
    """The side that the model sees, in pixels. A multiple of the patch size."""
    mirror: bool | None = None
    """Whether to flip left and right."""
    token_drop: Annotated[float, Field(ge=0, le=0.9)] | None = None
    """The share of patches hidden."""
    balance: bool = True
    """Whether [rare classes](training.md#imbalance-and-calibration) are drawn more often."""
    groups: Annotated[str, one_of("none", "reweight", "dro")] = "none"
    """How [groups](training.md#imbalance-and-calibration) are weighted."""
    pretrain: Annotated[str, one_of("none", "mae", "dino", "simclr")] = "none"
    """[Self-supervision](training.md#pretraining-tuning-and-cross-validation) on the training side,
    before the labels are used."""
    trials: int = Field(default=0, ge=0, le=1000)
    """Trials of [tuning](training.md#pretraining-tuning-and-cross-validation)."""
    folds: int = Field(default=0, ge=0, le=50)
    """Folds of [cross-validation](training.md#pretraining-tuning-and-cross-validation): 0, or at
    least 2."""
    precision: Annotated[str, one_of("bfloat16", "float32")] = "bfloat16"
    """For training and prediction. Hardware without bf16 uses `float32` anyway."""
    compile: bool | None = None
    """Whether to compile the encoder's blocks."""
    torchrun: Annotated[Text, AfterValidator(torchrun_options)] | None = None
    """Its options, to train in [several processes](training.md#gpus-and-several-processes)."""
    privacy: Privacy | None = None
    """[Differential privacy](defences.md#differential-privacy)."""
    adversarial: Annotated[float, Field(gt=0, le=64)] | None = None
    """For [adversarial training](defences.md#attacks), how far a pixel may move, of 255."""
    replay: Annotated[int, Field(ge=1)] | None = None
    """A version whose [timed run](training.md#interruptions-and-repeats) is repeated."""
    options: Annotated[dict[str, Any], AfterValidator(typed_options)] = {}
    """Those of the [event encoder](event-models.md#options), the [dual
    encoder](image-text.md#presets) or the [report writer](drafts.md#presets)."""

    @field_validator("folds")
    @classmethod
    def _leaves_some_out(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("expected 2 or more folds, or 0 for none, found 1.")
        return folds

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.max_minutes is None and self.steps is None:
            return self.model_copy(update={"max_minutes": 5.0})
        return self

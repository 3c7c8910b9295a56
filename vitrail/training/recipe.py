"""What a user asks of a training run. Plain, since a GPU node need not have pydantic."""

from dataclasses import dataclass, field

from vitrail.files import Json


@dataclass(frozen=True)
class Recipe:
    """The `train` block of params.yaml, which has the defaults. None leaves it to the plan."""

    model: str
    pretrained: bool = True
    weights: str | None = None
    sha256: str | None = None
    method: str = "full"
    max_minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    learning_rate: float | None = None
    batch_size: int | None = None
    image_size: int | None = None
    mirror: bool | None = None
    token_drop: float | None = None
    balance: bool = True
    groups: str = "none"
    pretrain: str = "none"
    trials: int = 0
    folds: int = 0
    precision: str = "bfloat16"
    compile: bool | None = None
    torchrun: str | None = None
    privacy: Json | None = None
    adversarial: float | None = None
    replay: int | None = None
    options: Json = field(default_factory=dict)
    images_only: bool = False  # for `compare`
    goals: Json = field(default_factory=dict)  # from `problem`, as `Goals` takes them

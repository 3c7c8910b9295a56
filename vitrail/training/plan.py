"""Choose how to train, from what can be measured in the data and on the hardware."""

import math
from dataclasses import dataclass, replace

from vitrail.files import Json
from vitrail.training.recipe import Recipe

MAX_EPOCHS = 40  # of a timed run: small data is memorised by then, however much time is left
LEAST_STEP_LIMIT = 300
_WANTED_EPOCHS, _WANTED_FRAMES = 12, 10_000  # pixels are given up until the budget allows both
_SMALL_DATA = 20_000  # cases; a model can learn fewer by heart
_WORTH_COMPILING = 300_000  # frames; on a GPU it takes 15 s, and saves a quarter of each step
_LEAST_AREA = 104**2  # that a step sees of a frame; with less, no number of steps makes up for it
_UNTIMED_CPU_AREA = 128**2
_LEAST_CUBE = 48
_MOST_DROPPED = 0.6
_FEWEST_TOKENS = 36  # for any to be dropped
_SMALL_SIDE = 128  # smaller images are enlarged up to twice, so that a patch is no quarter of one
BAG_FRAMES = 16  # of a bag in one step


@dataclass(frozen=True)
class Situation:
    cases: int  # for training
    frames: int  # that one pass over them takes
    native_side: int
    pretrained_side: int
    size_step: int
    width: int
    transformer: bool
    droppable: bool  # the encoder works on any subset of its patches
    pretrained: bool
    layout: str
    orientation_free: bool
    gpu: bool
    processes: int
    seconds: float | None  # for one fit
    pixels_per_second: float | None  # in training; measured for a timed run only


@dataclass(frozen=True, kw_only=True)
class Plan:
    method: str = "full"
    image_size: int
    token_drop: float = 0  # the share of patches hidden from a step, until near the end
    batch_size: int  # cases, over all processes
    steps: int  # the clock may end a run before
    optimiser: str
    learning_rate: float
    layer_decay: float = 1
    weight_decay: float = 0.05
    drop_path: float = 0
    mirror: bool  # left and right
    turn_over: bool  # up and down, and quarter turns
    augmentation: float  # 1 is mild
    mixup: float = 0  # the higher, the more of another case is blended in
    distillation: float = 0  # by the end, this share of a target is the model's earlier answers
    adversarial: float = 0  # levels of 255, by which a step's frames are made worse
    balance: float  # a class is drawn in proportion to its size to the power of 1 - this
    groups: str
    checks: list[float]  # shares of the schedule after which the model is validated
    precision: str
    compile: bool = False
    model: Json | None = None  # a dense kind's own plan


def make_plan(recipe: Recipe, at: Situation) -> Plan:
    size, token_drop = _resolution(recipe, at)
    linear = recipe.method == "linear"
    batch_size = min(recipe.batch_size or _batch_size(at, linear), at.cases)
    batch_size = max(1, batch_size // at.processes) * at.processes
    limit = recipe.steps or max(LEAST_STEP_LIMIT, MAX_EPOCHS * at.cases // batch_size)
    epochs = limit * batch_size / at.cases
    if at.seconds and at.pixels_per_second and not linear:
        cost = at.frames * _pixels(size, at) * (1 - token_drop)
        epochs = min(epochs, at.seconds * at.pixels_per_second / cost)
    long = epochs > 6  # enough to overfit
    strength = round(min(2, max(1, epochs / 5)), 1)
    whole = at.transformer and recipe.method == "full"
    mirror = at.orientation_free if recipe.mirror is None else recipe.mirror
    compile_ = recipe.compile
    if compile_ is None:
        compile_ = (
            at.gpu and not (linear or recipe.adversarial) and epochs * at.frames > _WORTH_COMPILING
        )
    return Plan(
        method=recipe.method,
        image_size=size,
        token_drop=token_drop,
        batch_size=batch_size,
        steps=limit,
        # Muon wins short runs. In a compiled step on a GPU it would take a tenth of the time.
        optimiser="muon" if whole and not (at.gpu and compile_) else "adamw",
        learning_rate=recipe.learning_rate or _learning_rate(recipe, at, batch_size),
        layer_decay=0.85 if whole and at.pretrained else 1,
        # Each block would have a rate of its own, and so a compilation of its own.
        drop_path=0.1 if long and whole and not compile_ else 0,
        mirror=mirror,
        turn_over=mirror and at.orientation_free,
        augmentation=0 if linear else strength,
        mixup=0.4 if long and at.layout == "image" and not (linear or recipe.adversarial) else 0,
        adversarial=recipe.adversarial or 0,
        distillation=0.7 if long and not linear and at.cases < _SMALL_DATA else 0,
        # Over many epochs, a rare class that is drawn often is only memorised.
        balance=round(0.75 - strength / 4, 2) if recipe.balance else 0,
        groups=recipe.groups,
        checks=[0.6, 0.8, 1.0] if epochs > 15 else [1.0],
        precision=recipe.precision,
        compile=compile_,
    )


def last_only(plan: Plan) -> Plan:
    """For a figure that is reported, since picking among checkpoints would flatter it."""
    return replace(plan, checks=[1.0])


def _pixels(size: int, at: Situation) -> int:
    return size**3 if at.layout == "volume" else size**2


def _resolution(recipe: Recipe, at: Situation) -> tuple[int, float]:
    """Many patches with most of them hidden teach more than few patches, at the same cost."""
    step = at.size_step
    native = at.native_side
    if at.layout != "volume":
        native = max(native, min(2 * native, _SMALL_SIDE), 64)
    largest = max(step, min(native, at.pretrained_side) // step * step)
    affordable = math.inf if at.gpu or recipe.method == "linear" else _UNTIMED_CPU_AREA
    if at.seconds and at.pixels_per_second:
        # Frozen, an encoder makes one forward pass, which costs a third of a step.
        wanted = max(_WANTED_EPOCHS * at.frames, _WANTED_FRAMES)
        frames = at.frames * 2 / 3 if recipe.method == "linear" else wanted
        affordable = max(_LEAST_AREA, at.seconds * at.pixels_per_second / frames)
    if at.layout == "volume":
        affordable = max(affordable, _LEAST_CUBE**3)
    can_drop = at.droppable and recipe.method != "linear"
    most = _MOST_DROPPED if recipe.token_drop is None else recipe.token_drop
    shown = affordable / (1 - most * can_drop)
    side = min(largest, shown ** (1 / 3 if at.layout == "volume" else 1 / 2))
    size = recipe.image_size or min(largest, max(2, round(side / step)) * step)
    if recipe.token_drop is not None or not can_drop or (size // step) ** 2 < _FEWEST_TOKENS:
        return size, (recipe.token_drop or 0) * can_drop
    if at.cases < _SMALL_DATA:  # hiding patches also keeps a model from memorising
        return size, most
    needed = round(min(most, 1 - affordable / size**2), 2)
    return size, needed if needed > 0.15 else 0


def _batch_size(at: Situation, linear: bool) -> int:
    # A GPU needs large batches to be kept full, but small data needs its steps.
    frames = 32
    if at.gpu or linear:
        frames = min(max(32, 2 ** int(math.log2(max(1, at.frames / 32)))), 256 * at.processes)
    return max(4, round(frames * at.cases / at.frames))


def _learning_rate(recipe: Recipe, at: Situation, batch_size: int) -> float:
    if recipe.method != "full":
        rate = {"linear": 2e-3, "lora": 1.5e-3}[recipe.method]
    elif at.transformer and at.pretrained:
        rate = 5e-4 * min(1, 192 / at.width)  # a step moves a wider layer's output further
    else:
        rate = 1e-3
    frames = batch_size * at.frames / at.cases
    return float(f"{rate * min(2, math.sqrt(max(frames, 8) / 32)):.2g}")

"""The options of the dual encoder and of the report writer, and the named presets of each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from vitrail.text import first_broken

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
OPEN_CLIP = "open_clip_config.json"  # beside weights in that format


@dataclass(frozen=True, kw_only=True)
class Pairing:
    text_model: str = MINILM  # on huggingface.co, or a folder
    text_layers: int = 0  # the last ones, which learn with the image encoder
    width: int = 128
    projection: Literal["linear", "mlp"] = "linear"
    temperature: float = 0.07
    learnt_temperature: bool = True
    image_weight: float = 0.5  # of the loss from image to text, against the other way
    reads: Literal["report", "sentence", "findings"] = "report"
    knowledge: bool = False  # the text encoder first learns the vocabulary's graph
    queries: int = 0  # layers in which a finding's name attends to the patches
    prompts: tuple[str, ...] = ("there is {}.", "{} is seen.", "an image of {}.")
    frozen: bool = False  # published weights are used as they are

    def fault(self) -> str:
        return first_broken(
            {
                "a `width` that is a multiple of 32, up to 4,096": self.width % 32
                or not 0 < self.width <= 4096,
                "a `temperature` from 0.01 to 1": not 0.01 <= self.temperature <= 1,
                "an `image_weight` from 0 to 1": not 0 <= self.image_weight <= 1,
                "`text_layers` and `queries` from 0 to 48": not all(
                    0 <= own <= 48 for own in (self.text_layers, self.queries)
                ),
                "`{}` in each of `prompts`, for the finding": not all(
                    "{}" in own for own in self.prompts
                ),
                "no `queries` or `knowledge` with `frozen`": self.frozen
                and (self.queries or self.knowledge),
            }
        )


@dataclass(frozen=True, kw_only=True)
class Writing:
    width: int = 128
    depth: int = 3
    dropout: float = 0.1
    grid: int = 7  # an image has at most this many patches a side
    length: int = 160  # words
    beam: int = 3
    # Which encoder layers a decoder layer reads: the last, its own, all, or its mirror.
    wiring: Literal["last", "level", "meshed", "u"] = "last"
    slots: int = 0  # learnt keys and values in the encoder's attention
    geometry: bool = False  # where two patches lie enters their attention
    memory: int = 0  # rows that patches and words both read
    prototypes: int = 0  # in its place, this many rows for each finding
    nearest: int = 32  # rows that are read
    knowledge: bool = False  # the vocabulary's graph, weighted by the classifier
    self_critical: float = 0  # the last share of training, which is rewarded for facts

    def fault(self) -> str:
        counts = (self.depth, self.grid, self.length, self.beam, self.nearest)
        return first_broken(
            {
                "a `width` that is a multiple of 32, up to 4,096": self.width % 32
                or not 0 < self.width <= 4096,
                "`depth`, `grid`, `length`, `beam` and `nearest` from 1 to 1,000": not all(
                    0 < own <= 1000 for own in counts
                ),
                "`slots`, `memory` and `prototypes` from 0 to 10,000": not all(
                    0 <= own <= 10_000 for own in (self.slots, self.memory, self.prototypes)
                ),
                "`dropout` and `self_critical` from 0 to 0.9": not all(
                    0 <= own <= 0.9 for own in (self.dropout, self.self_critical)
                ),
                "`memory` or `prototypes`, and not both": self.memory and self.prototypes,
            }
        )


# The first of each is the default.
PAIRINGS = {
    "clip": Pairing(),
    "convirt": Pairing(
        projection="mlp",
        temperature=0.1,
        learnt_temperature=False,
        image_weight=0.75,
        reads="sentence",
    ),
    "kad": Pairing(reads="findings", knowledge=True, queries=2),
}
WRITINGS = {
    "transformer": Writing(),
    "m2": Writing(wiring="meshed", slots=40),
    "r2gencmn": Writing(memory=256),
    "xpronet": Writing(prototypes=8, nearest=8),
    "kiut": Writing(wiring="u", slots=40, geometry=True, knowledge=True),
    "ifcc": Writing(wiring="meshed", slots=40, self_critical=0.25),
}
Options = TypeVar("Options", Pairing, Writing)


def chosen(presets: Mapping[str, Options], options: Mapping[str, Any]) -> Options:
    preset = presets[options.get("preset", next(iter(presets)))]
    return replace(preset, **{k: v for k, v in options.items() if k != "preset"})


def shared_options(presets: Mapping[str, Options], options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that can go with every preset, and leave each what it is."""
    alike = {
        k
        for k in options.keys() - {"preset", "frozen"}
        if len({getattr(own, k) for own in presets.values()}) == 1
    }
    return {key: options[key] for key in sorted(alike)}

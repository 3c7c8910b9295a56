"""The predictor of a model that reads a record."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from vitrail.data.names import is_protected, meaning_of
from vitrail.data.thumbnail import thumbnail
from vitrail.files import Json
from vitrail.imaging.image import Image
from vitrail.kinds.pooled import PooledKind
from vitrail.models.bundle import WEIGHTS, Bundle
from vitrail.models.fused.members import NETWORKS, Members, shares_of
from vitrail.models.fused.network import FusedNetwork
from vitrail.models.fused.occlusion import Occluder
from vitrail.models.fused.reading import Reader, Record, coarse_of
from vitrail.models.network import Network
from vitrail.models.pooled_predictor import checked
from vitrail.models.predictor import Predictor, Products
from vitrail.models.stress import STRESSES, stressed
from vitrail.networks.backbone import build_encoder
from vitrail.records.design import LINEAR
from vitrail.records.history import History
from vitrail.records.tokens import SPECIAL

LOST, NOISY = "a tenth of the events lost", "noisier values"
_NOISE = 0.2  # as a normal score
_AT_ONCE = 256


class FusedPredictor(Predictor):
    batch_size = 32

    def __init__(self, folder: Path, bundle: Bundle) -> None:
        super().__init__(folder, bundle)
        assert bundle.records
        self.kind = kind = cast(PooledKind, bundle.kind)
        self.reader = reader = Reader.of_json(bundle.records, bundle.preprocessing["reader"])
        image, frames = None, reader.preprocessing
        if frames:
            image = Network(build_encoder(bundle.backbone, frames.size), kind, frames)
            image.placed(self.device, bundle.precision)
        count = reader.design.networks * (NETWORKS in shares_of(bundle.backbone))
        networks = [FusedNetwork(kind, reader, image) for _ in range(count)]
        self.members = Members(kind, reader, bundle.backbone, networks, bundle.precision)
        self.members.load_state_dict(load_file(folder / WEIGHTS))
        self.members.to(self.device).requires_grad_(False).eval()
        self.stresses = [
            *[LOST] * reader.recipe.events,
            *[NOISY] * bool(reader.tokeniser.scales),
            *(STRESSES if frames else []),
        ]

    def refusal(self, image: Image) -> str | None:
        return super().refusal(image) if self.reader.pictured else None

    def prepared(self, images: Iterable[Any], target: str = "") -> Record:
        """The history comes first."""
        parts = iter(images)
        history: History = next(parts)
        (record,), frames, small = self.reader.records([history]), [], []
        for image in parts if self.reader.pictured else []:
            small.append(thumbnail(image))
            if self.reader.preprocessing:
                frames.append(self.reader.preprocessing.frames(image))
        if not small:
            return record
        taken = np.nan_to_num(history.taken or [0] * len(small)).tolist()
        latest = coarse_of(np.array(small)[np.equal(taken, min(taken))]).mean(axis=0)
        return replace(record, frames=frames, taken=taken, coarse=latest)

    def examine(
        self, cases: Iterable[Record], deliver: Callable[[Products], None] | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        parts, lacks, empty = [], list[str](), list[bool]()
        for records in _in_parts(cases):
            parts.append(self.members(records))
            lacks += ["|".join(self.reader.lacks(own)) for own in records]
            empty += [own.coarse is None and not len(own.tokens) for own in records]
        outputs, embeddings = map(torch.cat, zip(*parts, strict=True))
        results = self.kind.results(checked(outputs))
        results = results.assign(abstain=results.abstain | np.array(empty), lacks=lacks)
        return self._placed(results, embeddings.double().numpy())

    def ready(self, cases: Sequence[Record]) -> list[Record]:
        return self.members.seen(cases)

    def traits(self, case: Record) -> Json:
        return self.reader.traits(case)

    def yardsticks(self, cases: Iterable[Record]) -> dict[str, pd.DataFrame]:
        if LINEAR in self.members.shares:
            return {}
        with torch.no_grad():
            outputs = [self.members.linear(self.reader.table(own))[0] for own in _in_parts(cases)]
        plain = type(self.kind)(**self.bundle.preprocessing["yardstick"])
        pixels = ", with 48 colours for an image" * self.reader.pictured
        return {self.kind.linear_name + pixels: plain.results(torch.cat(outputs))}

    def protected(self, attributes: Sequence[str]) -> dict[str, list[int]]:
        heads: dict[str, list[int]] = {}
        for place, name in enumerate(self.reader.tokeniser.names[len(SPECIAL) :], len(SPECIAL)):
            # `diagnosis/age related cataract` is no age, so only a whole short part counts.
            first, *rest = filter(None, name.split("/"))
            for part in {first, *(own for own in rest[:1] if " " not in own)}:
                heads.setdefault(meaning_of(part), []).append(place)
        found = {
            name: heads.pop(meaning_of(name.partition(":")[2] or name), []) for name in attributes
        }
        return found | {
            name: codes
            for name, codes in heads.items()
            if is_protected(name) and len(name.split()) < 3
        }

    def exchanged(
        self, cases: Sequence[Record], others: Sequence[Record], codes: list[int]
    ) -> list[Record]:
        """Each with the other's tokens for `codes`."""
        tokens = []
        for own, other in zip(cases, others, strict=True):
            given = other.tokens[np.isin(other.tokens["code"], codes)]
            kept = own.tokens[~np.isin(own.tokens["code"], codes)]
            place = np.r_[np.flatnonzero(np.isin(own.tokens["code"], codes)), 0][0]
            given["visit"] = np.minimum(
                given["visit"], kept["visit"][max(0, place - 1) : place].sum()
            )
            tokens.append(np.insert(kept, place, given))
        return self.reader.with_tokens(cases, tokens)

    def stressed(self, case: Record, stress: str, random: np.random.Generator) -> Record:
        tokens = case.tokens.copy()
        if stress == LOST:
            tokens = tokens[(tokens["visit"] == 0) | (random.random(len(tokens)) >= 0.1)]
        elif stress == NOISY:
            tokens["z"] += random.normal(0, _NOISE, len(tokens))
        else:
            return replace(case, frames=[stressed(own, stress, random) for own in case.frames])
        return self.reader.with_tokens([case], [tokens])[0]

    @cached_property
    def explainer(self) -> Occluder:
        return Occluder(self.members, self.kind)

    def picture(self, case: Record, suffix: str) -> tuple[str, bytes]:
        explanation = self.explainer.explain(case)
        return explanation.about, self.explainer.draw(explanation, suffix)


def _in_parts(cases: Iterable[Record]) -> Iterator[list[Record]]:
    waiting = iter(cases)
    while part := list(islice(waiting, _AT_ONCE)):
        yield part

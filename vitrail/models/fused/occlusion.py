"""Explain a prediction by what changes without each code, period, group of codes or image part.

An event with a value is made typical, since that it was measured at all says something else.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from vitrail.kinds.pooled import PooledKind
from vitrail.models.explain import DELETED, RANDOM
from vitrail.models.fused.members import Members
from vitrail.models.fused.reading import Record
from vitrail.models.fused.timeline import CELLS, Row, Timeline, draw
from vitrail.stats.scored import Floats

OCCLUSION, ATTENTION = "occlusion", "attention rollout"
_MOST_CODES, _MOST_GROUPS, _SHOWN, _SHOWN_GROUPS, _PERIODS = 128, 32, 12, 5, 6


@dataclass(frozen=True)
class Explanation:
    about: str
    which: int
    record: Record
    codes: Any
    scores: dict[str, Floats]  # by method: for each of `codes`, and then each cell of an image
    timeline: Timeline

    @property
    def effort(self) -> int:
        return len(self.record.tokens) // 200 + CELLS**2 * bool(self.record.frames)


class Occluder:
    def __init__(self, members: Members, kind: PooledKind) -> None:
        self.members, self.kind, self.reader = members, kind, members.reader
        scales, names = self.reader.tokeniser.scales, self.reader.tokeniser.names
        self.typical = np.array(
            [np.interp(0, *scales[k][::-1]) if k in scales else np.nan for k in names]
        )

    def _without(self, record: Record, chosen: Sequence[Any]) -> list[Record]:
        """`chosen` has, for each copy, flags over the tokens."""
        variants, valued = [], ~np.isnan(record.tokens["z"])
        for flags in chosen:
            tokens = record.tokens.copy()
            tokens["z"][flags & valued] = 0
            tokens["value"][flags & valued] = self.typical[tokens["code"][flags & valued]]
            variants.append(tokens[~flags | valued])
        return self.reader.with_tokens([record] * len(variants), variants)

    def _flattened(self, record: Record, cells: Any) -> Record:
        """With those cells of its latest image made flat."""
        if not np.any(cells):
            return record
        frames = list(record.frames)
        own = frames[latest := int(np.argmin(record.taken))]
        places = np.arange(own.shape[-1]) * CELLS // own.shape[-1]
        hidden = np.reshape(cells, (CELLS, CELLS))[places][:, places]
        frames[latest] = np.where(hidden, own.mean(axis=(2, 3), keepdims=True), own).astype(
            np.uint8
        )
        return replace(record, frames=frames, features=None)

    def _log_odds(self, records: Sequence[Record], which: int) -> Floats:
        if not records:
            return np.zeros(0)
        return self.kind.log_odds(self.members(records)[0].double(), which).numpy()

    def explain(self, case: Record) -> Explanation:
        (record,) = self.members.seen([case])
        tokens, tokeniser = record.tokens, self.reader.tokeniser
        which, about = self.kind.explained(self.members([record])[0][0])
        whole = self._log_odds([record], which)

        def effects(chosen: Sequence[Any]) -> Floats:
            return whole - self._log_odds(self._without(record, chosen), which)

        static = tokens["code"][tokens["visit"] == 0]
        codes = np.array([*dict.fromkeys([*static, *tokens["code"][::-1]])][:_MOST_CODES], int)
        by_code = effects([tokens["code"] == own for own in codes])
        cells = np.eye(CELLS**2, dtype=bool)[: CELLS**2 * bool(record.frames)]
        by_cell = whole - self._log_odds([self._flattened(record, own) for own in cells], which)
        attention = self._attention(record, codes)
        span = float(np.nanmax([1, *tokens["hours"], *record.taken]))
        periods = list(pairwise(np.linspace(0, span * 1.0001, _PERIODS + 1)))
        rows = []
        for place in np.argsort(-np.abs(by_code), kind="stable")[:_SHOWN]:
            own = tokens["code"] == codes[place]
            parts = [own & (tokens["hours"] >= a) & (tokens["hours"] < b) for a, b in periods]
            parts, each = [part for part in parts if part.any()], np.zeros(len(tokens))
            for part, effect in zip(parts, effects(parts), strict=True):
                each[part] = effect
            share = None if attention is None else float(attention[place])
            rows.append(
                Row(tokeniser.names[codes[place]], by_code[place], share, tokens[own], each[own])
            )
        under: dict[int, list[int]] = {}
        for code in codes.tolist():
            for above in tokeniser.above(tokeniser.names[code]):
                under.setdefault(above, []).append(code)
        groups = sorted((k for k in under if len(under[k]) > 1), key=lambda k: -len(under[k]))[
            :_MOST_GROUPS
        ]
        by_group = effects([np.isin(tokens["code"], [k, *under[k]]) for k in groups])
        named = [
            Row(f"{tokeniser.names[groups[n]]} ({len(under[groups[n]])} codes)", by_group[n])
            for n in np.argsort(-np.abs(by_group), kind="stable")[:_SHOWN_GROUPS]
        ]
        picture = None
        if record.frames:
            latest = record.frames[int(np.argmin(record.taken))]
            picture = latest[len(latest) // 2], by_cell.reshape(CELLS, CELLS)
            rows[:0] = self._images(record, which, whole)
        scores = {OCCLUSION: np.r_[by_code, by_cell]}
        if attention is not None and not record.frames:
            scores[ATTENTION] = attention
        return Explanation(
            about, which, record, codes, scores, Timeline(about, span, rows, named, picture)
        )

    def _images(self, record: Record, which: int, whole: Floats) -> list[Row]:
        """A row for all of them, with a mark for each."""

        def keeping(places: Sequence[int]) -> Record:
            frames, taken = ([own[n] for n in places] for own in (record.frames, record.taken))
            return replace(record, frames=frames, taken=taken, features=None)  # type: ignore[arg-type]

        every = range(len(record.frames))
        shown = np.argsort(record.taken, kind="stable")[:_SHOWN].tolist()
        variants = [keeping([]), *(keeping([n for n in every if n != own]) for own in shown)]
        together, *each = whole - self._log_odds(variants, which)
        marks = np.zeros(len(shown), record.tokens.dtype)
        marks["hours"], marks["z"], marks["value"] = np.take(record.taken, shown), np.nan, np.nan
        return [Row("(images)", together, None, marks, np.array(each))]

    @torch.no_grad()
    def _attention(self, record: Record, codes: Any) -> Floats | None:
        """Each code's share of the first network's. The items of one place have equal parts."""
        if not (network := self.members.first):
            return None
        batch, pictures = self.members.inputs([record])
        encoded = network.events(batch, pictures, attend=True)
        if encoded.attention is None:
            return None
        slots, items = encoded.slots[batch.slots >= 0], batch.codes[batch.slots >= 0]
        shares = encoded.attention[0, slots] / slots.bincount()[slots] / encoded.attention.sum()
        found = np.bincount(items.cpu(), shares.cpu(), len(self.typical))
        return np.asarray(found[codes], float)

    def deletion(self, explanation: Explanation, random: np.random.Generator) -> dict[str, Floats]:
        """By method, the score as the parts that it ranks first are taken out."""
        record, codes = explanation.record, explanation.codes
        scores = explanation.scores | {RANDOM: random.random(len(explanation.scores[OCCLUSION]))}
        curves = {}
        for method, own in scores.items():
            ranks = (-own).argsort(kind="stable").argsort() / max(1, len(own))
            gone = [
                np.isin(record.tokens["code"], codes[ranks[: len(codes)] < share])
                for share in DELETED
            ]
            variants = [
                self._flattened(variant, ranks[len(codes) :] < share)
                for variant, share in zip(self._without(record, gone), DELETED, strict=True)
            ]
            curves[method] = 1 / (1 + np.exp(-self._log_odds(variants, explanation.which)))
        return curves

    def draw(self, explanation: Explanation, suffix: str) -> bytes:
        return draw(explanation.timeline, suffix)

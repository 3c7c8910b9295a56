"""A segmentation network, with how it is fed and read."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from vitrail.files import Json
from vitrail.imaging.drawing import Panel, outlined, panel
from vitrail.imaging.grid import Grid
from vitrail.imaging.image import Image
from vitrail.imaging.masks import Mask
from vitrail.imaging.products import Product
from vitrail.kinds.dense_model import Case, DenseModel, Example, Outcome, Survey
from vitrail.kinds.segmentation import Segmentation, planning
from vitrail.kinds.segmentation.windows import labelled, neighbours, slide
from vitrail.kinds.tensors import COLOUR, moments_of, planes_of
from vitrail.networks import from_monai
from vitrail.networks.attention import centres, part_of
from vitrail.networks.augmenting import random_turn, signed, toned
from vitrail.networks.hybrid import Design, Hybrid, resized

_ON_A_STRUCTURE = 0.4  # the share of patches that are sure to hold one
_POINTS = 200  # of each class, to centre such patches on


class Segmenter(DenseModel):
    kind: Segmentation

    def __init__(self, kind: Segmentation, plan: Json, weights: Path | None) -> None:
        super().__init__(kind, plan, weights)
        design, sizes = Design(**plan["design"]), (plan["channels"], 1 + len(kind.classes))
        self.network: Any = (
            from_monai.segmenter(plan["preset"], design, plan["patch"], *sizes)
            if plan["preset"] in from_monai.MULTIPLES
            else Hybrid(design, *sizes, weights)
        )

    @classmethod
    def make_plan(cls, kind: Segmentation, survey: Survey) -> Json:
        return planning.make_plan(kind, survey)

    def refusal(self, image: Image) -> str | None:
        if self.kind.in_mm and not Grid.of(image).in_mm:
            return "has no pixel spacing, and this model works in millimetres"
        if self.plan["moments"] and image.units != "hounsfield":
            return "is no CT image in Hounsfield units, and this model takes only those"
        return super().refusal(image)

    def _shape(self, grid: Grid) -> list[int]:
        """That the network sees, always with slices."""
        shape = self.plan.get("shape")
        if shape is None:
            extent = np.multiply(grid.shape, grid.spacing if self.kind.in_mm else 1)  # type: ignore[arg-type]
            shape = np.rint(extent / self.plan["spacing"]).clip(min=1).astype(int).tolist()
        return [1, *shape][-3:]

    def _slabs(self, image: Image, shape: Sequence[int]) -> Callable[[int, int], Tensor]:
        window, channels = self.plan["window"], self.plan["channels"]
        mean, deviation = self.plan["moments"] or (
            COLOUR if channels == 3 else moments_of(image, window)
        )
        between = neighbours(shape[0], len(image.pixels) if image.is_volume else 1)

        def slab(start: int, stop: int) -> Tensor:
            below, above, along = (own[start:stop] for own in between)
            needed, places = np.unique([below, above], return_inverse=True)
            planes = resized(planes_of(image, window, channels, needed), shape[1:], antialias=True)
            mixed = planes[places[0]].lerp(
                planes[places[1]], torch.tensor(along).float().view(-1, 1, 1, 1)
            )
            return ((mixed - mean) / deviation).transpose(0, 1)

        return slab

    def example(self, case: Case) -> dict[str, NDArray[Any]]:
        mask, shape = self.kind.mask_of(case.target), self._shape(Grid.of(case.images[0]))
        slab, labels = (
            self._slabs(case.images[0], shape),
            mask.values.reshape(-1, *mask.values.shape[-2:]),
        )
        pixels = torch.cat([slab(at, at + 32).half() for at in range(0, shape[0], 32)], dim=1)
        nearest = (
            (2 * np.arange(n) + 1) * of // (2 * n)
            for n, of in zip(shape, labels.shape, strict=True)
        )
        labels, own = labels[np.ix_(*nearest)], slice(3 - self.kind.axes, None)
        places = (np.argwhere(labels == n + 1) for n in range(len(self.kind.classes)))
        points = [p[np.arange(_POINTS) * len(p) // _POINTS] for p in places if len(p)]
        return {
            "pixels": pixels.numpy().reshape(-1, *shape[own]),
            "labels": labels.reshape(1, *shape[own]),
            "points": np.array(points, np.int16).reshape(-1, 3)[:, own],
        }

    def _patch(self, example: Example, strength: float) -> tuple[Tensor, Tensor]:
        plan, axes = self.plan, self.kind.axes
        patch, shape = torch.tensor(plan["patch"]), torch.tensor(example["labels"].shape[1:])
        slack = (shape - patch).clamp(min=0) / 2 + 0.06 * strength * patch
        offset = signed(axes) * slack
        if (
            len(points := example["points"])
            and (shape > 1.3 * patch).any()
            and torch.rand(()) < _ON_A_STRUCTURE
        ):
            point = points[torch.randint(len(points), ())].cpu() - shape / 2
            offset = (point + signed(axes) * patch / 4).clamp(-slack, slack)
        spacing = torch.tensor(plan.get("spacing", [1.0] * axes)).flip(0)
        angle = math.pi if plan["turn_over"] else 0.2 * strength
        turn = random_turn(axes, angle, in_plane=bool(spacing.max() > 2 * spacing.min()))
        stretch = (strength * (0.12 * signed(1) + 0.06 * signed(axes))).exp()
        for axis in plan["mirrored"]:
            stretch[axes - 1 - axis] *= 1 if torch.rand(()) < 0.5 else -1
        matrix = turn * spacing / spacing[:, None] * stretch * patch.flip(0) / 2

        # Only the part that the patch can reach is read.
        centre, reach = shape / 2 + offset, matrix.abs().sum(dim=1).flip(0) + 1
        start = (centre - reach).long().clamp(min=0).minimum(shape - 1)
        sides = ((centre + reach).ceil().long().minimum(shape) - start).clamp(min=1)
        pixels, labels = (
            part_of(example[k], start.tolist(), sides.tolist()).to(self.device)
            for k in ("pixels", "labels")
        )
        matrix, shift = (
            2 * matrix / sides.flip(0)[:, None],
            (2 * (centre - start) / sides - 1).flip(0),
        )
        grid = centres(plan["patch"], self.device)[None] @ matrix.T.to(self.device) + shift.to(
            self.device
        )
        return (
            grid_sample(pixels[None].float(), grid, align_corners=False),
            grid_sample(labels[None].float(), grid, "nearest", align_corners=False).long(),
        )

    def losses(self, examples: Sequence[Example], strength: float) -> Tensor:
        """Cross-entropy and Dice. Some of the batch enters each Dice, so empty patches count."""
        pixels, labels = map(
            torch.cat, zip(*(self._patch(own, strength) for own in examples), strict=True)
        )
        with self.rounded():
            logits = self.network(toned(pixels, strength)).output
        logs, labels = logits.contiguous().flatten(2).log_softmax(dim=1), labels.flatten(2)
        truth, guess = torch.zeros_like(logs).scatter_(1, labels, 1)[:, 1:], logs[:, 1:].exp()
        shared, total = (guess * truth).sum(dim=2), (guess + truth).sum(dim=2)
        shared, total = (own + 0.1 * own.mean(dim=0) for own in (shared, total))
        overlap = ((2 * shared + 1) / (total + 1)).mean(dim=1)
        losses: Tensor = 1 - overlap - logs.gather(1, labels).mean(dim=(1, 2))
        return losses

    def infer(self, case: Case) -> Outcome:
        grid, flat = Grid.of(image := case.images[0]), self.kind.axes == 2
        shape, embeddings = self._shape(grid), []

        def answer(pixels: Tensor) -> Tensor:
            with self.rounded():
                maps = self.network((pixels[:, 0] if flat else pixels)[None].to(self.device))
            embeddings.append(maps.embedding[0])
            probabilities: Tensor = maps.output[0].contiguous().softmax(dim=0)
            return probabilities[:, None] if flat else probabilities

        planes = slide(answer, self._slabs(image, shape), shape, [1, *self.plan["patch"]][-3:])
        values = labelled(planes, shape[0], [1, *grid.shape][-3:]).reshape(grid.shape)
        mask = Mask(values, tuple(self.kind.classes), grid, dict(self.kind.codes))
        embedding = torch.stack(embeddings).mean(dim=0)
        return Outcome(
            self.kind.row_of(mask),
            embedding,
            lambda: [Product(mask)],
            lambda: self._panels(case, mask),
        )

    def _panels(self, case: Case, mask: Mask) -> dict[str, Panel]:
        """Of a volume, the slice with most of the structures."""
        masks = {"label": self.kind.mask_of(case.target)} if case.target else {}
        stacks = {
            k: own.values.reshape(-1, *own.values.shape[-2:])
            for k, own in (masks | {"prediction": mask}).items()
        }
        at = int(np.argmax(sum(np.count_nonzero(own, axis=(1, 2)) for own in stacks.values())))
        plane = planes_of(case.images[0], self.plan["window"], 3, [at])[0]
        picture = panel(plane.movedim(0, -1).numpy())
        return {"image": picture} | {
            name: outlined(picture, own[at]) for name, own in stacks.items()
        }

"""A network that gives the field from a moving image to a fixed one."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.imaging.drawing import Panel, outlined, panel
from vitrail.imaging.grid import Grid
from vitrail.imaging.image import Image
from vitrail.imaging.products import FIELD, WARPED, Picture, Product
from vitrail.kinds.dense_model import Case, DenseModel, Example, Outcome, Survey
from vitrail.kinds.registration import Registration
from vitrail.kinds.tensors import median_shape, moments_of, multiple_of, planes_of, whole
from vitrail.networks import from_monai, warping
from vitrail.networks.attention import centres
from vitrail.networks.augmenting import signed
from vitrail.networks.hybrid import Design, Hybrid, resized
from vitrail.networks.warping import warp, warp_onto
from vitrail.stats.surfaces import dice

_MOST_PIXELS = {2: (192**2, 512**2), 3: (48**3, 128**3)}  # by axes, and by `roomy`
_UNIT = 0.1  # of a network's output, so that its first steps are small
# `span` is that of the local correlation; with none, the loss is the squared error.
_AS_PUBLISHED = {"span": 0, "smoothness": 0.02, "squarings": 0, "passes": 1, "refinement": 0}
_OWN = {
    "span": 7,
    "smoothness": 0.6,
    "squarings": 3,
    "passes": 2,
    "refinement": 20,
    "refinement_rate": 0.3,
    "blur": 3,
}


class Registrar(DenseModel):
    kind: Registration

    def __init__(self, kind: Registration, plan: Json, weights: Path | None) -> None:
        super().__init__(kind, plan, weights)
        self.axes = len(plan["shape"])
        self.networks = torch.nn.ModuleList(
            from_monai.voxelmorph(self.axes)
            if plan["preset"] == "voxelmorph"
            else Hybrid(Design(**plan["design"]), 2, self.axes).start_at_zero()
            for _ in range(plan["passes"])
        )

    @classmethod
    def make_plan(cls, kind: Registration, survey: Survey) -> Json:
        if len(planes := list(filter(None, survey.planes))) > 1:
            raise InputError(
                f"Registration needs images of one plane, found {' and '.join(planes)}. Leave the "
                "others out with data.exclude."
            )
        shape = median_shape(survey.images)
        scale = min(1, (_MOST_PIXELS[len(shape)][survey.roomy] / shape.prod()) ** (1 / len(shape)))
        scale = survey.size / shape.max() if survey.size else scale
        sides = [max(16, multiple_of(8, side * scale)) for side in shape]
        stages = 3 + (max(sides) > 64) + (max(sides) > 192)
        design = Design([[2] * len(shape)] * stages, (16, 48, 96, 128, 128)[:stages])
        return (
            survey.facts()
            | (_OWN if survey.preset == "hybrid" else _AS_PUBLISHED)
            | {
                "design": asdict(design),
                "shape": sides,
                "size": max(sides),
                "mirror": False,
                "batch_size": 4 if survey.roomy or len(shape) == 2 else 2,
                "learning_rate": 5e-4,
            }
        )

    def _planes(self, image: Image, channels: int = 1) -> Tensor:
        return whole(planes_of(image, self.plan["window"], channels), self.axes)

    def _pixels(self, image: Image) -> Tensor:
        """Both images fill the same grid, which is the first guess at how they match."""
        mean, deviation = moments_of(image, self.plan["window"])
        small = resized(self._planes(image), self.plan["shape"], antialias=True)
        return ((small - mean) / deviation).clamp(-4, 4)

    def example(self, case: Case) -> dict[str, NDArray[Any]]:
        return {"pixels": self._pixels(case.images[0]).half().numpy()}

    def _field(self, velocity: Tensor) -> Tensor:
        return resized(warping.integrated(velocity, self.plan["squarings"]), self.plan["shape"])

    def _misfit(self, moving: Tensor, fixed: Tensor, velocity: Tensor) -> Tensor:
        warped = warp(moving, self._field(velocity))
        if self.plan["span"]:
            unlike = 1 - warping.local_correlation(warped, fixed, self.plan["span"])
        else:  # as on intensities from 0 to 1
            unlike = ((warped - fixed) / 5).square().flatten(1).mean(dim=1)
        misfit: Tensor = unlike + self.plan["smoothness"] * warping.roughness(velocity)
        return misfit

    def _velocity(self, moving: Tensor, fixed: Tensor) -> tuple[Tensor, Tensor]:
        """Each pass sees the image as the ones before have moved it."""
        velocity: Any = None
        for network in self.networks:
            moved = moving if velocity is None else warp(moving, self._field(velocity.detach()))
            with self.rounded():
                maps = network(torch.cat([moved, fixed], dim=1), coarse=True)
            velocity = _UNIT * maps.output.contiguous() + (0 if velocity is None else velocity)
        return velocity, maps.embedding

    def losses(self, examples: Sequence[Example], strength: float) -> Tensor:
        """Each image is moved onto the next of the batch."""
        pixels = torch.cat([own["pixels"].to(self.device) for own in examples]).float()
        matrices = (0.06 * strength * signed(len(pixels), self.axes, self.axes + 1)).to(self.device)
        places = torch.nn.functional.pad(centres(self.plan["shape"], self.device), (0, 1), value=1)
        pixels = warp(pixels, torch.einsum("bij,...j->bi...", matrices, places))
        fixed = pixels.roll(1, dims=0)
        return self._misfit(pixels, fixed, self._velocity(pixels, fixed)[0])

    def _refined(self, moving: Tensor, fixed: Tensor, velocity: Tensor) -> Tensor:
        """Some steps of descent on this pair's own loss."""
        change = torch.zeros_like(velocity, requires_grad=True)
        descent = torch.optim.Adam([change], self.plan["refinement_rate"], (0.8, 0.95))

        def total() -> Tensor:
            smooth = warping.local_mean(
                warping.local_mean(change, self.plan["blur"]), self.plan["blur"]
            )
            return velocity + smooth / warping.half_sides(velocity)

        with torch.enable_grad():
            for step in range(steps := self.plan["refinement"]):
                descent.param_groups[0]["lr"] = self.plan["refinement_rate"] * (1 - step / steps)
                descent.zero_grad()
                self._misfit(moving, fixed, total()).sum().backward()
                descent.step()
        return total().detach()

    def infer(self, case: Case) -> Outcome:
        moving, fixed = (self._pixels(image).to(self.device) for image in case.images)
        velocity, embedding = self._velocity(moving, fixed)
        if self.plan["refinement"] and not case.brief:
            velocity = self._refined(moving, fixed, velocity)
        field, grid = self._field(velocity), Grid.of(case.images[1])
        alike = torch.corrcoef(torch.stack([warp(moving, field).flatten(), fixed.flatten()]))[0, 1]
        folding, reach = warping.folding_and_reach(field, grid.shape)
        row = {
            "prediction": "registered",
            "folding": folding,
            "correlation": alike.nan_to_num().item(),
            "displacement": reach,
        }
        outlines = []
        if masks := [
            self.kind.mask_of(own).values
            for own in json.loads(case.target or "{}").get("masks", [])
        ]:
            labels = torch.from_numpy(masks[0]).to(self.device).float()[None, None]
            before, after = (
                warp_onto(labels, own, grid.shape, "nearest")[0, 0].byte().numpy()
                for own in (0 * field, field)
            )
            for value, name in enumerate(self.kind.classes, start=1):
                if all((own == value).any() for own in masks):
                    was, now = (dice(own == value, masks[1] == value) for own in (before, after))
                    row |= {f"dice {name}": now, f"dice_gain {name}": now - was}
            outlines = [before, masks[1], after]
        return Outcome(
            row,
            embedding[0],
            lambda: self._products(case, field),
            lambda: self._panels(case, field, outlines),
        )

    def _products(self, case: Case, field: Tensor) -> list[Product]:
        (moving, _), field = case.images, field.cpu()
        source, grid = map(Grid.of, case.images)
        if moving.units == "hounsfield":  # a window would clip them
            values = torch.from_numpy(moving.pixels.astype(np.float32)).movedim(-1, 0)[None]
        else:
            values = self._planes(moving, moving.pixels.shape[-1])
        warped = warp_onto(values, field, grid.shape)[0].movedim(0, -1).numpy()
        placed, parts = source.affine and grid.affine, []
        for places, shifts, depth in warping.slabs(field, grid.shape):
            here, there = (
                (((own[0, :depth].flip(-1).double() + 1) * torch.tensor(on.shape) - 1) / 2).numpy()
                for own, on in ((places, grid), (places + shifts, source))
            )
            moved = (
                source.places(there) - grid.places(here) if placed else (there - here)[..., ::-1]
            )
            parts.append(moved.astype(np.float32))
        vectors = Picture(
            np.concatenate(parts), grid if placed else Grid(grid.shape), "displacement"
        )
        return [
            Product(Picture(warped, grid, moving.units, scale_of=0), 1, WARPED),
            Product(vectors, 1, FIELD),
        ]

    def _panels(self, case: Case, field: Tensor, outlines: list[Any]) -> dict[str, Panel]:
        moving, fixed = (self._planes(image).to(self.device) for image in case.images)
        shape = case.images[1].native_shape
        shown = {
            "moving": (moving, 0 * field),
            "fixed": (fixed, 0 * field),
            "warped": (moving, field),
        }
        at: Any = ...
        if self.axes == 3:
            at = np.count_nonzero(outlines[1], axis=(1, 2)).argmax() if outlines else shape[0] // 2
        panels = {
            name: panel(warp_onto(*own, shape)[0, 0].numpy()[at][..., None])
            for name, own in shown.items()
        }
        return panels | {
            name: outlined(panels[name], own[at])
            for name, own in zip(panels, outlines, strict=False)
        }

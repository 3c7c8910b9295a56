"""A detector, with how it is planned, fed and read."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.imaging.boxes import Box, Boxes, corners_of
from vitrail.imaging.drawing import Panel, boxed, panel
from vitrail.imaging.image import Image
from vitrail.kinds.dense import RESNET
from vitrail.kinds.dense_model import Case, DenseModel, Example, Outcome, Survey
from vitrail.kinds.detection import Detection
from vitrail.kinds.detection.detectors import DETECTORS, ByPeaks
from vitrail.kinds.detection.losses import Objects, centred, corners
from vitrail.kinds.symmetry import mirrored_axes
from vitrail.kinds.tensors import COLOUR, median_shape, multiple_of, planes_of
from vitrail.networks import detr
from vitrail.networks.attention import centres
from vitrail.networks.augmenting import signed, toned
from vitrail.networks.backbone import size_step
from vitrail.networks.hybrid import Design, resized
from vitrail.networks.peak_detr import MASK_SIDE

_SMALL_OBJECT = (22, 32)  # the pixels that the smaller objects should span, by `roomy`
_LARGE_OBJECT = 64  # pixels
_SIDES = ((224, 512), (448, 1024))  # the least and the most, likewise


class Detector(DenseModel):
    kind: Detection

    def __init__(self, kind: Detection, plan: Json, weights: Path | None) -> None:
        super().__init__(kind, plan, weights)
        self.detector = DETECTORS.get(plan["preset"], ByPeaks)(plan, len(kind.classes), weights)

    @classmethod
    def make_plan(cls, kind: Detection, survey: Survey) -> Json:
        truths, is_detr = (
            [Boxes.parse(case.target) for case in survey.cases],
            survey.preset == "detr",
        )
        boxes, most = (
            [box for own in truths for box in own.boxes],
            max(len(own.boxes) for own in truths),
        )
        if survey.preset == "cell_detr" and not all(box.outline or box.crowd for box in boxes):
            raise InputError(
                "params.yaml: train.model: cell_detr needs each object's outline, as COCO or YOLO "
                "polygons, and found boxes without one. Use `hybrid`."
            )
        if is_detr and most > detr.QUERIES:
            raise InputError(
                f"params.yaml: train.model: detr finds at most {detr.QUERIES} objects, and an "
                f"image has {most}. Use `hybrid`."
            )
        ends = np.concatenate(
            [corners_of(own.boxes).reshape(-1, 2, 2)[..., ::-1] / own.shape for own in truths]
        )
        sides = ends[:, 1] - ends[:, 0]
        small, large = np.percentile(np.sqrt(sides.prod(axis=1)), [5, 95]) if len(sides) else (1, 1)
        wanted = min(_SMALL_OBJECT[survey.roomy] / small, 2 * median_shape(survey.images).max())
        step = 32 if is_detr else size_step(str(survey.backbone))
        size = survey.size or multiple_of(step, np.clip(wanted, *_SIDES[survey.roomy]))
        spelt = kind.own_names({box.name for box in boxes})
        names = np.array([spelt[box.name] for box in boxes], str)
        places = {name: ends[names == name].mean(axis=1) for name in kind.classes}
        mirrored, counts = (
            mirrored_axes(survey, places, 1),
            np.array([len(own) + 1 for own in places.values()]),
        )
        # A further stage sees large objects whole.
        stages = 2 + int(large * size > _LARGE_OBJECT and survey.backbone == RESNET)
        design = Design(
            [(8, 8), (2, 2), (2, 2)][:stages],
            (96, 128, 128)[:stages],
            layers=1,
            backbone=survey.backbone,
            size=size,
        )
        emphasis = (counts.max() / counts) ** 0.3
        return survey.facts() | {
            "one_loss": survey.preset == "faster_rcnn",
            "design": asdict(design),
            "size": size,
            "queries": max(100, 2 * most),
            "objects": max(1, len(boxes) / len(truths)),
            "emphasis": (emphasis / np.average(emphasis, weights=counts)).tolist(),
            "mirror": bool(mirrored),
            "turn_over": len(mirrored) > 1,
            "batch_size": 8 if survey.roomy else 4,
            "learning_rate": 3e-5 if is_detr else 4e-4,
            "optimiser": "adamw" if is_detr else "muon",
        }

    def _pixels(self, image: Image) -> Tensor:
        return resized(
            planes_of(image, self.plan["window"], 3), [self.plan["size"]] * 2, antialias=True
        )

    def example(self, case: Case) -> dict[str, NDArray[Any]]:
        truth = Boxes.parse(case.target)
        boxes = [box for box in truth.boxes if not box.crowd]
        names = self.kind.own_names(box.name for box in boxes)
        example = {
            "pixels": (self._pixels(case.images[0]) * 255).round().byte().numpy(),
            "classes": np.array(
                [self.kind.classes.index(names[box.name]) for box in boxes], np.int64
            ),
            "corners": (corners_of(boxes) / np.tile(truth.shape[::-1], 2)).astype(np.float32),
        }
        if self.plan["preset"] == "cell_detr":
            from pycocotools.mask import decode

            masks = np.zeros((len(boxes), 1, MASK_SIDE, MASK_SIDE), np.uint8)
            for own, box in zip(masks, boxes, strict=True):
                whole = torch.from_numpy(decode(truth.run_lengths(box))).float()[None, None]
                own[:] = (resized(whole, own.shape[1:], antialias=True)[0] * 255).round()
            example["masks"] = masks
        return example

    def _augmented(self, example: Example, strength: float) -> tuple[Tensor, Objects]:
        example = {name: own.to(self.device) for name, own in example.items()}
        flips = torch.where(
            torch.rand(2) < torch.tensor([self.plan["mirror"], self.plan["turn_over"]]) / 2, -1, 1
        )
        matrix = (flips * (strength * (0.15 * signed(1) + 0.05 * signed(2))).exp()).diag()
        if self.plan["turn_over"] and torch.rand(()) < 0.5:
            matrix = matrix.flip(0)
        shift, inverse = (
            (0.15 * strength * signed(2)).to(self.device),
            matrix.inverse().to(self.device),
        )

        def moved(images: Tensor) -> Tensor:
            grid = centres(images.shape[2:], self.device) @ matrix.T.to(self.device) + shift
            return grid_sample(images, grid.expand(len(images), -1, -1, -1), align_corners=False)

        ends = ((2 * example["corners"].view(-1, 2, 2) - 1 - shift) @ inverse.T + 1) / 2
        whole = torch.cat([ends.amin(dim=1), ends.amax(dim=1)], dim=1)
        boxes = centred(whole.clamp(0, 1))
        kept = boxes[:, 2:].prod(dim=1) > 0.25 * centred(whole)[:, 2:].prod(dim=1)
        masks = moved(example["masks"][kept] / 255)[:, 0] if "masks" in example else None
        pixels = moved((example["pixels"] / 255 - COLOUR[0]) / COLOUR[1])
        return pixels, Objects(example["classes"][kept], boxes[kept], masks)

    def losses(self, examples: Sequence[Example], strength: float) -> Tensor:
        pixels, truths = zip(*(self._augmented(own, strength) for own in examples), strict=True)
        with self.rounded():
            losses: Tensor = self.detector.losses(toned(torch.cat(pixels), strength), truths)
        return losses

    def infer(self, case: Case) -> Outcome:
        image, classes = case.images[0], self.kind.classes
        with self.rounded():
            found = self.detector.detect(
                (self._pixels(image).to(self.device) - COLOUR[0]) / COLOUR[1]
            )
        scores, places = found.scores.flatten().topk(
            min(self.plan["queries"], found.scores.numel())
        )
        shape = image.native_shape
        ends = (
            corners(found.boxes).clamp(0, 1).double().cpu().numpy() * np.tile(shape[::-1], 2)
        ).round(2)
        boxes = []
        for score, place in zip(scores.tolist(), places.tolist(), strict=True):
            query, class_ = divmod(place, len(classes))
            outline = None if found.masks is None else _outline(found.masks[query], shape)
            if score:
                boxes.append(
                    Box(
                        classes[class_],
                        ends[query].tolist(),
                        float(f"{score:.6g}"),
                        outline=outline,
                    )
                )
        guess = Boxes(boxes, shape)
        return Outcome(
            self.kind.row_of(guess), found.embedding, list, lambda: self._panels(case, guess)
        )

    def _panels(self, case: Case, guess: Boxes) -> dict[str, Panel]:
        picture = panel(planes_of(case.images[0], self.plan["window"], 3)[0].movedim(0, -1).numpy())
        drawn = {"label": Boxes.parse(case.target).boxes} if case.target else {}
        drawn["prediction"] = [
            box for box, counts in zip(guess.boxes, self.kind.counted(guess), strict=True) if counts
        ]
        names = self.kind.own_names(box.name for own in drawn.values() for box in own)
        numbers = {name: self.kind.classes.index(own) for name, own in names.items()}
        return {"image": picture} | {
            name: boxed(picture, own, guess.shape, numbers) for name, own in drawn.items()
        }


def _outline(logits: Tensor, shape: Sequence[int]) -> str:
    from pycocotools.mask import encode

    inside = (resized(logits[None, None], shape)[0, 0] > 0).byte().cpu().numpy()
    return str(encode(np.asfortranarray(inside))["counts"].decode())

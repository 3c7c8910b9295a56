"""The detectors, behind one interface: losses for a batch, and the guesses for one image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vitrail.files import Json
from vitrail.kinds.detection import losses
from vitrail.kinds.detection.losses import Objects
from vitrail.networks.attention import centres
from vitrail.networks.detr import Detr
from vitrail.networks.hybrid import Design, Hybrid, Maps
from vitrail.networks.peak_detr import MaskHead, PeakDetr


class Detected(NamedTuple):
    scores: Tensor  # (guesses, classes)
    boxes: Tensor
    embedding: Tensor
    masks: Tensor | None = None  # logits


def _exact(like: Tensor) -> Any:
    return torch.autocast(like.device.type, enabled=False)


class ByPeaks(nn.Module):
    def __init__(self, plan: Json, classes: int, weights: Path | None) -> None:
        super().__init__()
        design = Design(**plan["design"])
        self.network = PeakDetr(design, classes, plan["queries"], weights)
        self.masks = MaskHead(design) if plan["preset"] == "cell_detr" else None
        self.emphasis, self.usual = nn.Buffer(torch.tensor(plan["emphasis"])), plan["objects"]

    def losses(self, pixels: Tensor, truths: Sequence[Objects]) -> Tensor:
        found, each = self.network(pixels), []
        places = (centres(found.maps.output.shape[2:], pixels.device).flatten(0, 1) + 1) / 2
        for n, true in enumerate(truths):
            with _exact(pixels):
                total = losses.peak_loss(
                    found.dense.logits[n], found.dense.boxes[n], places, true, self.emphasis
                )
                for logits, boxes in found.refined:
                    loss, queries, objects = losses.set_loss(
                        logits[n], boxes[n], true, self.emphasis
                    )
                    total = total + loss / len(found.refined)
            if self.masks and true.masks is not None and len(queries):
                asked = found.queries[n, queries], boxes[n, queries].detach()
                outlines = self.masks(*asked, found.maps.output[n], pixels[n])
                total = total + losses.mask_loss(outlines, true.masks[objects])
            each.append(total / self.usual)
        return torch.stack(each)

    def detect(self, pixels: Tensor) -> Detected:
        found = self.network(pixels)
        logits, boxes = (own[0] for own in found.refined[-1])
        masks = (
            self.masks(found.queries[0], boxes, found.maps.output[0], pixels[0])
            if self.masks
            else None
        )
        return Detected(logits.sigmoid(), boxes, found.maps.embedding[0], masks)


class ByDetr(nn.Module):
    def __init__(self, plan: Json, classes: int, weights: Path | None) -> None:
        super().__init__()
        self.network = Detr(classes, weights)

    def losses(self, pixels: Tensor, truths: Sequence[Objects]) -> Tensor:
        layers, _ = self.network(pixels)
        with _exact(pixels):
            each = [
                [losses.detr_loss(a[n], b[n], true) for a, b in layers]
                for n, true in enumerate(truths)
            ]
            return torch.stack([torch.stack(own).mean() for own in each])

    def detect(self, pixels: Tensor) -> Detected:
        (*_, last), embedding = self.network(pixels)
        return Detected(last.logits[0].softmax(dim=1)[:, :-1], last.boxes[0], embedding[0])


class _Features(nn.Module):
    def __init__(self, design: Design, weights: Path | None) -> None:
        super().__init__()
        self.hybrid, self.out_channels = Hybrid(design, 3, 0, weights), design.widths[0]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.hybrid.decode(pixels).output.float()


class ByFasterRcnn(nn.Module):
    """torchvision's, on the hybrid's maps without the transformer."""

    def __init__(self, plan: Json, classes: int, weights: Path | None) -> None:
        from torchvision.models.detection import FasterRCNN, faster_rcnn, rpn

        super().__init__()
        self.features = _Features(Design(**plan["design"] | {"layers": 0}), weights)
        self.classes, self.side, width = classes, plan["size"], self.features.out_channels
        self.network = FasterRCNN(
            self.features,
            min_size=self.side,
            max_size=self.side,
            image_mean=[0.0] * 3,
            image_std=[1.0] * 3,
            rpn_anchor_generator=rpn.AnchorGenerator(
                [[self.side / 2**n for n in range(1, 6)]], [[0.5, 1, 2]]
            ),
            rpn_pre_nms_top_n_train=600,
            rpn_post_nms_top_n_train=200,
            rpn_post_nms_top_n_test=2 * plan["queries"],
            box_head=faster_rcnn.TwoMLPHead(width * 49, 256),
            box_predictor=faster_rcnn.FastRCNNPredictor(256, classes + 1),
            box_batch_size_per_image=64,
            box_detections_per_img=plan["queries"],
            box_score_thresh=0.001,
        )
        del self.network.backbone  # as a module of both, its weights would be stored twice
        self.network.backbone = self.features.__call__

    def losses(self, pixels: Tensor, truths: Sequence[Objects]) -> Tensor:
        """It gives one loss for the batch."""
        wanted = [
            {"boxes": losses.corners(own.boxes) * self.side, "labels": own.classes + 1}
            for own in truths
        ]
        return (
            torch.stack([own.float() for own in self.network(list(pixels), wanted).values()])
            .sum()
            .expand(len(truths))
        )

    def detect(self, pixels: Tensor) -> Detected:
        seen: list[Tensor] = []
        with (
            self.features.register_forward_hook(lambda _, __, maps: seen.append(maps)),
            _exact(pixels),
        ):
            (found,) = self.network(list(pixels))
        scores = nn.functional.one_hot(found["labels"] - 1, self.classes) * found["scores"][:, None]
        return Detected(
            scores, losses.centred(found["boxes"] / self.side), Maps(seen[0], seen[0]).embedding[0]
        )


DETECTORS: dict[str, Any] = {"detr": ByDetr, "faster_rcnn": ByFasterRcnn}  # the others go by peaks

"""Losses on one image's guesses. Boxes are centre, width and height, as shares of the image."""

from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

_L1, _GIOU, _NO_OBJECT = 5, 2, 0.1


class Objects(NamedTuple):
    classes: Tensor
    boxes: Tensor
    masks: Tensor | None


def corners(boxes: Tensor) -> Tensor:
    centre, size = boxes.chunk(2, dim=-1)
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def centred(corners: Tensor) -> Tensor:
    low, high = corners.chunk(2, dim=-1)
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def overlap(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Intersection over union, plain and generalised."""
    (a, b), (c, d) = corners(first).chunk(2, dim=-1), corners(second).chunk(2, dim=-1)
    shared, around = (
        _area((b.minimum(d) - a.maximum(c)).clamp(min=0)),
        _area(b.maximum(d) - a.minimum(c)),
    )
    union = _area(b - a) + _area(d - c) - shared + 1e-9
    return shared / union, shared / union - 1 + union / (around + 1e-9)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _box_losses(guess: Tensor, true: Tensor) -> Tensor:
    return _L1 * (guess - true).abs().sum(dim=-1) + _GIOU * (1 - overlap(guess, true)[1])


@torch.no_grad()
def assign(scores: Tensor, boxes: Tensor, true: Objects) -> tuple[Tensor, Tensor]:
    """The Hungarian matching: some queries, and each one's object."""
    cost = _box_losses(boxes[:, None], true.boxes) - scores[:, true.classes]
    queries, objects = linear_sum_assignment(cost.nan_to_num().cpu().numpy())
    return torch.as_tensor(queries, device=boxes.device), torch.as_tensor(
        objects, device=boxes.device
    )


def detr_loss(logits: Tensor, boxes: Tensor, true: Objects) -> Tensor:
    queries, objects = assign(logits.softmax(dim=1), boxes, true)
    wanted = torch.full_like(logits[:, 0], logits.shape[1] - 1, dtype=torch.long)
    wanted[queries] = true.classes[objects]
    weights = torch.ones_like(logits[0])
    weights[-1] = _NO_OBJECT
    placing = _box_losses(boxes[queries], true.boxes[objects]).sum() / max(1, len(objects))
    return cross_entropy(logits, wanted, weights) + placing


def _quality_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """The quality focal loss (Li et al., 2020), summed."""
    errors = binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return (errors * (logits.sigmoid() - wanted).square()).sum()


def set_loss(
    logits: Tensor, boxes: Tensor, true: Objects, emphasis: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Summed, with the matching. A score is taught to say how well its box fits."""
    queries, objects = assign(2 * logits.sigmoid(), boxes, true)
    own, theirs, classes = boxes[queries], true.boxes[objects], true.classes[objects]
    wanted = torch.zeros_like(logits)
    wanted[queries, classes] = overlap(own.detach(), theirs)[0].sqrt()
    placing = (_box_losses(own, theirs) * emphasis[classes]).sum()
    return 2 * _quality_loss(logits, wanted) + placing / 2, queries, objects


def peak_loss(
    logits: Tensor, boxes: Tensor, places: Tensor, true: Objects, emphasis: Tensor
) -> Tensor:
    """Summed. Each object is a bell on its class's map, and the cells under it learn its box."""
    wanted = torch.zeros_like(logits)
    if not len(true.classes):
        return _quality_loss(logits, wanted) + 0 * boxes.sum()
    spread = (true.boxes[:, 2:] / 7).clamp(min=0.5 / len(places) ** 0.5)
    distances = ((places[:, None] - true.boxes[:, :2]) / spread).square().sum(dim=2)
    bells = (-(distances - distances.amin(dim=0)) / 2).exp()
    wanted.scatter_reduce_(1, true.classes.expand_as(bells), bells, "amax")
    height, owner = bells.max(dim=1)
    near = height > 0.2
    height, owner = height[near], owner[near]
    shares = height / torch.zeros_like(bells[0]).index_add_(0, owner, height)[owner]
    placing = (
        (1 - overlap(boxes[near], true.boxes[owner])[1]) * shares * emphasis[true.classes[owner]]
    )
    return _quality_loss(logits, wanted) / 2 + _GIOU * placing.sum()


def mask_loss(logits: Tensor, true: Tensor) -> Tensor:
    """Summed over objects."""
    guess = logits.sigmoid()
    dice = (2 * (guess * true).sum(dim=(1, 2)) + 1) / ((guess + true).sum(dim=(1, 2)) + 1)
    errors = binary_cross_entropy_with_logits(logits, true, reduction="none").mean(dim=(1, 2))
    return (1 - dice + 2 * errors).sum()

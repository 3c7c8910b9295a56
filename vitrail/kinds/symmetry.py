"""Along which axes images may be mirrored, judged by where their structures lie."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from vitrail.kinds.dense_model import Survey
from vitrail.kinds.tensors import channels_of
from vitrail.text import SIDED


def mirrored_axes(survey: Survey, centres: Mapping[str, Any], across: int) -> list[int]:
    """`centres` has each class's places, as (objects, axes) in shares of the image.

    Left and right, unless a class keeps to one side. Up and down too in colour pictures whose
    objects lie anywhere, as under a microscope: a radiograph has a way up wherever they lie.
    """
    if survey.mirror is False or (
        survey.mirror is None and any(re.search(SIDED, n) for n in centres)
    ):
        return []
    if survey.orientation_free:
        return [0, 1]

    def is_even(axis: int) -> bool:
        offsets = [np.array(own)[:, axis] - 0.5 for own in centres.values() if len(own)]
        return all(
            len(own) > 2 and abs(own.mean()) <= max(0.03, 0.7 * own.std()) for own in offsets
        )

    if not (survey.mirror or is_even(across)):
        return []
    scattered = all(np.std(own, axis=0).min() > 0.15 for own in centres.values() if len(own))
    flat_in_colour = not survey.images[0].is_volume and channels_of(survey.images) == 3
    return [0, 1] if flat_in_colour and scattered and is_even(1 - across) else [across]

"""The image that a label file is asked about."""

from dataclasses import dataclass, field

from vitrail.data.decode.limits import Unreadable
from vitrail.imaging.grid import Grid
from vitrail.kinds.base import TargetRules


class Misaligned(Unreadable):
    """A label file was drawn on another grid than its image's."""


@dataclass(frozen=True)
class Subject:
    path: str  # empty if it is not known
    grid: Grid
    has_namesake: bool = False  # among the images that share the label file
    rules: TargetRules = field(default_factory=TargetRules)

    def require_rows_and_columns(self) -> None:
        """Of a label with no position. Viewers disagree on which way up a NIfTI file lies."""
        if self.grid.affine and self.path.lower().endswith((".nii", ".nii.gz")):
            raise Misaligned("the image is NIfTI and the label has no position, so axes may differ")

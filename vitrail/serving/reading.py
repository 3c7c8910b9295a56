"""From the contents of one case's files to what the model and the monitor take."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from vitrail.data.decode import Unreadable, decode
from vitrail.data.measures import measure
from vitrail.files import Json
from vitrail.models.preprocessing import Frames
from vitrail.monitoring.features import image_traits

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor


def read_case(
    predictor: "Predictor", sources: Iterable[Sequence[bytes]], measured: bool
) -> tuple[list[Frames], Json]:
    """Each source is a file, or the files of a series."""
    frames, measures, first = [], [], None
    for source in sources:
        image = decode(source, predictor.bundle.decoding)
        if refusal := predictor.preprocessing.refusal(image):
            raise Unreadable(refusal)
        frames.append(predictor.preprocessing.frames(image))
        if measured:
            first = first or image
            measures.append(measure(image, letters=False))
    return frames, image_traits(measures, first) if first else {}

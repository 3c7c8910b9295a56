"""From the contents of one case's files to what the model and the monitor take."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from vitrail.data.decode import Unreadable, decode
from vitrail.data.measures import measure
from vitrail.files import Json
from vitrail.imaging.image import Image
from vitrail.monitoring.features import image_traits
from vitrail.records.history import History

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor


def read_case(
    predictor: "Predictor",
    sources: Iterable[Sequence[bytes]],
    measured: bool,
    history: History | None = None,
) -> tuple[Any, Json]:
    """Each source is a file, or the files of a series."""
    measures, first = list[dict[str, float]](), list[Image]()

    def images() -> Iterator[Image]:
        for source in sources:
            image = decode(source, predictor.bundle.decoding)
            if refusal := predictor.refusal(image):
                raise Unreadable(refusal)
            first[:] = first or [image]
            if measured and predictor.bundle.kind.watches_pixels:
                measures.append(measure(image, letters=False))
            yield image

    case = predictor.prepared(chain([history] if history else [], images()))
    if not measured:
        return case, {}
    return case, (image_traits(measures, first[0]) if first else {}) | predictor.traits(case)

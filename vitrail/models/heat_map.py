"""Draw an explanation."""

from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from vitrail.imaging.drawing import enlarged, panel, sheet

if TYPE_CHECKING:
    from vitrail.models.explain import Explanation

_MOST_PLANES = 4


def draw(explanation: "Explanation", suffix: str) -> bytes:
    """The image, then each map over it. Of many frames, a row each for those with most evidence."""
    maps = {name: _stretched(heat.clip(0)) for name, heat in explanation.maps.items()}
    strongest = np.argsort(-next(iter(maps.values())).sum(axis=(1, 2)), kind="stable")
    rows = []
    for plane in np.sort(strongest[:_MOST_PLANES]):
        picture = panel(explanation.planes[plane].transpose(1, 2, 0))
        title = (
            f"frame {plane + 1} of {len(strongest)}"
            if len(strongest) > 1
            else "as the model sees it"
        )
        rows.append(
            {title: picture} | {name: _over(picture, heat[plane]) for name, heat in maps.items()}
        )
    return sheet(rows, suffix)


def _stretched(heat: Any) -> Any:
    return (heat - heat.min()) / max(np.ptp(heat), 1e-30)


def _over(picture: Any, heat: Any) -> Any:
    colours = cv2.applyColorMap((255 * enlarged(heat)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return (0.45 * picture.mean(axis=2, keepdims=True) + 0.55 * colours).astype(np.uint8)

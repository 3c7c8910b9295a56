"""Draw an explanation."""

from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

if TYPE_CHECKING:
    from vitrail.models.explain import Explanation

_SIDE, _CAPTION = 224, 20
_MOST_PLANES = 4


def draw(explanation: "Explanation", suffix: str) -> bytes:
    """The image, then each map over it. Of many frames, a row each for those with most evidence."""
    maps = {name: _stretched(heat.clip(0)) for name, heat in explanation.maps.items()}
    strongest = np.argsort(-next(iter(maps.values())).sum(axis=(1, 2)), kind="stable")
    rows = []
    for plane in np.sort(strongest[:_MOST_PLANES]):
        picture = np.atleast_3d(_enlarged(explanation.planes[plane].transpose(1, 2, 0)))
        picture = np.broadcast_to(picture[..., ::-1], (_SIDE, _SIDE, 3))
        title = (
            f"frame {plane + 1} of {len(strongest)}"
            if len(strongest) > 1
            else "as the model sees it"
        )
        panels = {title: picture} | {
            name: _over(picture, heat[plane]) for name, heat in maps.items()
        }
        rows.append(np.hstack([_captioned(panel, name) for name, panel in panels.items()]))
    return cv2.imencode(suffix, np.vstack(rows))[1].tobytes()


def _stretched(heat: Any) -> Any:
    return (heat - heat.min()) / max(np.ptp(heat), 1e-30)


def _enlarged(plane: Any) -> Any:
    return cv2.resize(np.ascontiguousarray(plane), (_SIDE, _SIDE), interpolation=cv2.INTER_LINEAR)


def _over(picture: Any, heat: Any) -> Any:
    heat = _enlarged(heat)
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return (0.45 * picture.mean(axis=2, keepdims=True) + 0.55 * colours).astype(np.uint8)


def _captioned(panel: Any, text: str) -> Any:
    framed = np.pad(panel, ((0, _CAPTION), (1, 1), (0, 0)), constant_values=255)
    cv2.putText(
        framed, text, (2, _SIDE + 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (60, 60, 60), 1, cv2.LINE_AA
    )
    return framed

"""How often a search finds a case's own report, or a report's own image."""

from typing import Any

import numpy as np
from scipy.stats import hypergeom

from vitrail.stats.scored import Codes, Floats, ScoredMeans

_WITHIN = (1, 5, 10)


def recall_both_ways(
    similarity: Any, owns: Codes, rows: Codes, cases: int
) -> dict[str, ScoredMeans]:
    """`similarity` is (images, reports), and `owns` has each image's report. A tie is a miss.

    The images are those at `rows` among all `cases`.
    """
    (images, reports), is_own = similarity.shape, owns[:, None] == np.arange(similarity.shape[1])
    to_report = ((similarity >= similarity[is_own][:, None]) & ~is_own).sum(axis=1)
    best = np.where(is_own, similarity, -np.inf).max(axis=0)
    to_image = ((similarity >= best) & ~is_own).sum(axis=0)[owns]

    def scored(hits: list[Floats]) -> ScoredMeans:
        values = np.full((len(_WITHIN), cases, 1), np.nan)
        values[:, rows, 0] = hits
        return ScoredMeans(
            ("all",), {f"recall_at_{k}": v for k, v in zip(_WITHIN, values, strict=True)}
        )

    sharing = is_own.sum(axis=0)[owns]
    return {
        "from image to report": scored([to_report < k for k in _WITHIN]),
        "from image to report, by chance": scored(
            [np.full(images, min(1, k / reports)) for k in _WITHIN]
        ),
        "from report to image": scored([to_image < k for k in _WITHIN]),
        "from report to image, by chance": scored(
            [hypergeom.sf(0, images, sharing, min(k, images)) for k in _WITHIN]
        ),
    }

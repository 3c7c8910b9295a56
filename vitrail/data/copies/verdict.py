"""Whether the evidence on a pair shows a copy, and in what way the copy differs."""

import numpy as np
from numpy.typing import NDArray

from vitrail.data.copies.align import edge_move
from vitrail.data.copies.compare import Evidence
from vitrail.data.copies.filters import Floats
from vitrail.data.copies.votes import Candidates

WORTH_COMPARING = 0.83  # the correlation of two aligned reliefs
_TURNS = (
    "",
    "mirrored",
    "flipped",
    "rotated",
    "rotated and mirrored",
    "rotated",
    "rotated",
    "rotated and mirrored",
)


def is_copy(pairs: Candidates, evidence: Evidence) -> NDArray[np.bool_]:
    similarity, rarity, in_place = evidence.similarity, pairs.rarity, ~_is_cropped(pairs.warp)
    # Unrelated chest X-rays reach a similarity of about 0.65, and two of one patient 0.88.
    # The more a pair shares with nobody else, the more damage the copy may have suffered.
    alike = similarity > np.interp(rarity, [0, 2, 12], [0.95, 0.88, 0.8])
    # Look-alikes seldom line up edge to edge, as a heavily recompressed copy does.
    alike |= in_place & (similarity > 0.8) & (evidence.misfit < 2.3) & (rarity > 1.5)

    # Two exposures of one scene each have their own noise. A copy keeps the noise or loses it.
    grain_allowed = np.select([rarity < 1, rarity < 14], [0.8, 1.6], np.inf)
    alike &= (evidence.own_grain < grain_allowed) | (evidence.shared_grain > 0.22)

    # What many images share is a template, unless next to nothing tells the two apart.
    common = (pairs.crowding > 0.85) & (rarity < 3)
    faithful = alike & (similarity > 0.97) & (evidence.own_grain < 1.9)
    same = in_place & (similarity > 0.75) & (evidence.misfit < 1.05)
    return np.asarray((evidence.detail > 0.15) & np.where(common, faithful | same, alike))


def changes(pairs: Candidates, evidence: Evidence) -> list[str]:
    """Such as "mirrored and cropped". A thumbnail does not show resizing or recompression."""
    words = zip(
        np.take(_TURNS, pairs.turns),
        np.where(_is_cropped(pairs.warp), "cropped", ""),
        np.where(evidence.brightening > 4, "brightened", ""),
        strict=True,
    )
    phrases = (" and ".join(filter(None, some)) for some in words)
    return [phrase.replace(" and ", ", ", phrase.count(" and ") - 1) for phrase in phrases]


def _is_cropped(warp: Floats) -> NDArray[np.bool_]:
    return edge_move(warp) > 0.008

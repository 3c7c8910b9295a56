"""Whether the evidence on a pair shows a copy, and in what way the copy differs."""

import numpy as np
from numpy.typing import NDArray

from vitrail.data.copies.compare import Evidence
from vitrail.data.copies.filters import Floats
from vitrail.data.copies.votes import Candidates

WORTH_COMPARING = 0.75  # the correlation of two aligned reliefs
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
    # Unrelated chest X-rays reach a similarity of about 0.65, and two of one patient 0.85.
    # The more a pair shares with nobody else, the more damage the copy may have suffered.
    alike = evidence.similarity > np.interp(pairs.rarity, [0, 2, 8], [0.92, 0.86, 0.78])
    # Two exposures of one scene each have their own noise. A copy keeps the noise or loses it.
    two_exposures = (evidence.own_grain > 1.8) & (evidence.shared_grain < 0.22) & (pairs.rarity < 7)
    # What many images share is a template, unless next to nothing tells them apart.
    common = (pairs.crowding > 0.85) & (pairs.rarity < 3)
    faithful = (evidence.similarity > 0.97) & (evidence.own_grain < 2)
    same = (evidence.misfit < 0.42) & (evidence.similarity > 0.75) & ~_is_cropped(pairs.warp)
    return np.asarray(
        (evidence.detail > 0.15) & (same | alike & ~two_exposures & (faithful | ~common))
    )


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
    edge_moves = abs(warp[..., 0] - 1) / 2 + abs(warp[..., 1])
    return np.asarray(edge_moves.max(1) > 0.008)

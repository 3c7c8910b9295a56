"""DICOM's way from stored grey values to the screen: rescale, then VOI, then MONOCHROME1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode.frames import Frame, Window, numbers
from vitrail.data.decode.headers import field, text
from vitrail.data.decode.reading import Levels, extremes, linear, stretched


def rescaled(stored: NDArray[Any], frame: Frame, header: Any) -> NDArray[Any]:
    if tables := field(header, "ModalityLUTSequence"):
        return _looked_up(stored, tables[0], header)[0]
    return linear(stored, frame.slope, frame.intercept)


def padding(stored: NDArray[Any], header: Any) -> NDArray[np.bool_] | None:
    """Where the file says that there is no image, such as outside a scanner's circle."""
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(stored.dtype.str[1:], "")
    value = numbers(header, f"{prefix}PixelPaddingValue", 1)
    if not value:
        return None
    ends = [*value, *(numbers(header, f"{prefix}PixelPaddingRangeLimit", 1) or ())]
    if stored.dtype.kind == "i":  # often written as unsigned
        ends = [end - 65536 if end > 32767 else end for end in ends]
    return (stored >= min(ends)) & (stored <= max(ends))


def displayed(
    values: NDArray[Any],
    padded: NDArray[np.bool_] | None,
    frames: Sequence[Frame],
    header: Any,
    as_stored: bool,
) -> tuple[NDArray[Any], Levels | None]:
    """One mapping for all frames. With `as_stored`, 8 bits that have no VOI are left alone."""
    invert = text(header, "PhotometricInterpretation") == "MONOCHROME1"
    table, window = frames[0].voi_table, _widest([frame.window for frame in frames])
    if table is not None and all(frame.voi_table == table for frame in frames):
        entries, white = _looked_up(values, table, header)
        shown: NDArray[Any] = stretched(entries, (0, white))
    elif window and window.sigmoid:
        centre, width = (window.low + window.high) / 2, window.high - window.low
        # The standard's 1 / (1 + exp(-4 x)), in a form that cannot overflow.
        shown = stretched(np.tanh((values.astype(np.float32) - centre) * (2 / width)), (-1, 1))
    elif as_stored and values.dtype == np.uint8 and window in (None, (0, 255, False)):
        shown = values
    elif window:
        shown = stretched(values, window[:2])
    else:
        if padded is not None and padded.any() and not padded.all():
            real = values[~padded]
            values = np.where(padded, real.max() if invert else real.min(), values)
        if not invert:
            return values, extremes(values)
        shown = stretched(values, extremes(values))
    return np.invert(shown) if invert else shown, None


def _widest(windows: Sequence[Window | None]) -> Window | None:
    """MR scanners set a window for each slice. The volume's takes them all in."""
    known = [window for window in windows if window]
    if len(known) < len(windows):
        return None
    lows, highs, sigmoids = zip(*known, strict=True)
    return Window(min(lows), max(highs), all(sigmoids))


def _looked_up(values: NDArray[Any], table: Any, header: Any) -> tuple[NDArray[np.uint16], int]:
    """Apply a modality or VOI table (PS3.3 C.11.1.1). Also gives the entry that means white."""
    count, first, bits = table.LUTDescriptor
    count, data = count % 65536 or 65536, table.LUTData
    if isinstance(data, bytes):
        order = "<" if header.original_encoding[1] else ">"
        data = np.frombuffer(data, f"{order}u2" if len(data) >= 2 * count else "u1")
    entries = np.array(data, np.uint16, ndmin=1)[:count]
    if first > 32767 and values.min() < 0:  # a negative number, written as unsigned
        first -= 65536
    index = np.rint(values.astype(np.float32) - first).clip(0, count - 1).astype(np.uint16)
    # Some tables overflow the depth that they declare.
    return entries[index], 2 ** max(int(bits), int(entries.max()).bit_length()) - 1

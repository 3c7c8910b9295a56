"""Why a source is refused, and how large it may be."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from vitrail.errors import InputError, VitrailError

MAX_BYTES = 4 << 30  # of a file or a folder: on disk, once inflated, and as decoded values
MAX_PIXELS = 150_000_000  # of one frame
MAX_FRAMES = 20_000  # also the files of one folder
MAX_VALUES = 1 << 30  # frames x rows x columns x channels
MAX_PLACES = 1 << 22  # on the grid of a slide's tiles
MAX_SEARCH = 1 << 33  # pixels decoded from one level of a slide, in the search for tissue


class Unreadable(InputError):
    """A source is no image that vitrail can use.

    The message is stored, so it never quotes a name, a path or text from the file.
    """


class NeedsTiles(Unreadable):
    """A slide that cannot be read as one picture."""


@contextmanager
def refusing(format: str) -> Iterator[None]:
    """On a damaged file, decoders raise nearly anything, and their messages may quote it."""
    try:
        yield
    except (VitrailError, MemoryError, ImportError):  # said already, or no fault of the file
        raise
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) else None
        raise Unreadable(cause or f"a damaged or truncated {format} file") from error


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise Unreadable(f"{count:,} bytes, over the limit of {MAX_BYTES:,}")


def check_extent(frames: int, rows: int, columns: int, channels: int, itemsize: int) -> None:
    """Call this with what a header claims, before anything of that size is allocated."""
    if min(frames, rows, columns, channels) < 1:
        raise Unreadable("its header gives it no pixels")
    if rows * columns > MAX_PIXELS:
        raise Unreadable(f"{rows:,} by {columns:,} pixels, over the limit of {MAX_PIXELS:,}")
    if frames > MAX_FRAMES:
        raise Unreadable(f"{frames:,} frames, over the limit of {MAX_FRAMES:,}")
    if (values := frames * rows * columns * channels) > MAX_VALUES:
        raise Unreadable(f"{values:,} values, over the limit of {MAX_VALUES:,}")
    check_bytes(values * itemsize)


def check_inflated_size(deflated: bytes) -> None:
    """Inflate a piece at a time and keep none, so that a bomb costs no memory."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    for start in range(0, len(deflated), 1 << 14):  # deflate gains at most about 1,000 times
        size += len(inflater.decompress(deflated[start : start + (1 << 14)]))
        if size > MAX_BYTES:
            raise Unreadable(f"inflates to over the limit of {MAX_BYTES:,} bytes")
        if inflater.eof:
            return

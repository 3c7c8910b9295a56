"""Errors that a user can act on. Each carries the exit status of the command line."""

from collections.abc import Iterator
from contextlib import contextmanager


class VitrailError(Exception):
    """Work could not be done, for a reason that the message gives in full."""

    exit_code = 1


class InputError(VitrailError):
    """Bad input or config. The message has the place, what was expected, and the fix."""

    exit_code = 2


class CheckFailed(VitrailError):
    """A check ran and said no."""

    exit_code = 3


class Unavailable(VitrailError):
    """A service or a node is out of reach, or busy. The same work may succeed later."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of a library that only an extra installs."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"This needs {error.name}. Where vitrail is installed, run "
            f"`pip install 'vitrail[{extra}]'`."
        ) from None

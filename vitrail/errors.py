"""Errors that a user can act on. Each carries the exit status of the command line."""


class VitrailError(Exception):
    """Work could not be done, for a reason that the message gives in full."""

    exit_code = 1


class InputError(VitrailError):
    """Bad input or config. The message has the place, what was expected, and the fix."""

    exit_code = 2


class CheckFailed(VitrailError):
    """A check ran and said no."""

    exit_code = 3

"""What a command answers, for people and for programs."""

import sys
import traceback
from dataclasses import dataclass

from vitrail.errors import VitrailError
from vitrail.files import Json

SYNTHETIC = "Synthetic data: these figures say nothing about real patients."


@dataclass(frozen=True)
class Reply:
    data: Json
    lines: list[str]
    exit_code: int = 0

    def text(self) -> str:
        return "\n".join([SYNTHETIC, *self.lines] if self.data.get("synthetic") else self.lines)


def failure(error: Exception) -> Reply:
    """Print an error. Only one that vitrail did not foresee gets a traceback."""
    foreseen = isinstance(error, VitrailError) or (isinstance(error, OSError) and error.errno)
    if foreseen:
        print(f"vitrail: {error}", file=sys.stderr)
    else:
        traceback.print_exception(error)
    message = str(error) if foreseen else f"{type(error).__name__}: {error}"
    return Reply({"error": message}, [], getattr(error, "exit_code", 1))

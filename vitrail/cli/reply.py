"""What a command answers, for people and for programs."""

import re
import shutil
import sys
import textwrap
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
        lines = [SYNTHETIC, *self.lines] if self.data.get("synthetic") else self.lines
        return "\n".join(map(_fitted, lines) if sys.stdout.isatty() else lines)


def _fitted(line: str) -> str:
    """Wrapped under its own text. What a reader may copy, a path or a `command`, stays whole."""
    margin = re.match(r"(\S+ {2,})| *", line)
    assert margin
    indent = " " * (margin.end() + 2 * (not margin[1]))
    glued = re.sub(r"`[^`]*`|ssh-ed25519 ", lambda found: found[0].replace(" ", "\0"), line)
    return textwrap.fill(
        glued,
        shutil.get_terminal_size().columns,
        subsequent_indent=indent,
        replace_whitespace=False,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def failure(error: Exception) -> Reply:
    """Print an error. Only one that vitrail did not foresee gets a traceback."""
    foreseen = isinstance(error, VitrailError) or (isinstance(error, OSError) and error.errno)
    if foreseen:
        print(f"vitrail: {error}", file=sys.stderr)
    else:
        traceback.print_exception(error)
    message = str(error) if foreseen else f"{type(error).__name__}: {error}"
    return Reply({"error": message}, [], getattr(error, "exit_code", 1))

"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _Lines:
    """A stream that gives each redraw of a bar a line of its own."""

    def write(self, text: str) -> None:
        if line := text.strip("\r").rstrip():
            print(line, file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def progress(label: str, total: int, items: Iterable[Any] | None = None) -> Any:
    """Nothing shows until the work has lasted a second."""
    terminal = sys.stderr.isatty()
    return tqdm(
        items,
        desc=f"  {label}",
        total=total,
        file=sys.stderr if terminal else _Lines(),
        delay=1,
        leave=False,
        miniters=0,
        mininterval=0.2 if terminal else 10,
        bar_format="{desc} {percentage:3.0f}% |{bar:20}| {elapsed}<{remaining}{postfix}",
    )

"""How far along its schedule a fit is: by steps, by the clock, or as an earlier run was."""

import math
import time
from dataclasses import dataclass, field

from vitrail.errors import VitrailError


@dataclass
class Pace:
    steps: int
    seconds: float = math.inf
    replay: list[float] | None = None
    realised: list[float] = field(default_factory=list)  # the share done after each step
    until: float = 1  # the share at which the loop stops for now

    def __post_init__(self) -> None:
        self._from = self.done
        self._deadline = time.monotonic() + self.seconds * (1 - self.done)
        self._started: float | None = None

    @property
    def done(self) -> float:
        return self.realised[-1] if self.realised else 0.0

    def after_step(self, reserve: float) -> float:
        """`reserve` seconds are held back for the last validation."""
        step, now = len(self.realised), time.monotonic()
        if self.replay is not None:
            if step >= len(self.replay):
                raise VitrailError("The recorded schedule ends early. Train without train.replay.")
            return self.replay[step]
        # The first step may compile, and must not use up the warm-up.
        self._started = self._started or now
        span = max(self._deadline - reserve - self._started, self.seconds * (1 - self._from) / 4)
        by_clock = self._from + (1 - self._from) * (now - self._started) / span
        return min(float(self.until), round(max(self.done, (step + 1) / self.steps, by_clock), 9))

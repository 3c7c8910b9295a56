"""Draw a prediction's evidence on the patient's timeline."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

CELLS = 5  # along an image's side
_NAMES, _LINE, _BARS, _ATTENTION, _ROW, _SIDE = 210, 380, 150, 70, 24, 180
_FOR, _AGAINST, _INK, _FAINT = (196, 38, 29), (35, 88, 166), (28, 35, 48), (205, 210, 220)
_MOST_MARKS = 400


@dataclass(frozen=True)
class Row:
    name: str
    effect: float  # on the log odds
    attention: float | None = None
    events: Any = None
    effects: Any = None  # for each event, that of its period


@dataclass(frozen=True)
class Timeline:
    about: str
    hours: float
    rows: Sequence[Row]
    groups: Sequence[Row]  # of the code hierarchy
    picture: tuple[Any, Any] | None  # a frame, and the effect of each cell


def _colour(effect: float, most: float) -> tuple[int, ...]:
    strength = min(1, abs(effect) / most) ** 0.6
    return tuple(
        np.rint(
            np.multiply(_FOR if effect > 0 else _AGAINST, strength)
            + np.multiply((170, 176, 188), 1 - strength)
        ).astype(int)
    )


def _ago(hours: float) -> str:
    unit, size = ("years", 8766) if hours > 17_000 else ("days", 24) if hours > 100 else ("h", 1)
    return f"{hours / size:.3g} {unit} before"


def draw(timeline: Timeline, suffix: str) -> bytes:
    lines = len(timeline.rows) + len(timeline.groups) + bool(timeline.groups)
    height = _ROW * (lines + 3) + (_SIDE + 8) * bool(timeline.picture)
    page = Image.new("RGB", (_NAMES + _LINE + _BARS + _ATTENTION, height), "white")
    pen = ImageDraw.Draw(page)
    pen.font = ImageFont.load_default(14)
    most = max((abs(row.effect) for row in (*timeline.rows, *timeline.groups)), default=0) or 1
    middle, right = _NAMES + _LINE + _BARS // 2, _NAMES + _LINE - 14

    def write(x: float, line: float, text: str, anchor: str = "lm", colour: Any = _INK) -> None:
        pen.text((x, _ROW * (line + 0.5)), text, colour, anchor=anchor)

    write(
        4,
        0,
        f"Red speaks for {timeline.about[:50]}, and blue against. A higher dot is a higher value.",
    )
    write(_NAMES, 1, _ago(timeline.hours))
    write(right, 1, "prediction time", "rm")
    write(middle, 1, "effect", "mm")
    if any(row.attention is not None for row in timeline.rows):
        write(page.width - 4, 1, "attention", "rm")
    if timeline.groups:
        write(4, 2 + len(timeline.rows), "Over the code hierarchy:")
    numbered = [*enumerate(timeline.rows, 2), *enumerate(timeline.groups, 3 + len(timeline.rows))]
    for line, row in numbered:
        y, reach = _ROW * (line + 0.5), (_BARS // 2 - 6) * row.effect / most
        write(4, line, row.name[: 26 if row.events is not None else 70])
        pen.rectangle(
            (middle + min(0, reach), y - 6, middle + max(0, reach), y + 6),
            _colour(row.effect, 1e-9),
        )
        side = 1 if row.effect <= 0 else -1
        write(middle + 4 * side, line, f"{row.effect:+z.2f}", "lm" if side > 0 else "rm")
        if row.attention is not None:
            write(page.width - 4, line, f"{row.attention:.0%}", "rm")
        if row.events is None:
            continue
        if np.isnan(row.events["hours"]).all():
            write(_NAMES, line, f"{row.events['value'][-1]:.4g}".replace("nan", "throughout"))
            continue
        pen.line((_NAMES, y, right, y), _FAINT)
        every = slice(None, None, 1 + len(row.events) // _MOST_MARKS)
        for event, effect in zip(row.events[every], row.effects[every], strict=True):
            x = right - (right - _NAMES) * np.nan_to_num(event["hours"]) / timeline.hours
            pen.circle((x, y - 3.2 * np.nan_to_num(event["z"])), 3, _colour(effect, most / 2))
    if timeline.picture:
        frame, effects = timeline.picture
        plane = frame.transpose(1, 2, 0) if len(frame) == 3 else frame[len(frame) // 2]
        shown = Image.fromarray(plane).convert("RGB").resize((_SIDE, _SIDE))
        top = np.abs(effects).max() or 1
        tints = np.array([[_colour(own, top) for own in row] for row in effects], np.uint8)
        heat = Image.fromarray(tints).resize(shown.size, Image.Resampling.BILINEAR)
        for n, own in enumerate((shown, Image.blend(shown.convert("L").convert("RGB"), heat, 0.6))):
            page.paste(own, (_NAMES + n * (_SIDE + 6), height - _SIDE - 8))
    page.save(content := io.BytesIO(), Image.registered_extensions()[suffix], quality=88)
    return content.getvalue()

"""`vitrail inspect`: what the reader makes of one image, before any resizing."""

import io
from argparse import Namespace
from pathlib import Path

import numpy as np

from vitrail.cli.reply import Reply
from vitrail.data.decode import NeedsTiles, Reading, Unreadable, decode, read, read_source
from vitrail.errors import InputError
from vitrail.files import Json, require_folder, write_bytes
from vitrail.imaging.image import DecodeRecipe

_SAMPLE = DecodeRecipe(max_side=0, tiles=16)


def inspect(args: Namespace) -> Reply:
    if args.save:
        _check_target(args.save, args.file)
    try:
        reading, slide = _read(read_source(args.file))
    except Unreadable as error:
        raise InputError(f"{args.file}: {error}.") from error
    image = reading.to_image()
    values = reading.values[..., 0] if reading.values.shape[-1] == 1 else reading.values
    units = "source" if reading.levels else image.units
    levels = reading.levels or (None if reading.hounsfield else (0, np.iinfo(values.dtype).max))
    facts: Json = {
        "file": str(args.file),
        "shape": list(values.shape),
        "axes": ["slices", "rows", "columns", "channels"][not image.is_volume :][: values.ndim],
        "spacing": image.spacing_mm and list(image.spacing_mm),
        "plane": image.plane or None,
        "affine": image.affine and np.reshape(image.affine, (4, 4)).tolist(),
        "units": units,
        "dtype": values.dtype.name,
        "range": [values.min().item(), values.max().item()],
        "black_white": levels and list(levels),
        "modality": image.modality,
        "header": image.header,
        "saved": args.save and str(args.save),
    }
    if slide:
        facts |= {"slide": slide, "axes": ["tiles", *facts["axes"][1:]]}
    if args.save:
        content = io.BytesIO()
        np.save(content, np.ascontiguousarray(values))
        write_bytes(args.save, content.getvalue())
    return Reply(facts, _lines(facts))


def _read(contents: list[bytes]) -> tuple[Reading, list[int] | None]:
    """Of a slide that cannot be read whole, some tiles, and its rows and columns."""
    try:
        return read(contents), None
    except NeedsTiles:
        tiles = decode(contents, _SAMPLE)
    return Reading(tiles.pixels, spacing_mm=tiles.spacing_mm), list(tiles.native_shape[1:])


def _check_target(target: Path, source: Path) -> None:
    inside = source.is_dir() and target.resolve().parent == source.resolve()
    if inside or (target.exists() and source.exists() and target.samefile(source)):
        raise InputError(f"--save {target}: the source is never changed. Save somewhere else.")
    if target.suffix.lower() != ".npy" or target.is_dir():
        raise InputError(f"--save {target}: expected the name of a file that ends in .npy.")
    require_folder(target.parent)


def _lines(facts: Json) -> list[str]:
    shape = " x ".join(map(str, facts["shape"]))
    spacing = " x ".join("unknown" if mm is None else f"{mm:g}" for mm in facts["spacing"] or ())
    meaning = "Hounsfield units"
    if facts["black_white"]:
        meaning = "{:g} is black and {:g} is white".format(*facts["black_white"])
    rows = {
        "slide": "slide" in facts and "{} x {} (rows, columns)".format(*facts["slide"]),
        "shape": f"{shape} ({', '.join(facts['axes'])})",
        "spacing": f"{spacing} mm" if spacing else "not in the file",
        "plane": facts["plane"],
        "values": "{:g} to {:g}".format(*facts["range"]) + f" ({facts['dtype']}); {meaning}",
        "modality": facts["modality"],
        **facts["header"],
        "saved": facts["saved"],
    }
    shown = {name: value for name, value in rows.items() if value}
    width = max(map(len, shown))
    return [facts["file"], *(f"  {name:{width}}  {value}" for name, value in shown.items())]

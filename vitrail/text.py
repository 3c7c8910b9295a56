"""How typed values are compared, and how they are put into messages."""

import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

# `none` is left out: it is a usual name for the negative class.
BLANKS = frozenset({"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "unknown"})
BLANKS |= {"#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!"}  # a spreadsheet's errors
YES = frozenset({"yes", "y", "true", "1", "given", "granted", "consented"})
NO = frozenset({"no", "n", "false", "0", "refused", "declined", "denied", "withdrawn", "revoked"})

# In the name of a class whose meaning a mirror would change.
SIDED = r"(?i)left|right|(?<![a-z])(?:l|r|lt|rt|od|os)(?![a-z])|dextr|situs|scolio|cardi"
DECIMAL = re.compile(r"[+-]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[+-]?\d+)?")
_WHOLE_NUMBER = re.compile(r"^(-?\d+)[.,]0{1,2}$")


def tidy(value: str) -> str:
    """Drop what spreadsheets add: odd spacing, and the `.0` after a whole number."""
    return _WHOLE_NUMBER.sub(r"\1", " ".join(unicodedata.normalize("NFC", value).split()))


def fold(value: str) -> str:
    """The form in which two spellings of one name or category are equal."""
    return tidy(unicodedata.normalize("NFKC", value)).casefold().rstrip(".")


@lru_cache(maxsize=10_000)
def group_key(value: str) -> str:
    """As `fold`, and DICOM's `M` and `F` are the words that a manifest may have."""
    return {"m": "male", "f": "female"}.get(key := fold(value), key)


@lru_cache(maxsize=10_000)
def column_key(name: str) -> str:
    """`Patient ID`, `patient_id` and `PatientID` are one column."""
    return re.sub(r"[\s_-]", "", fold(name))


def number_in(cell: str) -> float:
    """NaN if it holds anything else. A comma is a decimal point."""
    return float(cell.replace(",", ".")) if DECIMAL.fullmatch(cell) else math.nan


def loose_id(id_: str) -> str:
    """Equal for ids that may be one, retyped or through a spreadsheet: `P007` and `p7`."""
    return re.sub(r"(?<![\d.])0+(?=\d)", "", fold(id_))


def usual_spellings(values: Iterable[str]) -> dict[str, str]:
    """Map each value to the commonest spelling of it, whatever the order of the rows."""
    counts = Counter(values)
    usual: dict[str, str] = {}
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        usual.setdefault(fold(value), tidy(value))
    return {value: usual[fold(value)] for value in counts}


def did_you_mean(found: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest choice; empty if none is near."""
    by_fold = {fold(choice): choice for choice in choices}
    near = [name for name in by_fold if name.startswith(f"{fold(found)}_")]
    near = (
        near
        or difflib.get_close_matches(fold(found), by_fold, n=1)
        or [
            name for name in by_fold if fold(found) == "".join(word[:1] for word in name.split("_"))
        ]
    )
    return f" Did you mean `{by_fold[near[0]]}`?" if near else ""


def some(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and a count of the rest."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def quoted(items: Iterable[object], most: int = 5) -> str:
    return some([f"`{item}`" for item in items], most)


def first_broken(rules: Mapping[str, object]) -> str:
    """`rules` has what is expected, and whether that is not so. Empty if all hold."""
    return next((f"expected {rule}" for rule, broken in rules.items() if broken), "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """With a decimal near 0 and 1, where rounding would hide the point."""
    return f"{share:.{int(0 < share < 0.095 or 0.99 < share < 1)}%}"


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def group_name(group: dict[str, str]) -> str:
    return ", ".join(f"{column} {value}" for column, value in group.items()) or "everyone"


MEMBERSHIP = "membership_auroc"
_METRICS = {
    "brier": "Brier score",
    "c_index": "C-index",
    "r2": "R²",
    "hd95": "HD95 in mm",
    "hd95_pixels": "HD95 in pixels",
    "map50": "mAP at IoU 0.5",
    "map": "mAP",
    "psnr": "PSNR in dB",
    "psnr_gain": "PSNR gain in dB",
    "folding": "folded share",
    "f1": "finding F1",
    "missed": "rate of missed findings",
    "invented": "rate of invented findings",
    "wrong_side": "rate of wrong sides",
    MEMBERSHIP: "the AUROC of telling who was trained on",
    "bleu": "BLEU-4",
    "rouge_l": "ROUGE-L",
}


def metric_name(metric: str) -> str:
    if metric in ("auroc", "auprc", "ppv", "npv", "froc", "ssim", "nmse", "mae", "rmse"):
        return metric.upper()
    return _METRICS.get(metric, metric.replace("_", " ").replace("dice", "Dice"))


def interval(value: float | None, low: float | None, high: float | None) -> str:
    return "not measurable" if value is None else f"{value:z.3f} ({low:z.3f} to {high:z.3f})"


def with_interval(estimate: Mapping[str, Any]) -> str:
    return interval(estimate["value"], estimate["low"], estimate["high"])

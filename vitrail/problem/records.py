"""The settings that records and prognosis add."""

import re
from typing import Any, Self

from pydantic import model_validator

from vitrail.errors import InputError
from vitrail.problem.documents import Section
from vitrail.problem.values import Text
from vitrail.records.design import MODELS, PRESETS, design_of
from vitrail.records.history import RecordRecipe

_HOURS = {"": 1, "h": 1, "hr": 1, "hour": 1, "d": 24, "day": 24}
_OF_IMAGES = ("weights", "method", "image_size", "mirror", "token_drop", "pretrain", "compile")


class Periods(Section):
    """The dates from which each side of a split by calendar time begins."""

    validation: Text | None = None
    """The first date of the validation side, such as 2019-01-01."""
    test: Text
    """The first date of the test side."""

    @model_validator(mode="after")
    def _are_in_order(self) -> Self:
        dates = list(filter(None, (self.validation, self.test)))
        if not all(re.fullmatch(r"\d{4}-\d\d-\d\d", own) for own in dates) or dates != sorted(
            set(dates)
        ):
            raise ValueError("expected dates such as 2020-01-31, and `validation` before `test`.")
        return self


def number_or_column(value: Any, units: dict[str, int] = {"": 1}) -> Any:  # noqa: B006
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(-?\d+(?:\.\d+)?) ?([a-z]*?)s?", value.strip().lower())
    if not (found and found[2] in units):
        return value.strip()
    if (number := float(found[1]) * units[found[2]]) < 0:
        raise ValueError(f"expected a number of 0 or more, or a column, found {value}.")
    return number


def hours_or_column(value: Any) -> Any:
    return number_or_column(value, _HOURS)


def check_training(model: str, stated: dict[str, Any], recipe: RecordRecipe | None) -> None:
    """`stated` has the keys of `train` that are not at their defaults."""
    options = stated.get("options", {})
    if recipe is None and (options or model in MODELS):
        raise InputError(
            f"params.yaml: train.{'options' if options else 'model'}: that is for a model that "
            "reads a record, and there is no data.events or data.inputs. Add one, or remove it."
        )
    if model in MODELS and (unused := [key for key in _OF_IMAGES if key in stated]):
        raise InputError(
            f"params.yaml: train.{unused[0]}: that is for an image encoder, and `{model}` has "
            "none. Remove it. The event encoder's settings go under train.options."
        )
    if "preset" in options and model in PRESETS:
        raise InputError(
            "params.yaml: train.options.preset: train.model names one already. Remove it."
        )
    if fault := design_of(model, options).fault():
        raise InputError(f"params.yaml: train.options: {fault}. Change them.")

"""Run suites with Great Expectations, and keep only counts and row numbers of its results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.exceptions import ExpectationNotFoundError, GreatExpectationsError
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.registry import list_registered_expectation_implementations
from pandas.api.types import is_bool_dtype, is_string_dtype

from vitrail.data.groups import numbers
from vitrail.data.tables import find_column
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.problem.suites import Expectation, Suite
from vitrail.text import NO, YES, did_you_mean, fold, some

_RESULT_FORMAT = {"result_format": "SUMMARY", "partial_unexpected_count": 5}


def run_suites(
    suites: dict[Path, Suite], table: pd.DataFrame, may_lack: Callable[[str], bool]
) -> list[Json]:
    """One result for each expectation. Rows are named by the table's index.

    `success` is None for one that was skipped, since its column is one that the table `may_lack`.
    """
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("vitrail").add_dataframe_asset("cases")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table})
    checks = [
        (path, entry, _build(f"{path}: expectation {number}", entry, table))
        for path, suite in suites.items()
        for number, entry in enumerate(suite.expectations, start=1)
    ]
    results = []
    for path, entry, check in checks:
        column = getattr(check, "column", None)
        absent = column is not None and column not in table
        if skipped := absent and may_lack(str(column)):
            found = ""
        elif absent:
            found = f"there is no column `{column}`.{did_you_mean(str(column), table.columns)}"
        else:
            outcome = batch.validate(check, result_format=_RESULT_FORMAT)
            found = _fault(outcome, table.get(column))
        terms = ", ".join(f"{key}: {value}" for key, value in entry.kwargs.items())
        expected = entry.description or f"{entry.type} ({terms})."
        results.append(
            {
                "suite": path.name,
                "column": column,
                "success": None if skipped else not found,
                "message": f"Expected: {expected} Found: {found}" if found else expected,
            }
        )
    return results


def _build(where: str, entry: Expectation, table: pd.DataFrame) -> Any:
    # Built one by one: a suite made from dicts drops a misspelt expectation without an error.
    kwargs = dict(entry.kwargs)
    if isinstance(name := kwargs.get("column"), str) and name not in table:
        kwargs["column"] = find_column(table, name) or name
    cells, values = table.get(str(kwargs.get("column"))), kwargs.get("value_set")
    if cells is not None and isinstance(values, list):
        kwargs["value_set"] = _as_in(cells.dropna(), values)
    try:
        return ExpectationConfiguration(type=entry.type, kwargs=kwargs).to_domain_obj()
    except ExpectationNotFoundError:
        known = list_registered_expectation_implementations()
        raise InputError(
            f"{where}: expected a type that Great Expectations has, found `{entry.type}`."
            + did_you_mean(entry.type, known)
        ) from None
    except (GreatExpectationsError, ValueError, TypeError) as error:
        detail = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"{where}: correct the kwargs of {entry.type}: {detail}") from None


def _as_in(cells: pd.Series, values: list[Any]) -> list[Any]:
    """As the column has them: `male` meets `MALE`, `"1"` meets 1, and `yes` meets true."""
    texts = pd.Series(map(str, values), dtype=str)
    if is_string_dtype(cells):
        spelt: dict[str, list[str]] = {}
        for cell in cells.unique():
            spelt.setdefault(fold(cell), []).append(cell)
        return [own for text in texts for own in spelt.get(fold(text), [text])]
    if is_bool_dtype(cells):
        read = texts.map(fold).map(dict.fromkeys(YES, True) | dict.fromkeys(NO, False))
    else:
        read = numbers(str(cells.name), texts)
    return [value if pd.isna(own) else own for value, own in zip(values, read, strict=True)]


def _fault(outcome: Any, cells: pd.Series | None) -> str:
    if outcome.success:
        return ""
    result = outcome.result
    if "unexpected_count" in result:
        count, rows = result["unexpected_count"], result.get("partial_unexpected_index_list") or []
        where = f" (row {some(rows)}{' and more' if count > len(rows) else ''})" if rows else ""
        return f"{count:,} of {result['element_count']:,} rows do not meet this{where}."
    if "observed_value" in result:
        seen = result["observed_value"]
        return f"{seen:.6g}." if isinstance(seen, float) else f"{str(seen)[:200]}."
    if cells is not None and is_string_dtype(known := cells.dropna()):
        text = known.index[numbers(str(cells.name), known).isna()].tolist()
        if 0 < len(text) < len(known):
            return f"text where a number should be, in row {some(text)}."
    return "it could not run. Check that its columns exist and hold the type that it compares."

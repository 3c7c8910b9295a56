"""The suite files in expectations/, typed."""

import io
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from ruamel.yaml import YAML

from vitrail.errors import InputError
from vitrail.files import Json, holds, write_bytes
from vitrail.problem.documents import Section, load_document
from vitrail.problem.inert import inert_kwargs


class Expectation(Section):
    type: str = Field(description="Name an expectation, such as expect_column_to_exist.")
    kwargs: Annotated[dict[str, Any], AfterValidator(inert_kwargs)] = {}
    description: str = ""
    # Great Expectations adds these when it saves a suite. Every failure stops the run.
    id: str | None = None
    meta: dict[str, Any] = {}
    notes: str | list[str] = ""
    severity: str = ""


class Suite(Section):
    expectations: list[Expectation] = Field(min_length=1, description="List at least one.")
    name: str = ""
    id: str | None = None
    meta: dict[str, Any] = {}
    notes: str | list[str] = ""


def suite_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().removesuffix(".txt").endswith((".yaml", ".yml", ".json"))  # Notepad
        and not path.name.startswith(".")
    )


def write_suggestion(folder: Path, expectations: list[Json]) -> Path:
    path, text, yaml = folder / "suggested.yaml", io.BytesIO(), YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output, yaml.width = False, 100  # type: ignore[assignment]
    text.write(b"# Drafted by `vitrail validate --suggest`. Edit or delete any expectation.\n")
    yaml.dump({"expectations": expectations}, text)
    if path.exists() and not holds(path, text.getvalue()):
        raise InputError(f"{path}: exists, and may have edits. Rename or delete it first.")
    write_bytes(path, text.getvalue())
    return path


def load_suites(folder: Path) -> dict[Path, Suite]:
    if not (paths := suite_files(folder)):
        raise InputError(
            f"{folder}: expected at least one suite (.yaml or .json), found none. "
            "Run `vitrail init` to restore the standard ones."
        )
    return {path: load_document(path, Suite, as_text=False) for path in paths}

"""Work out where an export has its events and its reports."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from vitrail.data.events import EventFile, event_files, holds_events, mimic, read_events, stem_of
from vitrail.data.guess_images import template_for_table
from vitrail.data.manifest import is_report_path
from vitrail.data.names import words
from vitrail.errors import InputError
from vitrail.records.history import RecordRecipe

_SECTIONS = ("findings", "impression")
_REPORT_WORDS = {"report", "reports", "text", "note", "notes", "caption", *_SECTIONS}


def events_beside(manifest: Path) -> str | None:
    """For `data.events`: the manifest's own folder, or else a file or folder in it."""
    root = manifest.parent
    for path in [root, *sorted(root.glob("[!.]*"))]:
        with suppress(InputError):  # most of what lies there is something else
            files = event_files(path)
            if mimic.is_export(set(map(stem_of, files))) or (
                manifest not in files and _is_events(files[0])
            ):
                return str((files[0] if len(files) == 1 else path).relative_to(root))
    return None


def _is_events(file: Path) -> bool:
    if not file.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return holds_events(file)
    return bool(len(read_events([EventFile.at(file)], RecordRecipe(True), None).columns["code"]))


def reports_in(known: Mapping[str, pd.Series], root: Path, files: Sequence[str]) -> str | None:
    """For `data.text`: columns of prose or of paths, or else a template that finds `files`."""
    named = [name for name in known if words(name) & _REPORT_WORDS]
    prose = [name for name in named if known[name].str.count(" ").median() >= 4]
    sections = [own for section in _SECTIONS for own in prose if own.lower() == section]
    if len(sections) > 1:
        return "\n".join(f"{name.upper()}: {{{name}}}" for name in sections)
    if found := prose or [name for name in named if known[name].map(is_report_path).all()]:
        return max(found, key=lambda name: known[name].str.len().median())
    reports = [own for own in files if is_report_path(own) and "report" in own.lower()]
    template = reports and template_for_table(pd.DataFrame(known).fillna(""), root, reports)
    return template if template and is_report_path(template) else None

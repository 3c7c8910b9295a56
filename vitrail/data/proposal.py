"""Propose params.yaml for an export, with the reason for each guess."""

import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from vitrail.data import names, open_i
from vitrail.data.consent import consent_rule
from vitrail.data.digests import Cache
from vitrail.data.events.table import are_event_columns
from vitrail.data.groups import blank, numbers
from vitrail.data.guess_images import template_for_folder, template_for_table
from vitrail.data.guess_sources import events_beside, reports_in
from vitrail.data.identifiers import DIRECT, identifying
from vitrail.data.inventory import read_sides
from vitrail.data.listing import list_files
from vitrail.data.manifest import Manifest, is_header, locate_images, present, read_folder
from vitrail.data.tables import read_table
from vitrail.errors import InputError
from vitrail.text import counted, fold, quoted

_HEADERS = [
    f"dicom:{keyword}"
    for keyword in (
        *("PatientID", "PatientSex", "PatientAge"),
        *("InstitutionName", "ManufacturerModelName", "ViewPosition", "Modality"),
    )
]
_LABEL_WORDS = ["label", "labels", "dx", "diagnosis", "finding", "findings", "target", "class"]
_LABEL_WORDS += ["outcome", "pathology", "disease", "grade", *sorted(names.DEATHS)]
_UNLABELLED = {"todo", "tbd", "pending", "unlabelled", "unlabeled"}
_NEGATIVE = {"no finding", "no findings", "no_finding", "normal", "none", "healthy"}
_NO_PIXELS = {"SR", "PR", "KO", "DOC", "RTPLAN", "RTSTRUCT", "REG"}


@dataclass
class Proposal:
    name: str
    kind: str = "classification"
    data: dict[str, object] = field(default_factory=dict)  # None where the user must answer
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def guess(self, key: str, value: object, reason: str) -> None:
        self.data[key], self.reasons[key] = value, " ".join(reason.split())

    def yaml(self) -> bytes:
        data = CommentedMap()
        for key, value in self.data.items():
            data[key] = value
            if isinstance(value, list | dict):
                data[key] = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
                data[key].fa.set_flow_style()
            data.yaml_set_comment_before_after_key(key, self.reasons[key], indent=2)
        yaml, text = YAML(), io.BytesIO()
        yaml.width = 1000
        text.write(b"# Proposed by `vitrail init --manifest`. Check each guess.\n")
        yaml.dump({"problem": {"name": self.name, "kind": self.kind}, "data": data}, text)
        return text.getvalue()


def propose(source: Path, cache: Cache) -> Proposal:
    """`source` is a manifest or a folder. No reason quotes a row's own values: they go into git."""
    folder = source if source.is_dir() else source.parent
    proposal = Proposal(re.sub(r"[^\w.-]+", "-", folder.name).strip("-.")[:100] or "model")
    if source.is_dir() and not open_i.is_collection(source):
        manifest, others = _from_folder(source, proposal, cache), list[str]()
    else:
        manifest, others = _from_table(source, proposal)
    table = manifest.with_headers(_HEADERS, cache).table
    table = table.loc[:, ~table.columns.duplicated(keep=False)]
    known = {name: cells[~blank(cells, [])] for name, cells in table.items()}
    known = {name: cells for name, cells in known.items() if len(cells) > len(table) / 4}
    patient = _guess_patient(known, len(table), proposal)
    text = reports_in(known, manifest.root, others)
    known.pop(patient, None)
    for name in [name for name, cells in known.items() if cells.nunique() <= 12]:
        if (sides := read_sides(table[name])).notna().all() and sides.nunique() > 1:
            del known[name]
            _guess_split(name, sides, table.get(patient), proposal)
    known = {n: cells for n, cells in known.items() if identifying(n, cells) not in DIRECT}
    known.pop(_guess_label(known, text, proposal), None)
    if "manifest" in proposal.data and not any(manifest.images):
        _guess_records(source, known, table.get(patient), proposal)
    _guess_groups(
        known, "attributes", names.is_attribute, "Groups owed equal performance", proposal
    )
    _guess_groups(known, "acquisition", _is_acquisition, "Checked as shortcuts", proposal)
    if bare := sorted(_NO_PIXELS & set(table.get("dicom:Modality", []))):
        proposal.guess("exclude", {"dicom:Modality": bare}, "These DICOM files are no images.")
    try:
        if rule := consent_rule(table, None):
            value = next(iter(rule)) if len(rule) == 1 else rule
            proposal.guess("consent", value, "Only rows with a yes in it are used.")
    except InputError as error:
        proposal.guess("consent", None, "Needed: a column seems to record consent.")
        proposal.notes.append(str(error))
    return proposal


def _from_folder(root: Path, proposal: Proposal, cache: Cache) -> Manifest:
    proposal.guess("root", str(root), "There is no manifest, so each image is a row.")
    template = template_for_folder(read_folder(root, None).images.tolist())
    manifest, reason = read_folder(root, template), "Each {name} becomes a column."
    if "}/" in template and "**" not in template and _lies_in_series(manifest, cache):
        reason += " Each folder holds one series; add /{file} to take its slices one by one."
        manifest = read_folder(root, template := template.rpartition("/")[0])
    proposal.guess("image", template, reason)
    return manifest


def _lies_in_series(manifest: Manifest, cache: Cache) -> bool:
    folders = manifest.images.str.rpartition("/")[0]
    sample = manifest.select(folders.isin(folders.unique()[:5]))
    fields = ["dicom:SeriesInstanceUID", "dicom:ImagePositionPatient"]
    distinct = sample.with_headers(fields, cache).table[fields].groupby(folders).nunique()
    return bool((distinct[fields[0]] == 1).all() and distinct[fields[1]].median() >= 3)


def _from_table(path: Path, proposal: Proposal) -> tuple[Manifest, list[str]]:
    """And the files under its folder that are no images."""
    table = open_i.read_collection(path) if open_i.is_collection(path) else read_table(path, [])
    root = path.parent
    images, others = list_files(root)
    proposal.guess("manifest", str(path), f"{counted(len(table), 'row')}.")
    template = template_for_table(table, root, images)
    for sibling in sorted(filter(Path.is_dir, root.parent.glob("*"))):
        if template is None and re.match(r"(?i)im(age|g)|dicom|scan", sibling.name):
            template = template_for_table(table, sibling, list_files(sibling)[0])
            if template:
                proposal.guess("root", str(root := sibling), "The images lie beside its folder.")
    if template is None and are_event_columns(table.columns):
        raise InputError(
            f"{path}: expected a row for each prediction, with its outcome, found events. Give "
            "--manifest that table, and keep this one beside it."
        )
    if template is None:
        return locate_images(table, None, root), others
    manifest = locate_images(table, template, root)
    found = sum(present(manifest))
    proposal.guess("image", template, f"It finds {found:,} of {counted(len(table), 'image')}.")
    return manifest, others if root == path.parent else []


def _guess_records(
    path: Path, known: dict[str, pd.Series], patients: pd.Series | None, to: Proposal
) -> None:
    """For a table without images."""
    if to.kind == "multilabel" or not (events := events_beside(path)):
        to.notes.append(
            f"No column names images under {path.parent}, so only the table will be checked. To "
            "train, add data.image and, if they lie elsewhere, data.root. For a patient's records, "
            "add data.events."
        )
        return
    to.kind = "records"
    to.guess("events", events, "It lies beside the table, and holds events.")
    stays = [name for name, cells in known.items() if names.is_unit(name) and cells.is_unique]
    if stays and patients is not None and not patients.is_unique:
        to.guess("case", stays[0], "Patients have several rows, and this tells them apart.")
    if times := [name for name in known if names.is_prediction_time(name)]:
        to.guess("until", times[0], "Its name suggests the prediction time.")
    else:
        why = "Needed: the prediction time, in hours or as a column. No later event is read."
        to.guess("until", None, why)


def _guess_patient(known: dict[str, pd.Series], rows: int, proposal: Proposal) -> str:
    fit = {name: cells.nunique() for name, cells in known.items() if len(cells) > 0.8 * rows}
    fit = {name: count for name, count in fit.items() if count > max(2, rows / 1000)}
    for test, reason in (
        (names.is_patient, "Its name says so."),
        (names.is_unit, "No column names the patient, and this is the largest unit that one does."),
    ):
        if found := [name for name in fit if test(name)]:
            name = min(found, key=lambda name: fit[name])
            proposal.guess("patient", name, f"{reason} It has {counted(fit[name], 'value')}.")
            return name
    reason = "Needed: the column of patient ids, or `none` if every row is another person."
    proposal.guess("patient", None, reason)
    return ""


def _guess_split(name: str, sides: pd.Series, patients: pd.Series | None, to: Proposal) -> None:
    leaked = 0 if patients is None else (sides.groupby(patients).nunique() > 1).sum()
    if leaked:
        to.notes.append(
            f"`{name}` is a supplied split, but puts {counted(leaked, 'patient')} on several "
            "sides. vitrail will split by patient instead."
        )
    elif {"train", "test"} <= set(sides):
        to.guess("split", name, "Its values are sides. Remove it to let vitrail split.")


def _guess_label(known: dict[str, pd.Series], text: str | None, proposal: Proposal) -> str:
    def rank(name: str) -> tuple[int, int, int]:
        words = names.words(name)
        places = [place for place, word in enumerate(_LABEL_WORDS) if word in words]
        if places:  # `dx` before `dx_type`
            return 0, len(words - {*_LABEL_WORDS}), places[0]
        return 1 if "folder" in words else 2, known[name].nunique(), -list(known).index(name)

    def could_be(name: str, cells: pd.Series) -> bool:
        others = names.is_attribute(name) or _is_acquisition(name) or "consent" in names.words(name)
        most = 500 if rank(name)[0] < 2 else 10
        return not others and 1 < len(_pieces(cells)) <= min(most, len(cells) / 2)

    options = sorted((name for name, cells in known.items() if could_be(name, cells)), key=rank)
    options = [name for name in options if f"{{{name}}}" not in str(text) and name != text]
    if text and not (options and rank(options[0])[0] < 2):
        proposal.kind = "multilabel"
        proposal.guess("text", text, "These seem to be reports, whose findings become the labels.")
        proposal.notes.append(
            "To learn from the text itself, set problem.kind to image-text or report."
        )
        return ""
    if text:
        proposal.notes.append(
            f"There seem to be reports too. To learn from them, put `text: {json.dumps(text)}` in "
            "place of data.label, and set problem.kind to multilabel, image-text or report."
        )
    if not options:
        proposal.guess("label", None, "Needed: the column that the model should predict.")
        return ""
    name, *others = options
    values = _pieces(known[name])
    why = "Its name suggests it" if rank(name)[0] < 2 else "A weak guess: it has the fewest values"
    also = f" It could also be {quoted(others, 3)}." if others else ""
    proposal.guess("label", name, f"{why}. It has {len(values)} classes.{also}")
    if known[name].str.contains("|", regex=False).any():
        proposal.kind = "multilabel"
        proposal.guess("separator", "|", "Some rows list several findings.")
        for value in sorted(v for v in values if fold(v) in _NEGATIVE)[:1]:
            proposal.guess("negative", value, "It seems to mean that there is no finding.")
    if waiting := sorted(value for value in values if fold(value) in _UNLABELLED):
        proposal.guess("label_map", dict.fromkeys(waiting), "These seem to mean not labelled yet.")
    return name


def _pieces(cells: pd.Series) -> set[str]:
    return {piece.strip() for cell in cells.unique().tolist() for piece in cell.split("|")}


def _is_acquisition(name: str) -> bool:
    return names.is_acquisition(name) and not (is_header(name) and "Modality" in name)


def _guess_groups(
    known: dict[str, pd.Series], key: str, test: Callable[[str], bool], why: str, to: Proposal
) -> None:
    chosen: dict[frozenset[str], str] = {}
    for name, cells in known.items():
        count = cells.map(fold).nunique() if test(name) else 0
        if count > 1 and (count <= 100 or numbers(name, cells).notna().mean() > 0.5):
            chosen.setdefault(frozenset(names.words(name) - {"patient"}), name)  # not age twice
    if chosen:
        to.guess(key, list(chosen.values()), f"{why}, going by their names.")

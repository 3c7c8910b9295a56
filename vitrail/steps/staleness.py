"""What a run would do, worked out without running a stage or taking a lock."""

from contextlib import nullcontext, suppress
from pathlib import Path

from vitrail.backends.dvc import inspect_stages
from vitrail.errors import InputError
from vitrail.files import holds
from vitrail.problem.config import Config, load_config
from vitrail.project.code import code_stamp
from vitrail.project.layout import Project
from vitrail.release.registry import opponent_pin
from vitrail.steps.define import resolved_files
from vitrail.steps.external import external_pin
from vitrail.steps.jobs import weights_pin
from vitrail.steps.prepare import awaits_synthetic_cohort, own_inventory
from vitrail.steps.runner import WORK


def staleness(
    project: Project, last: str = "gate", *, strict: bool = True
) -> dict[str, str | None]:
    """Each step up to `last`, in order, with why it is stale, or None.

    `scan` counts as stale only if it would find a change. Unless `strict`, sources that cannot
    be scanned are such a change, and no error.
    """
    config = load_config(project.params)
    if not (project.root / ".dvc").is_dir() or not (project.root / "dvc.yaml").is_file():
        return dict.fromkeys(WORK, "not run yet")
    expected = {
        path: (content, "its settings changed")
        for path, content in resolved_files(project, config).items()
    }
    expected[project.opponent_pin] = opponent_pin(project), "the champion changed"
    expected[project.weights_pin] = (
        weights_pin(project, config.train.model_dump()),
        "its weights changed",
    )
    with nullcontext() if strict else suppress(InputError):
        expected[project.external_pin] = (
            external_pin(project, config),
            "an external test set changed" + ", or a site was absent" * bool(config.federation),
        )
    expected[project.code_stamp] = code_stamp(), "vitrail changed"
    pending: dict[Path, str] = {p: why for p, (new, why) in expected.items() if not holds(p, new)}

    stale: dict[str, str | None] = {}
    for stage in inspect_stages(project.root, last):
        reasons = [
            stage.change,
            *(pending.get(path) for path in stage.inputs),
            # What `define` would change is known exactly, from `pending`.
            *(f"follows {name}" for name in stage.upstream if name != "define" and stale[name]),
        ]
        try:
            if stage.name == "scan" and _sources_changed(project, config):
                reasons.append("the manifest or an image changed")
        except InputError as error:
            if strict:
                raise
            reasons.insert(0, f"it would fail: {error}")
        stale[stage.name] = next(filter(None, reasons), None)
    return stale


def _sources_changed(project: Project, config: Config) -> bool:
    if awaits_synthetic_cohort(project, config.data):
        return True
    files = own_inventory(project, config.data, config.kind).files()
    return not all(holds(project.artifact("scan") / name, new) for name, new in files.items())

"""Where everything lies in a project."""

from dataclasses import dataclass
from pathlib import Path

from vitrail.errors import InputError
from vitrail.files import require_folder

OWNER = ".project"  # in each step's output: a remote may have other projects' too


@dataclass(frozen=True)
class Project:
    root: Path

    def __post_init__(self) -> None:
        if set("?%") & set(str(self.root)):
            raise InputError(f"{self.root}: MLflow cannot use a path with ? or %. Rename it.")

    @classmethod
    def at(cls, folder: str | Path) -> "Project":
        project = cls(Path(folder).resolve())
        if not project.params.is_file():
            raise InputError(
                f"{project.root}: expected a project, found no params.yaml. "
                "Run `vitrail init` here, or point at a project with `vitrail -C DIR`."
            )
        return project

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def pipelines(self) -> Path:
        return self.root / "pipelines.yaml"

    @property
    def suites(self) -> Path:
        return self.root / "expectations"

    @property
    def state(self) -> Path:
        """What no run can make again: key, database, published bundles, MLflow's records."""
        return self.root / ".vitrail"

    def artifact(self, name: str) -> Path:
        """In the data area. Each step has a folder of its name there."""
        return self.root / "artifacts" / name

    def manages(self, path: Path) -> bool:
        """Whether `path` is config, state or a step's output."""
        own = [self.params, self.pipelines, self.suites, self.state, self.cache, self.reports]
        own += [self.artifact("checkpoints"), self.artifact("scratch")]
        own += [self.root / name for name in ("dvc.yaml", "dvc.lock", ".dvc", ".git")]
        own += [self.artifact(config.stem) for config in self.artifact("define").glob("*.json")]
        return any(map(path.resolve().is_relative_to, [*own, self.artifact("define")]))

    def require_free(self, path: Path, suffix: str, option: str) -> None:
        """Check that a command may write its result there."""
        if path.suffix.lower() != suffix or path.is_dir() or self.manages(path):
            raise InputError(
                f"{option} {path}: expected a {suffix} file outside the project's own. Pick one."
            )
        require_folder(path.parent)

    def bundle(self, identity: str) -> Path:
        return self.state / "bundles" / identity

    @property
    def archive(self) -> Path:
        """The data, config and per-case results of each model, in files named by their SHA-256."""
        return self.state / "archive"

    @property
    def prediction_log(self) -> Path:
        return self.state / "predictions.db"

    @property
    def hospital(self) -> Path:
        """Received studies and unsent results, with patients' names in them."""
        return self.state / "hospital"

    @property
    def cache(self) -> Path:
        """What each source file held when it was last looked at."""
        return self.artifact("cache")

    @property
    def reports(self) -> Path:
        """Pages that also show what no step depends on, such as gates and acceptances."""
        return self.artifact("reports")

    @property
    def overrides(self) -> Path:
        return self.state / "overrides.json"

    @property
    def code_stamp(self) -> Path:
        return self.state / "code.json"

    @property
    def weights_pin(self) -> Path:
        return self.state / "weights.json"

    @property
    def external_pin(self) -> Path:
        return self.state / "external.json"

    @property
    def opponent_pin(self) -> Path:
        return self.state / "opponent.json"

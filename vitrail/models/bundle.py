"""The bundle is the model: weights, and all that is needed to use them. No pickle, no patients.

`bundle.json` holds the digests of the arrays, so its own digest is the model's identity.
"""

from dataclasses import asdict, dataclass
from pathlib import Path

from vitrail.errors import CheckFailed
from vitrail.files import Json, read_record, sha256_file, write_record
from vitrail.imaging.image import DecodeRecipe
from vitrail.kinds import restore_kind
from vitrail.kinds.base import Kind
from vitrail.records.history import RecordRecipe

FORMAT = 1
WEIGHTS = "weights.safetensors"
FAMILIARITY = "familiarity.safetensors"
_ARRAYS = {"weights": WEIGHTS, "familiarity": FAMILIARITY}
_RECORD = "bundle.json"
FILES = (_RECORD, *_ARRAYS.values())  # all that it takes to use one


@dataclass(frozen=True)
class Bundle:
    kind: Kind  # classes, calibration and thresholds
    backbone: str
    precision: str  # `bfloat16` where the hardware has it, or `float32`
    decoding: DecodeRecipe
    preprocessing: Json
    bands: dict[str, list[float] | None]
    origin: Json  # problem, data version, code version, starting weights, synthetic or not
    records: RecordRecipe | None = None

    @property
    def stacks(self) -> bool:
        """Whether each of its images is a volume, a cine loop or a slide."""
        return bool(self.preprocessing["stacks"])

    @property
    def takes_images(self) -> bool:
        return not self.records or bool(self.preprocessing["reader"]["pictured"])

    @property
    def bag_column(self) -> str | None:
        return self.preprocessing.get("bag_column")

    def save(self, folder: Path) -> None:
        """Describe the arrays that are already in `folder`."""
        record = vars(self) | {"kind": self.kind.record(), "decoding": asdict(self.decoding)}
        record["records"] = self.records and asdict(self.records)
        digests = {key: sha256_file(folder / name) for key, name in _ARRAYS.items()}
        write_record(folder / _RECORD, FORMAT, record | digests)

    @classmethod
    def load(cls, folder: Path, identity: str | None = None) -> "Bundle":
        """Read a bundle, checking its arrays and, if given, that it is the model `identity`."""
        record = read_record(folder / _RECORD, FORMAT)
        digests = {_RECORD: identity} | {name: record.pop(key) for key, name in _ARRAYS.items()}
        for name, digest in digests.items():
            path = folder / name
            if digest and not (path.is_file() and sha256_file(path) == digest):
                raise CheckFailed(
                    f"{path}: missing, or changed since the model was trained (expected SHA-256 "
                    f"{digest[:12]}). Restore it from a backup."
                )
        record |= {
            "kind": restore_kind(record["kind"]),
            "decoding": DecodeRecipe(**record["decoding"]),
            "records": record["records"] and RecordRecipe(**record["records"]),
        }
        return cls(**record)


def identity_of(folder: Path) -> str | None:
    return sha256_file(folder / _RECORD) if (folder / _RECORD).is_file() else None
